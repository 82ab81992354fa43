"""`shardmill inspect` and `shardmill run --trial`."""

import json
import shutil
from datetime import timedelta

import pytest

from shardmill.pipeline.direct import run_direct
from shardmill.pipeline.gc.sweep import Sweep
from shardmill.storage import open_store
from tests.support.data import compress_zstd, encode_jsonl, make_texts
from tests.support.http_server import serve_http
from tests.support.project import BuiltRelease, Project

LONG_TEXT = "casino " + "ann@mail.ru " * 20_000
STEPS = ["normalize", {"blocklist": {"words": ["casino"]}}, "redact"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("inspect"))
    project.write_shard("a.jsonl", encode_jsonl(["kept", "x", "a\r\nann@mail.ru", "\x00", LONG_TEXT]) + b"{broken\n")
    project.write_shard("b.jsonl", ["kept", *(f"casino {index}" for index in range(80))])
    where = {"long_enough": "text_bytes > 1"}
    project.release = project.build_release(
        name="releases", schema={"max_bad": 0.5}, steps=STEPS, where=where, dedup="exact"
    )
    Sweep(open_store(str(project.store)), timedelta(), False, []).remove_garbage()
    return project


def inspect_release(project, *arguments):
    output = project.run_command("inspect", "store/releases/releases/all", *arguments).stdout
    return list(map(json.loads, output.splitlines()))


def test_each_rule_has_samples_with_their_locations_also_after_gc(project):
    samples = {sample["reason"]: sample for sample in inspect_release(project, "--dropped")}
    assert list(samples) == ["normalize.empty", "blocklist.words", "where.long_enough", "duplicate"]
    location = {"uri": "a.jsonl", "line": 2}
    expected = {"reason": "where.long_enough", **location, "signals": {"text_bytes": 1}, "text": "x"}
    assert samples["where.long_enough"] == expected
    assert (samples["duplicate"]["uri"], samples["duplicate"]["line"]) == ("b.jsonl", 1)
    assert samples["duplicate"]["kept"] == {"uri": "a.jsonl", "line": 1, "text": "kept"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--dropped", "blocklist", "-n", 3], ["blocklist.words"] * 3),
        (["--dropped", "blocklist.words", "-n", 45], ["blocklist.words"] * 45),
        (["--dropped", "where"], ["where.long_enough"]),
        (["--dropped", "empty"], ["normalize.empty"]),
        (["--dropped", "redact"], []),
        (["--quarantined"], ["broken_json"]),
        ([], [None, None]),
    ],
)
def test_options_select_the_samples(project, arguments, expected):
    samples = inspect_release(project, *arguments)
    assert [sample["reason"] for sample in samples] == expected
    assert all(sample.keys() >= {"text", "uri", "line"} for sample in samples)


def test_samples_are_redacted_even_if_truncated_or_taken_before_redact(project):
    (edit,) = inspect_release(project, "--edited", "normalize")
    assert edit["before"].startswith("a\r\n") and edit["text"].startswith("a\n")
    samples = (project.store / project.release.manifest["samples"]).read_text()
    assert "[truncated]" in samples and "ann" not in samples


def test_misspelt_rule_and_copied_release_get_clear_errors(project):
    result = project.run_command("inspect", project.release.path, "--dropped", "blocklst", expected_status=2)
    assert "Did you mean `blocklist`?" in result.stderr
    shutil.copytree(project.release.path, project.directory / "copy")
    result = project.run_command("inspect", "copy", "--dropped", expected_status=1)
    assert "in the store that it was built in" in result.stderr


def test_manifest_cannot_name_a_file_outside_the_samples(project):
    copy = shutil.copytree(project.release.path, project.store / "releases/other/all/copy")
    (copy / "manifest.json").unlink()
    (copy / "manifest.json").write_text(
        json.dumps(project.release.manifest | {"samples": "releases/releases/all/LATEST"})
    )
    result = project.run_command("inspect", copy, "--dropped", expected_status=1)
    assert "outside the store's quarantine-samples/" in result.stderr


def test_summary_has_the_counts_per_rule(project):
    summary = project.run_command("show", project.release.path).stdout
    for line in ("normalize: 1 empty", "blocklist: 81 words", "where: 1 long_enough", "1 normalize, 1 redact"):
        assert line in summary


@pytest.mark.parametrize("extension", ["jsonl.zst", "parquet"])
def test_trial_reads_the_start_of_a_few_shards_and_leaves_latest_alone(tmp_path, extension):
    project, texts = Project(tmp_path), [make_texts(100, seed) for seed in range(10)]
    for seed in range(10):
        project.write_shard(f"{seed}.{extension}", [{"text": text} for text in texts[seed]])
    expectation = {"type": "expect_table_row_count_to_be_between", "min_value": 100}
    full = project.build_release(subset={"documents": 900}, schema={"expectations": [expectation]})
    trial = BuiltRelease(project.run_command("run", "corpus.yaml", "--trial", 20).stdout.strip())
    assert trial.read_texts() == [text for seed in (0, 3, 6, 9) for text in texts[seed][:5]]
    assert (trial.manifest["trial"], trial.counts["read"], len(trial.manifest["sources"])) == (20, 20, 4)
    assert (full.path.parent / "LATEST").read_text().strip() == full.version
    assert BuiltRelease(run_direct(project.corpus_file, trial_records=40)).counts["published"] == 40
    assert BuiltRelease(run_direct(project.corpus_file)).version == full.version


def test_trial_keeps_a_shard_whose_fields_appear_later_in_the_first_shard(tmp_path):
    project = Project(tmp_path)
    project.write_shard("a.jsonl", [{"text": "a"}, {"text": "b", "url": "u"}])
    project.write_shard("b.jsonl", [{"text": "c", "url": "u"}])
    project.write_corpus_file(schema={"on_drift": "exclude"})
    assert BuiltRelease(run_direct(project.corpus_file, trial_records=2)).read_texts() == ["a", "c"]


def test_trial_downloads_no_shard(tmp_path):
    project, texts = Project(tmp_path), make_texts(5000)
    with serve_http() as web:
        url = web.add_file("deep/a.jsonl.zst", compress_zstd(encode_jsonl(texts)))
        project.write_corpus_file(source={"uri": f"{url}?sig=SECRET", "max_bytes": 10}, publish={"provenance": True})
        trial = BuiltRelease(run_direct(project.corpus_file, trial_records=3))
    assert trial.read_rows()[2] == {"text": texts[2], "provenance": {"uri": "a.jsonl.zst", "line": 3}, "extra": None}
    assert not (project.store / "work/raw").exists() and not (trial.path.parent / "LATEST").exists()
