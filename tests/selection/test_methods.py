"""Each selection step and subset method, compared with a reference implementation in plain Python."""

import os
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.common.errors import DataError
from tests.support.data import get_tokenizer_directory, make_pile_records
from tests.support.project import Project
from tests.support.small_blocks import use_small_blocks

SCHEMA = {"fields": {"id": "int", "score": "float?", "meta": {"pile_set_name": "string"}}}
STRATIFIED_BY_SET = {"method": "stratified", "by": "meta.pile_set_name"}
few_examples = settings(max_examples=12)
seeds = st.integers(0, 10**6)
units = st.sampled_from(["documents", "bytes", "tokens"])
shares = st.floats(0.02, 1)


@cache
def load_tokenizer():
    return tokenizers.Tokenizer.from_file(f"{get_tokenizer_directory()}/tokenizer.json").compile()


def measure_size(records, unit):
    size_functions = {
        "documents": lambda text: 1,
        "bytes": lambda text: len(text.encode()),
        "tokens": lambda text: len(load_tokenizer().encode(text)) + 1,
    }
    return sum(size_functions[unit](record["text"]) for record in records)


def take_prefix(records, unit, size):
    """Return the shortest prefix of `records` whose total in `unit` is at least `size`."""
    total = 0
    for count, record in enumerate(records, 1):
        if (total := total + measure_size([record], unit)) >= size:
            return records[:count]


def get_group(record):
    return record["meta"]["pile_set_name"]


def sort_by_id(records):
    return sorted(records, key=lambda record: record["id"])


