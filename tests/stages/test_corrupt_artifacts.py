"""A corrupt artifact is detected before anything is derived from it."""

import pytest

from shardmill.artifacts.cache import ArtifactCache
from shardmill.common.errors import CorruptArtifactError
from tests.support.data import PILE_FIELDS, corrupt_file, get_small_tokenizer_directory, make_pile_records
from tests.support.pipeline import Run

RECORDS = make_pile_records(200)


@pytest.fixture
def settings(project):
    project.write_shard("0.jsonl", RECORDS[:100])
    project.write_shard("1.jsonl", RECORDS[100:])
    return {"schema": PILE_FIELDS, "tokenize": {"tokenizer": get_small_tokenizer_directory()}}


def assert_next_run_matches_an_empty_store(project, settings):
    expected = project.build_release(**settings, store="empty")
    assert project.build_release(**settings).manifest["files"] == expected.manifest["files"]


def test_corrupt_slice_list_is_recreated(project, settings):
    project.build_release()
    corrupt_file(next(project.store.glob("work/selections/*/*.slices")))
    next(project.store.glob("work/minis/*/*.main.record")).unlink()
    with pytest.raises(CorruptArtifactError, match=r"\.slices"):
        project.build_release(name="other")
    assert project.build_release(name="other").read_texts() == [record["text"] for record in RECORDS]


def test_corrupt_tokenizer_encodes_nothing(project, settings):
    run = Run(project, **settings)
    corrupt_file(next(project.store.glob("work/tokenizers/*/*.tokenizer.json")))
    with pytest.raises(CorruptArtifactError, match=r"tokenizer\.json"):
        run.run_task("tokenize")
    assert not (project.store / "work/tokens").exists()


def test_corrupt_release_files_are_restored_after_deletion(project, settings):
    release = project.build_release(**settings)
    expected = {path: path.read_bytes() for path in release.path.glob("*/train/*")}
    for path in (release.path / "megatron/train/00000.bin", release.path / "text/train/00000.parquet"):
        corrupt_file(path)
        path.unlink()
    assert "Starting again" in project.run_command("run", project.corpus_file, "--direct").stderr
    assert "match the manifest" in project.run_command("verify", release.path).stdout
    assert {path: path.read_bytes() for path in release.path.glob("*/train/*")} == expected


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("tokens/*/*.tokens.bin", {"publish": {"formats": ["parquet_tokens"]}}),
        ("minis/*/*.text.parquet", {"publish": {"formats": ["jsonl"]}}),
        ("parts/*/*.text.parquet", {"splits": {"validation": 0.5}}),
        ("parts/*/*.ledger.parquet", {"where": "text_bytes > 50"}),
    ],
)
def test_nothing_is_derived_from_a_corrupt_file(project, settings, pattern, change):
    project.build_release(**settings)
    corrupt_file(min(project.store.glob(f"work/{pattern}")))
    with pytest.raises(CorruptArtifactError):
        project.build_release(**settings, **change)
    assert_next_run_matches_an_empty_store(project, settings | change)


@pytest.mark.parametrize("change", [{"splits": {"validation": 0.5}}, {"publish": {"formats": ["jsonl"]}}])
def test_file_that_another_reader_discarded_is_recreated(project, settings, monkeypatch, change):
    project.build_release(**settings)

    def delete_and_open(cache, file, open_file=ArtifactCache.open_file):
        if file.path.endswith("text.parquet"):
            cache.store.delete_file(file.path)
        return open_file(cache, file)

    with monkeypatch.context() as patch, pytest.raises(CorruptArtifactError):
        patch.setattr(ArtifactCache, "open_file", delete_and_open)
        project.build_release(**settings, **change)
    assert_next_run_matches_an_empty_store(project, settings | change)
