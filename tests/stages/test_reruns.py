"""Exactly the affected artifacts are recreated, and nothing stale is ever published."""

import json
import os
import shutil
import time

import pytest

from shardmill.api.release import open_release
from shardmill.common.errors import SourceChangedError
from shardmill.pipeline import direct
from shardmill.release.verify import verify_release
from shardmill.stages import parts
from tests.support.data import (
    PILE_FIELDS,
    encode_jsonl,
    get_small_tokenizer_directory,
    get_tokenizer_directory,
    make_pile_records,
    make_texts,
    make_writable,
)
from tests.support.small_blocks import use_small_blocks


@pytest.fixture
def settings(project):
    for shard_index in range(2):
        project.write_shard(f"{shard_index}.jsonl", make_pile_records(100, shard_index))
    return {"schema": PILE_FIELDS, "tokenize": {"tokenizer": get_small_tokenizer_directory()}}


def read_contents(release):
    return {path: path.read_bytes() for path in release.path.rglob("*") if path.is_file()}


def test_unchanged_run_reads_no_shard(project, settings, monkeypatch):
    first, files_before = project.build_release(**settings), project.list_work_files()
    (first.path.parent / "LATEST").unlink()
    monkeypatch.delattr("shardmill.sources.SourceResolver.open_shard")
    assert project.build_release(**settings).version == first.version
    assert project.list_work_files() == files_before
    assert (first.path.parent / "LATEST").read_text() == f"{first.version}\n"


def test_slow_run_does_not_overwrite_latest_of_a_run_planned_later(project, monkeypatch):
    project.write_shard("a.jsonl", make_pile_records(10))
    later_releases, set_latest = [], direct.set_latest

    def build_later_release(*arguments):
        monkeypatch.undo()
        later_releases.append(project.build_release(subset={"documents": 2}))
        return set_latest(*arguments)

    monkeypatch.setattr(direct, "set_latest", build_later_release)
    slow_release = project.build_release(subset={"documents": 5})
    assert len(slow_release.read_texts()) == 5
    assert open_release(slow_release.path.parent).version == later_releases[0].version
    project.build_release(subset={"documents": 5})
    assert open_release(slow_release.path.parent).version == slow_release.version


def test_future_timestamp_does_not_freeze_latest(project, monkeypatch):
    project.write_shard("a.jsonl", make_pile_records(10))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 86_400)
        project.build_release()
    second = project.build_release(subset={"documents": 2})
    assert open_release(second.path.parent).version == second.version


def test_touched_source_is_only_rehashed(project, settings):
    first, files_before = project.build_release(**settings), project.list_work_files()
    (project.raw_directory / "0.jsonl").touch()
    assert project.build_release(**settings).version == first.version
    assert project.list_rewritten_kinds(files_before) == {"sources"}


