import random
from contextlib import ExitStack

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.artifacts import blocks, exchange, sorting
from shardmill.artifacts.cache import ArtifactCache
from shardmill.common.errors import CorruptArtifactError
from shardmill.storage import open_store
from tests.support.data import corrupt_file

ROWS = exchange.Exchange("rows", text=pa.string())
KEY_GENERATORS = {
    "uniform": lambda rng: rng.getrandbits(64),
    "skewed": lambda rng: rng.choice([0, 2**63, 2**63, 2**63, 2**64 - 1, rng.getrandbits(64)]),
    "small": lambda rng: rng.randrange(50),
}


def make_rows(seed, distribution, row_count):
    rng = random.Random(seed)
    return [
        {"key": KEY_GENERATORS[distribution](rng), "text": f"{seed}-{index}" + "x" * rng.choice([0, 0, 9, 900])}
        for index in range(row_count)
    ]


def split_rows(rows):
    return [pa.Table.from_pylist(rows[start : start + 37], ROWS.schema) for start in range(0, len(rows), 37)]


def write_file(cache, name, rows):
    with ExitStack() as stack:
        writer = ROWS.create_writer(stack)
        for table in split_rows(rows):
            writer.add_table(table)
        return ROWS.write_file(writer, cache, cache.make_key("test", "rows", [], name))


def shrink_buffers(patch):
    patch.setenv("SHARDMILL_MEMORY", "1MB")
    for module, name in ((blocks, "BLOCK_BYTES"), (sorting, "BLOCK_BYTES"), (sorting, "OUTPUT_BYTES")):
        patch.setattr(module, name, 2000)
    patch.setattr(exchange, "READ_BYTES", 3000)
    patch.setattr(sorting, "MAX_MERGED_RUNS", 3)


@given(st.integers(), st.sampled_from(list(KEY_GENERATORS)), st.integers(0, 1500))
def test_sort_that_spills_equals_a_stable_sort(seed, distribution, row_count):
    rows = make_rows(seed, distribution, row_count)
    with pytest.MonkeyPatch.context() as patch:
        shrink_buffers(patch)
        tables = list(ROWS.sort_tables(split_rows(rows)))
    assert [row for table in tables for row in table.to_pylist()] == sorted(rows, key=lambda row: row["key"])
    assert all(0 < table.nbytes < 40_000 for table in tables)


@pytest.mark.parametrize("distribution", KEY_GENERATORS)
@pytest.mark.parametrize("backend", ["local", "azure"])
def test_readers_get_each_row_once_by_key_and_then_in_the_order_of_writing(
    request, tmp_path, monkeypatch, backend, distribution
):
    shrink_buffers(monkeypatch)
    monkeypatch.setattr(exchange, "MIN_RANGE_COUNT", 7)
    location = tmp_path if backend == "local" else f"az://{request.getfixturevalue('container').container_name}"
    cache = ArtifactCache(open_store(str(location)), {"test": 1})
    inputs = [make_rows(seed, distribution, row_count) for seed, row_count in enumerate([300, 0, 1, 200])]
    files, actual = [write_file(cache, *pair) for pair in enumerate(inputs)], []
    for item in exchange.divide_buckets(files):
        tables = (table for _, table in ROWS.read_files(files, cache, range(item.start, item.stop)))
        actual += [row for table in ROWS.sort_tables(tables) for row in table.to_pylist()]
    assert actual == sorted((row for rows in inputs for row in rows), key=lambda row: row["key"])


def test_reader_fetches_little_more_than_its_share(tmp_path, monkeypatch):
    shrink_buffers(monkeypatch)
    item = write_file(ArtifactCache(open_store(str(tmp_path)), {"test": 1}), "a", make_rows(0, "uniform", 3000))
    assert 0.2 < len(item.locate_buckets(range(256, 512))) / item.file.bytes < 0.3


def test_corrupt_file_is_deleted_and_reported(tmp_path):
    cache = ArtifactCache(open_store(str(tmp_path)), {"test": 1})
    item = write_file(cache, "a", make_rows(0, "uniform", 100))
    corrupt_file(tmp_path / item.file.path)
    with pytest.raises(CorruptArtifactError):
        list(ROWS.read_files([item], cache))
    assert not (tmp_path / item.file.path).exists()
