"""`shardmill list`, `diff` and `show --json`."""

import json
import shutil

import pytest

from shardmill.pipeline.direct import run_direct
from tests.mixture.support import build_mixture, build_source
from tests.support.base_package import make_base_program
from tests.support.data import make_pile_records, make_writable
from tests.support.project import BuiltRelease


def run_json(project, *arguments):
    return json.loads(project.run_command(*arguments, "--json").stdout)


@pytest.fixture
def releases(project):
    for index, name in enumerate("abc"):
        project.write_shard(f"{name}.jsonl", make_pile_records(10, index))
    first = project.build_release(steps=[{"gopher_quality": {"min_words": 1, "action": "tag"}}])
    (project.raw_directory / "a.jsonl").rename(project.raw_directory / "d.jsonl")
    (project.raw_directory / "c.jsonl").unlink()
    project.write_shard("b.jsonl", make_pile_records(12, 5))
    project.write_shard("e\x1b.jsonl", make_pile_records(3, 6))
    settings = {"schema": {"fields": {"meta": {"pile_set_name": "string"}}}}
    return first, project.build_release(steps=[{"gopher_quality": {"min_words": 2, "action": "tag"}}], **settings)


def test_list_marks_latest_and_trials_and_reports_a_corrupt_manifest(project, releases):
    trial = BuiltRelease(run_direct(project.corpus_file, trial_records=3))
    other = project.build_release(name="other")
    make_writable(other.path / "manifest.json").write_text("{")
    result = project.run_command("list", "store")
    rows = [line.split() for line in result.stdout.splitlines()[1:]]
    assert [row[:3] for row in rows] == [["test", "all", item.version] for item in (trial, *reversed(releases))]
    assert [("trial" in row, "LATEST" in row) for row in rows] == [(True, False), (False, True), (False, False)]
    assert f"{other.path}/manifest.json: is corrupt" in result.stderr
    latest = run_json(project, "list", "store")[1]
    assert (latest["location"], latest["counts"]["published"]) == (str(releases[1].path), 25)
    assert "is not a store" in project.run_command("list", "raw", expected_status=1).stderr


def test_diff_has_both_values_of_each_difference(project, releases):
    paths = [release.path for release in releases]
    differences = run_json(project, "diff", *paths)
    assert differences["settings"] == {
        "steps.gopher_quality.min_words": {"a": 1, "b": 2},
        "schema.fields.meta.pile_set_name": {"a": None, "b": "string"},
    }
    assert differences["fields"]["meta.pile_set_name"] == {"a": None, "b": "string"}
    assert differences["counts"]["published"] == {"a": 30, "b": 25}
    uris = {
        change: [[source and source["uri"] for source in pair.values()] for pair in pairs]
        for change, pairs in differences["sources"].items()
    }
    assert uris == {
        "added": [[None, "e\x1b.jsonl"]],
        "removed": [["c.jsonl", None]],
        "changed": [["b.jsonl", "b.jsonl"]],
        "renamed": [["a.jsonl", "d.jsonl"]],
    }
    text = project.run_command("diff", *paths).stdout
    assert "1 -> 2" in text and "30 -> 25 (-5)" in text and "e\\x1b.jsonl" in text
    assert "are equal" in project.run_command("diff", paths[1], paths[1].parent).stdout


def test_diff_of_100000_sources_fits_on_a_screen(project, releases):
    copy, manifest = shutil.copytree(releases[0].path, project.directory / "copy"), releases[0].manifest
    uris = [f"{index}.txt" for index in range(100_000)]
    manifest["sources"] = [{**manifest["sources"][0], "uri": uri, "sha256": uri} for uri in uris]
    manifest["settings"]["source"]["uri"] = {"train": uris}
    make_writable(copy / "manifest.json").write_text(json.dumps(manifest))
    text = project.run_command("diff", releases[0].path, copy).stdout
    assert "100,000 added" in text and len(text) < 2000


def test_diff_of_mixtures_names_the_releases_and_weights(project):
    mixtures = []
    for weight in (1, 2):
        build_source(project, "web", [f"grain flour {weight} {index}" for index in range(50)])
        mixtures.append(build_mixture(project, 50, {"web": {"weight": weight}}))
    differences = run_json(project, "diff", *(mixture.path for mixture in mixtures))
    assert differences["settings"] == {"mix.sources.web.weight": {"a": 1, "b": 2}}
    assert [*differences["inputs"]["mix.web"].values()] == [
        item.manifest["mix"]["web"]["releases"] for item in mixtures
    ]
    assert "other releases of web" in project.run_command("list", "store").stdout


def test_commands_need_only_the_base_package_and_read_azure(project, container):
    project.write_shard("a.jsonl", make_pile_records(10))
    local = project.build_release(subset={"documents": 2})
    location = project.run_direct(store=(store := f"az://{container.container_name}/store"))
    run_base = make_base_program(project, "from shardmill.cli import main; main()")
    assert json.loads(run_base("list", store, "--json"))[0]["location"] == location
    assert json.loads(run_base("diff", local.path, location, "--json"))["counts"]["published"] == {"a": 2, "b": 10}
    assert json.loads(run_base("show", local.path, "--json")) == {"location": str(local.path), **local.manifest}
    assert "as before" in run_base("promote", location)
