import json
import tarfile
from pkgutil import resolve_name

import pytest

from shardmill.config.corpus import Corpus
from shardmill.release.funnel import compute_funnel
from tests.compatibility.format_1 import ARCHIVE
from tests.support.data import encode_jsonl


def test_each_row_has_the_reason_of_its_samples(project):
    texts = ["kept", "x", "", "\x00", "casino", "casino night", "kept"]
    project.write_shard("a.jsonl", encode_jsonl(texts) + b"{broken\n")
    steps = ["normalize", {"blocklist": {"words": ["casino"]}}]
    release = project.build_release(schema={"max_bad": 0.5}, steps=steps, where="text_bytes > 1", dedup="exact")
    rows = compute_funnel(release.manifest)
    assert rows == [
        ("quarantined", 1, 7, "quarantined"),
        ("empty text", 1, 6, "empty"),
        ("left blank by normalize", 1, 5, "normalize.empty"),
        ("blocklist.words", 2, 3, "blocklist.words"),
        ("not matching where", 1, 2, "where.condition"),
        ("duplicates", 1, 1, "duplicate"),
    ]
    samples = (release.store / release.manifest["samples"]).read_text().splitlines()
    assert {row.reason for row in rows[2:]} == {json.loads(line)["reason"] for line in samples}


def test_oldest_manifest_has_a_funnel():
    with tarfile.open(ARCHIVE) as archive:
        (name,) = (name for name in archive.getnames() if name.endswith("/manifest.json"))
        manifest = json.load(archive.extractfile(name))
    assert compute_funnel(manifest) == [("quarantined", 1, 40, "quarantined")]
    manifest["counts"]["dropped"] = {"subset": 3, "where": 5}
    assert compute_funnel(manifest)[1:] == [
        ("not matching where", 5, 35, "where"),
        ("outside the subset", 3, 32, "subset"),
    ]


def test_rules_of_a_step_are_in_the_order_in_which_they_apply(project):
    prose = "the mill and the water turn"
    project.write_shard("a.jsonl", encode_jsonl(["short", prose, *[f"{prose} # # #"] * 3]))
    release = project.build_release(steps=[{"gopher_quality": {"min_words": 3}}])
    assert [row[:3] for row in compute_funnel(release.manifest)] == [
        ("gopher_quality.min_words", 1, 4),
        ("gopher_quality.max_hash_ratio", 3, 1),
    ]


@pytest.mark.parametrize("step_type", ["gopher_quality", "c4", "fineweb"])
def test_settings_are_in_the_order_of_the_rules(tmp_path, step_type):
    values = {"name": "a", "source": ".", "steps": [step_type]}
    settings = Corpus.model_validate(values, context={"directory": tmp_path}).steps[0].settings
    names = [rule.name for rule in resolve_name(f"shardmill.curation.steps.{step_type}:_list_rules")(settings)]
    assert [key for key in settings.export_settings() if key in names] == names
