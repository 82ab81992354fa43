"""`shuffle`."""

import json
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from shardmill.common.errors import CorruptArtifactError, DataError
from shardmill.selection.keys import compute_random_keys, make_seed
from tests.mixture.support import read_documents, shrink_memory
from tests.support.data import corrupt_file, decompress_zstd, get_small_tokenizer_directory, make_texts
from tests.support.pipeline import Run


def write_shards(project, shard_count=4, document_count=3000):
    records = [
        {"text": text, "key": shard, "meta": {"row": row}, "other": row % 3 or None}
        for shard in range(shard_count)
        for row, text in enumerate(make_texts(document_count, shard))
    ]
    for shard in range(shard_count):
        project.write_shard(f"{shard}.jsonl", records[shard * document_count :][:document_count])
    return {"schema": {"fields": {"key": "int", "meta": {"row": "int"}}}, "shuffle": True}


def test_every_order_of_four_documents_is_equally_likely():
    orders = Counter(tuple(compute_random_keys(make_seed(seed), np.arange(4)).argsort()) for seed in range(12_000))
    assert stats.chisquare([orders[order] for order in permutations(range(4))]).pvalue > 0.001


def test_any_thousand_consecutive_documents_look_like_the_whole(project):
    rows = project.build_release(**write_shards(project), publish={"shard_size": "300kB"}).read_rows()
    ranks = np.array([row["key"] * 3000 + row["meta"]["row"] for row in rows])
    assert sorted(ranks) == list(range(12_000))
    windows = (ranks[start : start + 1000] for start in range(0, 11_001, 250))
    assert min(stats.kstest(window / 12_000, "uniform").pvalue for window in windows) > 1e-4
    assert abs(np.corrcoef(ranks[1:], ranks[:-1])[0, 1]) < 0.04
    assert 0.48 < np.mean(np.diff(ranks) > 0) < 0.52


def test_each_split_keeps_its_rows_and_all_formats_have_one_order(project):
    settings = write_shards(project, 2, 400) | {"tokenize": get_small_tokenizer_directory(), "splits": {"test": "20%"}}
    (project.directory / "scores.py").write_text("def size(texts): return [len(text) for text in texts]\n")
    settings |= {"scorers": {"size": "scores:size"}, "where": "size > 40"}
    settings["publish"] = {"formats": ["jsonl"], "shard_size": "20kB", "provenance": True}
    plain, shuffled = project.build_release(**settings | {"shuffle": False}), project.build_release(**settings)
    assert (shuffled.manifest["splits"], shuffled.counts) == (plain.manifest["splits"], plain.counts)
    for split in ("train", "test"):
        rows, plain_rows = shuffled.read_rows(split), plain.read_rows(split)
        assert rows != plain_rows == sorted(rows, key=lambda row: (row["key"], row["meta"]["row"]))
        ids = dict(zip(plain.read_texts(split), read_documents(plain, split), strict=True))
        assert read_documents(shuffled, split) == [ids[row["text"]] for row in rows]
        lines = b"".join(decompress_zstd(path.read_bytes()) for path in sorted(shuffled.path.glob(f"jsonl/{split}/*")))
        assert list(map(json.loads, lines.splitlines())) == rows


def test_bytes_do_not_depend_on_memory_threads_or_tasks(project, monkeypatch):
    settings = write_shards(project, 8) | {"publish": {"shard_size": "2MB"}}
    expected = project.build_release(**settings)
    shrink_memory(monkeypatch)
    run = Run(project, **settings, store="other")
    run.run_task("select")
    groups = run.run_task("shuffle_group").items
    for index in reversed(range(len(groups))):
        run.run_task("shuffle_write", slice(index, index + 1))
    actual = run.publish_release()
    assert len(groups) > 1 and len(expected.manifest["files"]) > 1
    assert (actual.version, actual.manifest["files"]) == (expected.version, expected.manifest["files"])


def test_order_follows_the_seed_and_not_the_shard_size(project):
    settings = write_shards(project, 1, 200)
    values = [None, False, True, {"seed": 0}, {"seed": 7}]
    absent, disabled, enabled, zero, seven = (
        project.build_release(**settings | {"shuffle": value}) for value in values
    )
    assert absent.version == disabled.version != enabled.version == zero.version != seven.version
    resized = project.build_release(**settings, publish={"shard_size": "1kB"})
    assert seven.read_texts() != enabled.read_texts() == resized.read_texts()


def test_few_large_documents_give_no_empty_file(project):
    project.write_shard("a.jsonl", texts := [letter * 50_000 for letter in "abc"])
    release = project.build_release(shuffle=True, publish={"shard_size": "1kB"})
    assert sorted(release.read_texts()) == texts
    assert all(file["documents"] for file in release.manifest["files"])


def test_too_many_mini_shards_are_refused(project):
    project.write_shard("a.jsonl", ["a" * 17_000_000])
    with pytest.raises(DataError, match=r"more than 16,384 mini-shards.*Increase it to 1\.05 kB"):
        project.run_direct(shuffle=True, publish={"shard_size": "1kB"})


def test_corrupt_exchange_file_is_never_published_and_is_rebuilt(project):
    settings = write_shards(project, 1, 200)
    run = Run(project, **settings)
    run.run_task("shuffle_write")
    corrupt_file(next(project.store.glob("work/shuffled/*/*.exchange")))
    with pytest.raises(CorruptArtifactError):
        run.publish_release()
    assert sorted(project.build_release(**settings).read_texts()) == sorted(make_texts(200))
