"""What the catalog reads from a store."""

import json

import pytest

from shardmill.common.errors import CorruptFileError
from shardmill.pipeline.direct import run_direct
from shardmill.release.catalog import read_partitions
from shardmill.release.manifest import FORMAT_VERSION
from shardmill.release.quarantine import read_quarantine
from shardmill.storage import open_store
from tests.support.data import encode_jsonl, make_pile_records


def test_each_version_lists_its_changes_from_the_previous_version(project):
    for index, name in enumerate("abc"):
        project.write_shard(f"{name}.jsonl", make_pile_records(10, index))
    first = project.build_release()
    (project.raw_directory / "a.jsonl").unlink()
    project.write_shard("b.jsonl", make_pile_records(12, 5))
    for index, name in enumerate("de", 6):
        project.write_shard(f"{name}.jsonl", make_pile_records(10, index))
    second = project.build_release(dedup="exact")

    (partition,) = read_partitions(open_store(str(project.store / "releases/test")))

    assert (partition.name, partition.latest) == ("all", second.version)
    assert [(version.name, version.previous) for version in partition.versions] == [
        (second.version, first.version),
        (first.version, None),
    ]
    changes = ["+12 documents", "2 shards added", "1 shard removed", "1 shard changed", "settings: dedup"]
    assert partition.versions[0].changes == changes


def test_edited_step_file_is_a_change_since_the_last_full_run(project):
    project.write_shard("a.jsonl", make_pile_records(10))
    for word in ("absent", "missing"):
        (project.directory / "words.txt").write_text(word)
        project.build_release(steps=[{"blocklist": {"words": "words.txt"}}])
        run_direct(project.corpus_file, trial_records=2)
    (partition,) = read_partitions(open_store(str(project.store / "releases/test")))
    assert [version.is_trial for version in partition.versions] == [True, False, True, False]
    assert partition.versions[1].changes == ["steps' code or files"]


def test_corrupt_and_incomplete_releases_do_not_hide_other_versions(project):
    project.write_shard("a.jsonl", make_pile_records(10))
    release = project.build_release()
    for name, file in (("corrupt", "manifest.json"), ("incomplete", "README.md")):
        (release.path.parent / name).mkdir()
        (release.path.parent / name / file).write_text("{")
    (partition,) = read_partitions(open_store(str(release.path.parents[1])))
    assert [version.name for version in partition.versions] == [release.version]
    assert len(partition.errors) == 1 and "corrupt/manifest.json" in partition.errors[0]


def test_manifest_with_a_newer_format_is_an_error_of_its_version_only(project):
    project.write_shard("a.jsonl", make_pile_records(10))
    release = project.build_release()
    newer = release.path.with_name("0123456789ab")
    newer.mkdir()
    (newer / "manifest.json").write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    (partition,) = read_partitions(open_store(str(release.path.parents[1])))
    assert [version.name for version in partition.versions] == [release.version]
    (error,) = partition.errors
    assert newer.name in error and "Upgrade shardmill" in error


def test_pages_of_quarantined_records_span_shards(project):
    for name in "abc":
        project.write_shard(f"{name}.jsonl", encode_jsonl(make_pile_records(10)) + b"bad 0\nbad 1\nbad 2\n")
    manifest, store = project.build_release(schema={"max_bad": "50%"}).manifest, open_store(str(project.store))

    pages = [list(read_quarantine(store, manifest["sources"], start, start + 4)) for start in (0, 4, 8, 12)]

    assert list(map(len, pages)) == [4, 4, 1, 0]
    assert [(record["uri"], record["text"]) for page in pages for record in page] == [
        (f"{name}.jsonl", f"bad {index}") for name in "abc" for index in range(3)
    ]
    manifest["sources"][0]["quarantine"] = ["quarantine/../../raw/a.jsonl"]
    with pytest.raises(CorruptFileError, match="outside"):
        list(read_quarantine(store, manifest["sources"], 0, 4))