@contextmanager
def create_corpus(seed, record_count=240):
    """Yield the records of three shards, with duplicate texts and tied scores, and a selection function."""
    records = make_pile_records(record_count, seed)
    for index, record in enumerate(records):
        record |= {"id": index, "score": None if index % 17 == 0 else float(index * (seed + 7) % 23), "extra": None}
        if index % 5 == 4:
            record["text"] = records[index * seed % index]["text"]
    with tempfile.TemporaryDirectory() as directory, use_small_blocks(4000, 8000):
        project = Project(Path(directory))
        for shard_index, (start, stop) in enumerate(pairwise([0, 10, record_count // 2, record_count])):
            project.write_shard(
                f"{shard_index}.jsonl",
                [{key: value for key, value in record.items() if key != "extra"} for record in records[start:stop]],
            )

        def select_rows(split="train", **options):
            tokenize = get_tokenizer_directory() if "tokens" in options.get("subset", {}) else None
            return project.build_release(schema=SCHEMA, tokenize=tokenize, **options).read_rows(split)

        yield records, select_rows


@few_examples
@given(seeds, st.integers(0, 150))
def test_where_then_dedup_keeps_the_first_matching_duplicate(seed, min_bytes):
    with create_corpus(seed) as (records, select_rows):
        matching = [
            record
            for record in records
            if get_group(record) != "Books"
            and measure_size([record], "bytes") > min_bytes
            and (record["score"] or 0) > 2
        ]
        first_by_text = {}
        for record in matching:
            first_by_text.setdefault(record["text"], record)
        where = f"meta.pile_set_name != 'Books' and text_bytes > {min_bytes} and score > 2"
        assert select_rows(where=where) == matching
        assert select_rows(where=where, dedup="exact") == list(first_by_text.values())


@few_examples
@given(seeds, units, shares)
def test_head_selects_the_first_documents(seed, unit, share):
    with create_corpus(seed) as (records, select_rows):
        size = int(measure_size(records, unit) * share)
        assert select_rows(subset={"method": "head", unit: size}) == take_prefix(records, unit, size)


@few_examples
@given(seeds, units, shares)
def test_top_matches_a_reference_sort(seed, unit, share):
    with create_corpus(seed) as (records, select_rows):
        size = int(measure_size(records, unit) * share)
        ranked = sorted(records, key=lambda record: 1 if record["score"] is None else -record["score"])
        expected = sort_by_id(take_prefix(ranked, unit, size))
        assert select_rows(subset={"method": "top", "by": "score", unit: size}) == expected


@few_examples
@given(seeds, units, shares, shares)
def test_sample_has_the_requested_size_and_is_a_subset_of_a_larger_sample(seed, unit, first_share, second_share):
    with create_corpus(seed) as (records, select_rows):
        sizes = sorted(int(measure_size(records, unit) * share) for share in (first_share, second_share))
        small, large = (select_rows(subset={"method": "sample", unit: size, "seed": seed}) for size in sizes)
        assert (
            small
            == [record for record in large if record in small]
            == [record for record in records if record in small]
        )
        assert 0 <= measure_size(large, unit) - sizes[1] < max(measure_size([record], unit) for record in large)


@few_examples
@given(seeds, units, st.floats(0.02, 0.4), st.sampled_from([None, {"Web": 3, "Code": 2}]))
def test_stratified_gives_each_group_its_quota(seed, unit, share, weights):
    with create_corpus(seed) as (records, select_rows):
        size = int(measure_size(records, unit) * share)
        selected = select_rows(subset={**STRATIFIED_BY_SET, unit: size, "weights": weights, "seed": seed})
        max_document_size = max(measure_size([record], unit) for record in records)
        totals = {
            name: measure_size([record for record in records if get_group(record) == name], unit)
            for name in ("Web", "Code", "Books")
        }
        for name in totals:
            quota = size * (weights or totals).get(name, 0) / sum((weights or totals).values())
            group_size = measure_size([record for record in selected if get_group(record) == name], unit)
            assert abs(group_size - quota) < max_document_size
        assert 0 <= measure_size(selected, unit) - size < max_document_size


@few_examples
@given(seeds, st.sampled_from([{"method": "sample"}, STRATIFIED_BY_SET, {"method": "top", "by": "score", "pool": 90}]))
def test_selection_does_not_depend_on_workers_or_parts(seed, method):
    options = {"subset": {**method, "documents": 50, "seed": seed}, "dedup": "exact", "splits": {"test": "20%"}}
    with create_corpus(seed) as (_, select_rows):
        with patch.dict(os.environ, SHARDMILL_THREADS="1"):
            single_threaded = select_rows(**options)
        with patch.dict(os.environ, SHARDMILL_THREADS="4"), use_small_blocks(900, 2000):
            assert select_rows(**options, store="other") == single_threaded


def test_sample_is_uniform_over_shards_of_any_size_and_independent_of_splits():
    with create_corpus(1, 6000) as (_, select_rows):
        options = {"subset": {"documents": 1500}, "splits": {"test": "20%"}}
        train, test = select_rows(**options), select_rows("test", **options)
        reseeded = select_rows(subset={"documents": 1500, "seed": 1})
    assert all(120 < count < 180 for count in Counter(record["id"] // 600 for record in train + test).values())
    assert 250 < len(test) < 350
    assert 320 < len({record["id"] for record in train + test} & {record["id"] for record in reseeded}) < 430


@few_examples
@given(seeds)
def test_document_keeps_its_split_as_the_corpus_grows_and_duplicates_share_a_split(seed):
    splits = {"validation": "20%", "test": 0.1}
    assignments = []
    for record_count in (120, 240):
        with create_corpus(seed, record_count) as (records, select_rows):
            rows_by_split = {name: select_rows(name, splits=splits) for name in ("train", *splits)}
        assert sort_by_id(row for rows in rows_by_split.values() for row in rows) == records
        assignments.append({(row["text"], name) for name, rows in rows_by_split.items() for row in rows})
    assert assignments[0] <= assignments[1]
    assert len(dict(assignments[1])) == len(assignments[1])


def test_presplit_source_keeps_its_splits_and_only_train_is_subset_and_split(project):
    train, validation = make_pile_records(100), make_pile_records(10, 1)
    project.write_shard("train/0.jsonl", train)
    project.write_shard("val.jsonl", validation)
    source = {"uri": {"train": "raw/train", "validation": "raw/val.jsonl"}}
    release = project.build_release(source=source, subset={"method": "head", "documents": 40}, splits={"test": "25%"})
    assert release.read_texts("validation") == [record["text"] for record in validation]
    assert sorted(release.read_texts() + release.read_texts("test")) == sorted(record["text"] for record in train[:40])


def test_duplicates_are_counted_without_dedup(project):
    project.write_shard("a.jsonl", ["x", "y", "x"])
    project.write_shard("b.jsonl", ["x", "y", "x"])
    release = project.build_release()
    assert (release.manifest["duplicates"], release.counts["published"]) == (4, 6)
    assert project.build_release(dedup="exact").counts["dropped"] == {"duplicate": 4}


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ({"documents": 241}, "needs 241 documents, and the corpus.* has only 240"),
        ({"tokens": "1M"}, r"needs 1,000,000 tokens, and the corpus.* has only \d\d,\d\d\d\."),
        (
            {**STRATIFIED_BY_SET, "documents": 200, "weights": {"Books": 1, "Web": 1}},
            r"needs 100 documents, and the group 'Books' has only \d\d\.",
        ),
        (
            {**STRATIFIED_BY_SET, "documents": 9, "weights": {"Book": 1}},
            "no document has .* = Book. The groups are Books, Code, Web",
        ),
        ({"method": "top", "by": "score", "documents": 9, "pool": 500}, "needs 500 documents.* has only 240"),
    ],
)
def test_corpus_too_small_is_an_error_with_both_sizes(subset, message):
    with create_corpus(1) as (_, select_rows), pytest.raises(DataError, match=message):
        select_rows(subset=subset)


def test_token_budget_does_not_tokenize_the_entire_corpus(monkeypatch):
    from shardmill.tokenization.encoder import Encoder

    batch_sizes, encode = [], Encoder.encode_texts
    monkeypatch.setattr(
        Encoder, "encode_texts", lambda self, texts: batch_sizes.append(len(texts)) or encode(self, texts)
    )
    with create_corpus(1, 6000) as (_, select_rows):
        selected = select_rows(subset={"tokens": 10_000})
    assert sum(batch_sizes) < 4 * len(selected) < 1000


def test_token_budget_is_met_on_text_with_very_long_tokens(project):
    project.write_shard("a.jsonl", [f"{index}" + "-" * 640 for index in range(200)])
    release = project.build_release(subset={"tokens": 1100}, tokenize=get_tokenizer_directory())
    assert 1100 <= release.manifest["splits"]["train"]["tokens"] < 1112


def test_mini_shards_have_similar_sizes_regardless_of_source_shard_sizes(project):
    for shard_index, record_count in enumerate([3, 900, 1, 40, 2, 500, *[9] * 30]):
        project.write_shard(f"{shard_index:02}.jsonl", make_pile_records(record_count, shard_index))
    release = project.build_release(publish={"shard_size": "20kB"})
    texts, sizes = release.read_texts(), []
    for file in release.manifest["files"]:
        sizes.append(len("".join(texts[: file["documents"]]).encode()))
        del texts[: file["documents"]]
    assert len(sizes) > 10 and all(15_000 <= size < 32_000 for size in sizes)


def test_complete_part_is_published_without_a_copy(project):
    project.write_shard("a.jsonl", make_pile_records(50))
    file = project.build_release().path / "text/train/00000.parquet"
    assert file.samefile(next(project.store.glob("work/parts/*/*.text.parquet")))


@pytest.mark.parametrize("held_out_name", ["a-val.jsonl", "z-val.jsonl"])
def test_dedup_keeps_a_shared_document_in_the_held_out_split(project, held_out_name):
    project.write_shard("m.jsonl", ["shared", "train", "shared", "train"])
    project.write_shard(held_out_name, ["held-out", "shared", "shared"])
    release = project.build_release(
        source={"uri": {"train": "raw/m.jsonl", "validation": f"raw/{held_out_name}"}}, dedup="exact"
    )
    assert (release.read_texts("train"), release.read_texts("validation")) == (["train"], ["held-out", "shared"])
    assert release.counts["dropped"] == {"duplicate": 4}


@pytest.mark.parametrize("unit", ["documents", "bytes", "tokens"])
def test_stratified_gives_documents_of_small_groups_the_same_probability(project, unit):
    """Each text prefix has 3,000 documents. A `short` and a `long` document form a group of two unequal sizes."""
    records = [{"text": f"single {index}", "site": f"a{index}"} for index in range(3000)]
    records += [{"text": f"five {index}", "site": f"b{index // 5}"} for index in range(3000)]
    records += [{"text": f"short {index}", "site": f"c{index}"} for index in range(3000)]
    records += [{"text": f"long {index}" + " word" * 20, "site": f"c{index}"} for index in range(3000)]
    project.write_shard("a.jsonl", records)
    size = measure_size(records, unit) // 10
    rows = project.build_release(
        schema={"fields": {"site": "string"}},
        subset={"method": "stratified", "by": "site", unit: size},
        tokenize=get_tokenizer_directory() if unit == "tokens" else None,
    ).read_rows()
    counts = Counter(row["text"].split()[0] for row in rows)
    assert counts == pytest.approx(dict.fromkeys(["single", "five", "short", "long"], 300), abs=55)
    assert 0 <= measure_size(rows, unit) - size < measure_size(records[-1:], unit)
