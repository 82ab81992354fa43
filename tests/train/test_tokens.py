import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.storage.local import LocalStore
from shardmill.train import files
from tests.support.data import get_tokenizer_directory, make_pile_records
from tests.train.support import flip_bit, list_input_ids, read_published_ids


@pytest.fixture
def release_copy(gpt2_release, tmp_path):
    return shutil.copytree(gpt2_release.path, tmp_path / "copy", copy_function=shutil.copyfile)


@pytest.fixture
def hashed_paths(monkeypatch):
    """The token files that are opened as a stream, which only hashing does."""
    paths, open_file = [], LocalStore.open_file

    def record_open(self, path, etag=None):
        paths.extend([path] * path.endswith(".bin"))
        return open_file(self, path, etag)

    monkeypatch.setattr(LocalStore, "open_file", record_open)
    return paths


@given(seq_len=st.integers(1, 50) | st.integers(1000, 2500), split=st.sampled_from(["train", "validation"]))
def test_windows_equal_the_published_ids_across_file_boundaries(gpt2_release, seq_len, split):
    ids = read_published_ids(gpt2_release, split)
    dataset = shardmill.open_release(gpt2_release.path).tokens(split, seq_len)
    items = dataset.__getitems__(range(len(dataset)))
    assert len(dataset) == len(ids) // seq_len
    assert np.concatenate([item["input_ids"] for item in items]).tolist() == ids[: len(dataset) * seq_len]


def test_causal_labels_do_not_share_memory_with_input_ids(gpt2_release):
    item = shardmill.open_release(gpt2_release.path).tokens("train", 64)[np.int64(3)]
    assert {name: values.dtype for name, values in item.items()} == {"input_ids": np.int64, "labels": np.int64}
    item["input_ids"][:] = 0
    assert item["labels"].tolist() == read_published_ids(gpt2_release)[192:256]


def test_objective_defaults_to_masked_if_the_tokenizer_has_a_mask_token(bert_release):
    release = shardmill.open_release(bert_release.path)
    assert list(release.tokens("train", 8)[0]) == ["input_ids"]
    assert list(release.tokens("train", 8, objective="causal")[0]) == ["input_ids", "labels"]


def test_negative_and_out_of_range_indexes_behave_as_in_a_list(gpt2_release):
    dataset = shardmill.open_release(gpt2_release.path).tokens("train", 100)
    assert dataset[-1]["input_ids"].tolist() == list_input_ids(dataset)[-1]
    for index in (len(dataset), -len(dataset) - 1):
        with pytest.raises(IndexError):
            dataset[index]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "tset"}, "Its splits are train, validation"),
        ({"seq_len": 0}, "seq_len: must be an integer"),
        ({"seq_len": 1.5}, "seq_len: must be an integer"),
        ({"seq_len": 10**9}, "too few for a window"),
        ({"objective": "mlm"}, "'causal' or 'masked'"),
        ({"objective": "masked"}, "has no mask token"),
    ],
)
def test_invalid_argument_raises_usage_error(gpt2_release, arguments, message):
    with pytest.raises(UsageError, match=message):
        shardmill.open_release(gpt2_release.path).tokens(**arguments)


def test_error_for_an_untokenized_release_suggests_texts(untokenized_release):
    with pytest.raises(UsageError, match=r"without `tokenize`.*release\.texts"):
        shardmill.open_release(untokenized_release.path).tokens("train", 8)


def test_local_release_is_read_in_place(gpt2_release, cache_directory, hashed_paths):
    assert list_input_ids(shardmill.open_release(gpt2_release.path).tokens("train", 64))
    assert not hashed_paths and not cache_directory.exists()


def test_pickle_is_small_after_reading(gpt2_release):
    dataset = shardmill.open_release(gpt2_release.path).tokens("train", 64)
    expected, pickled = list_input_ids(dataset), pickle.dumps(dataset)
    assert len(pickled) < 1000
    assert list_input_ids(pickle.loads(pickled)) == expected


def test_dataset_reads_more_files_than_the_descriptor_limit(project):
    project.write_shard("a.jsonl", make_pile_records(500))
    release = project.build_release(tokenize={"tokenizer": get_tokenizer_directory()}, publish={"shard_size": 1000})
    assert len(list(release.path.glob("megatron/train/*.bin"))) > 64
    code = """
import resource, sys, shardmill
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
release = shardmill.open_release(sys.argv[1])
datasets = release.tokens("train", 1), release.texts("train")
print(*(sum(int(item["input_ids"].sum()) for item in dataset) for dataset in datasets))
"""
    process = subprocess.run([sys.executable, "-c", code, release.path], capture_output=True, text=True)
    assert process.stdout.split() == [str(sum(read_published_ids(release)))] * 2, process.stderr


def test_memory_map_count_is_bounded(gpt2_release, monkeypatch):
    monkeypatch.setattr(files, "MAX_MEMORY_MAPS", 2)
    dataset = shardmill.open_release(gpt2_release.path).tokens("train", 1)
    maps_file = Path("/proc/self/maps")
    baseline_count = maps_file.read_text().count(".bin\n")
    assert [row[0] for row in list_input_ids(dataset)] == read_published_ids(gpt2_release)
    assert maps_file.read_text().count(".bin\n") - baseline_count <= 2


def test_truncated_or_missing_file_is_rejected_on_open(release_copy):
    os.truncate(release_copy / "megatron/train/00001.bin", 100)
    with pytest.raises(CorruptFileError, match=r"00001\.bin.*has 100 bytes"):
        shardmill.open_release(release_copy).tokens("train", 8)
    (release_copy / "megatron/train/00000.bin").unlink()
    with pytest.raises(CorruptFileError, match=r"00000\.bin.*missing"):
        shardmill.open_release(release_copy).tokens("train", 8)


@pytest.mark.parametrize("open_first", [False, True])
def test_modified_file_is_rejected_before_the_first_read(release_copy, open_first):
    release = shardmill.open_release(release_copy)
    dataset = release.tokens("train", 8) if open_first else None
    flip_bit(release_copy / "megatron/train/00000.bin")
    with pytest.raises(CorruptFileError, match="SHA-256"):
        (dataset or release.tokens("train", 8))[0]


def test_copied_release_is_hashed_lazily_and_once_per_machine(release_copy, hashed_paths):
    os.utime(release_copy / "manifest.json", (1, 1))
    dataset = shardmill.open_release(release_copy).tokens("train", 64)
    assert not hashed_paths
    assert list_input_ids(dataset) == list_input_ids(pickle.loads(pickle.dumps(dataset)))
    assert sorted(hashed_paths) == sorted(
        str(path.relative_to(release_copy)) for path in release_copy.glob("megatron/train/*.bin")
    )


def test_copied_release_is_readable_without_a_writable_cache(gpt2_release, release_copy, cache_directory):
    os.utime(release_copy / "manifest.json", (1, 1))
    cache_directory.write_text("not a directory")
    dataset = shardmill.open_release(release_copy).tokens("train", 64)
    assert list_input_ids(dataset)[0] == read_published_ids(gpt2_release)[:64]
