"""A store that commit 1ea1225 wrote."""

import json
import tarfile

import pytest

import shardmill
from shardmill.release.catalog import read_partitions
from shardmill.release.quarantine import read_quarantine
from shardmill.storage import open_store
from tests.compatibility.format_1 import ARCHIVE, INVALID_LINE, TEXTS, WORDS, serve_corpus
from tests.mixture.support import build_mixture, read_documents
from tests.support.project import BuiltRelease


@pytest.fixture
def release(project):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(project.directory)
    (manifest,) = project.store.glob("releases/old/all/*/manifest.json")
    return BuiltRelease(manifest.parent)


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_release_opens_verifies_and_is_shown(project, release):
    assert [document["text"] for document in shardmill.open_release(release.path.parent).documents()] == TEXTS
    assert "match the manifest" in project.run_command("verify", release.path.parent).stdout
    assert f"old / all / {release.version}" in project.run_command("show", release.path.parent).stdout


@pytest.mark.parametrize("method", ["exact", "minhash"])
def test_new_corpus_is_deduplicated_against_the_release(project, release, method):
    project.write_shard("a.jsonl", [TEXTS[3], "new text", TEXTS[39]])
    built = project.build_release(dedup={"method": method, "against": "store/releases/old/all"})
    assert built.read_texts() == ["new text"]
    assert built.manifest["dedup"]["against"] == [{"name": "old", "partition": "all", "version": release.version}]


@pytest.mark.parametrize("bos", [False, "<eos>"])
def test_release_is_a_source_of_a_mixture(project, release, bos):
    tokenize, prefix = {"tokenizer": str(release.path / "tokenizer"), "bos": bos}, [0] if bos else []
    mixed = build_mixture(project, 80 * (4 + len(prefix)), {"old": {"weight": 1, "max_repeats": 2}}, tokenize=tokenize)
    assert sorted(mixed.read_texts()) == sorted(2 * TEXTS)
    assert read_documents(mixed) == [[*prefix, *map(WORDS.index, text.split()), 0] for text in mixed.read_texts()]


def test_release_gives_training_examples(release, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    opened = shardmill.open_release(release.path.parent)
    expected = [[*map(WORDS.index, text.split()), 0] for text in TEXTS]
    for dataset in (opened.tokens("train", seq_len=4), opened.texts("train")):
        assert [dataset[index]["input_ids"].tolist() for index in range(len(dataset))] == expected


def test_catalog_lists_the_release_and_its_quarantined_record(project, release):
    store = open_store(str(project.store))
    (partition,) = read_partitions(store.get_substore("releases/old"))
    assert [(version.name, version.counts["published"]) for version in partition.versions] == [(release.version, 40)]
    assert partition.latest == release.version
    assert [record["text"] for record in read_quarantine(store, release.manifest["sources"], 0, 10)] == [INVALID_LINE]


def test_gc_removes_the_old_artifacts_and_nothing_else(project, release):
    for directory in list(project.store.glob("work/*/*/")):
        (directory / "notes.txt").write_text("user data")
    before, kept = read_files(project.store), ("releases/", "quarantine/", "work/built/", "work/sources/")
    assert len({path.split("/")[1] for path in before if path.startswith("work/")}) == 10
    project.run_command("gc", "store", "--older-than", "0", "--verify")
    expected = {path: data for path, data in before.items() if path.startswith(kept) or path.endswith("notes.txt")}
    assert read_files(project.store) == expected


@pytest.mark.parametrize("is_corrupt", [True, False], ids=["corrupt release", "unfinished run"])
def test_old_plan_that_is_still_needed_keeps_only_the_old_artifacts(project, release, is_corrupt):
    if is_corrupt:
        (release.path / "text/train/00000.parquet").unlink()
    else:
        (next(project.store.glob("work/plans/*")) / "live").touch()
    old_files = read_files(project.store / "work")
    project.write_shard("a.jsonl", TEXTS)
    project.build_release()
    result = project.run_command("gc", "store", "--older-than", "0", expected_status=int(is_corrupt))
    assert "from an earlier version of shardmill" in result.stderr
    assert old_files.items() <= read_files(project.store / "work").items()
    assert not list(project.store.glob("work/*/*/*.record"))


def test_rerun_downloads_no_shard_and_publishes_the_same_data(project, release):
    before = read_files(release.path)
    with serve_corpus(project.directory) as hub:
        result = project.run_command("run", "corpus.yaml", "--direct", env=hub.make_environment(project.directory))
        assert not hub.cdn.requests
    rebuilt = BuiltRelease(result.stdout.strip())
    assert rebuilt.read_rows() == release.read_rows() and rebuilt.read_quarantine() == release.read_quarantine()
    assert (rebuilt.path / "megatron/train/00000.bin").read_bytes() == before["megatron/train/00000.bin"]
    assert read_files(release.path) == before
    assert json.loads(before["manifest.json"])["format"] == rebuilt.manifest["format"] == 1


def test_release_is_listed_compared_and_promoted(project, release):
    project.write_shard("a.jsonl", TEXTS[:5])
    rebuilt = project.build_release(name="old")
    differences = json.loads(project.run_command("diff", release.path, rebuilt.path, "--json").stdout)
    assert differences["counts"]["published"] == {"a": 40, "b": 5} and len(differences["sources"]["removed"]) == 2
    assert differences["fields"] == {"length": {"a": "double", "b": None}}
    assert not [key for key in differences["settings"] if key.startswith(("dedup", "steps", "shuffle"))]
    project.run_command("promote", release.path)
    listing = json.loads(project.run_command("list", "store", "--json").stdout)
    assert [(item["version"], item["latest"]) for item in listing] == [
        (rebuilt.version, False),
        (release.version, True),
    ]