def test_edit_that_preserves_size_and_mtime_creates_a_new_version(project, settings):
    first = project.build_release(**settings)
    published_contents, files_before = read_contents(first), project.list_work_files()
    shard_path = project.raw_directory / "1.jsonl"
    original_stat = shard_path.stat()
    shard_path.write_bytes(shard_path.read_bytes().replace(b"mill", b"hill"))
    os.utime(shard_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    second = project.build_release(**settings)
    assert second.version != first.version
    assert any("hill" in text for text in second.read_texts())
    assert read_contents(first) == published_contents
    new_paths = project.list_work_files().keys() - files_before.keys()
    new_part_keys = {path.split("/")[1] for path in new_paths if path.startswith("parts/")}
    assert len(new_part_keys) == 1, "only the changed shard is read again"


@pytest.mark.parametrize(
    ("change", "expected_kinds"),
    [
        ({"where": "text_bytes > 100"}, {"selections", "minis", "tokens"}),
        ({"subset": {"method": "head", "documents": 7}}, {"selections", "minis", "tokens"}),
        ({"splits": {"validation": "10%"}}, {"selections", "minis", "tokens"}),
        ({"where": "text_bytes > 0"}, {"selections"}),
        ({"publish": {"formats": ["jsonl"]}}, {"minis"}),
        ({"schema": {}}, {"parts", "selections", "minis"}),
        ({"tokenize": "EleutherAI/pythia-70m"}, {"tokens"}),
    ],
    ids=lambda value: str(sorted(value)),
)
def test_changed_setting_recreates_only_dependent_artifacts(project, settings, change, expected_kinds):
    first, files_before = project.build_release(**settings), project.list_work_files()
    assert project.build_release(**{**settings, **change}).version != first.version
    assert project.list_rewritten_kinds(files_before) == expected_kinds


def test_new_expectation_does_not_reparse_shards(project, settings, monkeypatch):
    project.build_release(**settings)
    monkeypatch.delattr(parts, "create_reader")
    expectation = {"type": "expect_column_values_to_not_be_null", "column": "text"}
    release = project.build_release(**{**settings, "schema": {**PILE_FIELDS, "expectations": [expectation]}})
    assert release.manifest["expectations"][-1]["checked"] == 200


def test_tokenizer_edited_in_place_produces_new_token_ids(project, settings):
    directory = shutil.copytree(
        get_tokenizer_directory(), project.directory / "tok", ignore=shutil.ignore_patterns("*.safetensors")
    )
    first = project.build_release(tokenize="tok")
    shutil.copyfile(f"{get_tokenizer_directory('EleutherAI/pythia-70m')}/tokenizer.json", directory / "tokenizer.json")
    second = project.build_release(tokenize={"tokenizer": "tok", "eos": "<|endoftext|>"})
    assert second.manifest["splits"]["train"]["tokens"] != first.manifest["splits"]["train"]["tokens"]


def test_same_bytes_produce_the_same_files_in_any_location_with_any_thread_count(project, settings, monkeypatch):
    settings |= {"subset": {"documents": 150}, "splits": {"test": "20%"}, "publish": {"shard_size": "5kB"}}
    monkeypatch.setenv("SHARDMILL_THREADS", "1")
    first = project.build_release(**settings)
    project.raw_directory.rename(project.directory / "moved")
    monkeypatch.setenv("SHARDMILL_THREADS", "5")
    second = project.build_release(**settings, source={"uri": "moved"}, store="elsewhere")
    assert (second.version, second.manifest["files"]) == (first.version, first.manifest["files"])


@pytest.mark.parametrize("corruption", ["delete", "truncate", "overwrite"])
@pytest.mark.parametrize("file", ["text/train/00000.parquet", "megatron/train/00000.bin", "tokenizer/tokenizer.json"])
def test_rerun_restores_a_corrupt_release(project, settings, corruption, file):
    """In a local store, a release file is a hard link to the intermediate artifact, so both are corrupted."""
    path = project.build_release(**settings).path / file
    original = path.read_bytes()
    if corruption == "delete":
        path.unlink()
    else:
        make_writable(path).write_bytes(original[:-9] + (b"" if corruption == "truncate" else b"123456789"))
        os.utime(path, (0, path.stat().st_mtime + 1))
    release = open_release(project.run_direct(**settings))
    assert path.read_bytes() == original
    assert verify_release(release.store, release.manifest) == []


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_interrupted_shard_resumes_after_its_last_complete_part(project, monkeypatch, name):
    project.write_shard(name, make_pile_records(1000))
    parsed_lines, conform_records = [], parts.conform_records

    def record_lines(records, schema):
        if interrupt_line in records.line_numbers:
            raise KeyboardInterrupt
        parsed_lines.extend(records.line_numbers)
        return conform_records(records, schema)

    with use_small_blocks():
        uninterrupted = project.build_release(store="uninterrupted")
        monkeypatch.setattr(parts, "conform_records", record_lines)
        interrupt_line = 900
        with pytest.raises(KeyboardInterrupt):
            project.build_release()
        interrupt_line, parsed_lines[:] = None, []
        resumed = project.build_release()
    assert 800 < parsed_lines[0] <= 900
    assert resumed.manifest["files"] == uninterrupted.manifest["files"]


def test_source_that_changes_after_the_plan_is_not_published(project, settings, monkeypatch):
    reader_class = parts.create_reader

    def modify_and_open(*arguments):
        (project.raw_directory / "1.jsonl").write_bytes(encode_jsonl(make_pile_records(5, 9)))
        return reader_class(*arguments)

    monkeypatch.setattr(parts, "create_reader", modify_and_open)
    with pytest.raises(SourceChangedError, match=r"1\.jsonl"):
        project.build_release(**settings)
    assert not (project.store / "releases").exists()


def test_max_files_selects_the_first_files_by_name_or_a_seeded_sample(project):
    for shard_index in range(12):
        project.write_shard(f"{shard_index:02}.jsonl", [{"text": f"{shard_index:02}"}])
    release = project.build_release(source={"uri": "raw", "max_files": 2, "exclude": ["*/00.*"]})
    assert release.read_texts() == ["01", "02"]
    samples = [
        project.build_release(source={"uri": "raw", "max_files": 4, "seed": seed}).read_texts() for seed in (1, 2, 1)
    ]
    assert samples[0] == samples[2] == sorted(samples[0]) != samples[1]


def test_shard_that_moves_from_a_held_out_split_to_train_gets_its_tags(project):
    text = " ".join(f"word{index}" for index in range(20))
    project.write_shard("a.jsonl", [{"text": text}])
    project.write_shard("b.jsonl", make_pile_records(5))
    (project.directory / "benchmark.jsonl").write_text(json.dumps({"text": text}))
    steps = [{"decontaminate": {"against": ["benchmark.jsonl"], "action": "tag"}}]
    project.run_direct(source={"uri": {"train": "raw/b.jsonl", "extra": "raw/a.jsonl"}}, steps=steps)
    (row,) = project.build_release(source={"uri": "raw/a.jsonl"}, steps=steps).read_rows()
    assert row["decontaminate"]["reason"] == "overlap"


def test_splits_with_identical_shards_are_both_published(project):
    for name, seed in (("a", 0), ("b", 1), ("c", 1)):
        project.write_shard(f"{name}.jsonl", make_pile_records(5, seed))
    uris = {"train": "raw/a.jsonl", "validation": "raw/b.jsonl", "test": "raw/c.jsonl"}
    release = project.build_release(source={"uri": uris})
    assert release.read_texts("validation") == release.read_texts("test") == make_texts(5, 1)
