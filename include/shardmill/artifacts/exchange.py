"""Moves rows between mapped tasks by key. Each writer stores one file, and each reader takes a range of all files."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.blocks import read_blocks, write_blocks
from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.sorting import KEY_BITS, Sorter, get_keys
from shardmill.common.concurrency import map_requests
from shardmill.storage import StoredFile

#: A row's bucket is the top bits of its key. More bits make each file's index larger.
BUCKET_BITS = 10
BUCKET_COUNT = 1 << BUCKET_BITS
READ_BYTES = 4 << 20
MIN_RANGE_COUNT = 4
#: With the default SHARDMILL_MEMORY, a reader sorts this much without spilling.
MIN_RANGE_BYTES = 24_000_000
#: A reader makes at least one request to each file, so it should need at least this much of each.
MIN_SEGMENT_BYTES, MIN_LOCAL_SEGMENT_BYTES = 500_000, 100_000


#: An index has one entry for each block whose last row is in a later bucket than that of the block before.
_INDEX_ENTRY = np.dtype([("bucket", "<u2"), ("start", "<u8"), ("stop", "<u8")])


class ExchangeFile(msgspec.Struct):
    file: StoredFile
    #: An array of _INDEX_ENTRY.
    index: bytes

    def locate_buckets(self, buckets: range) -> range:
        """Return the offsets of the blocks that may have rows of `buckets`."""
        index = np.frombuffer(self.index, _INDEX_ENTRY)
        first, last = index["bucket"].searchsorted([buckets.start, buckets.stop])
        start = index["start"][first] if first < len(index) else self.file.bytes
        return range(start, index["stop"][last] if last < len(index) else self.file.bytes)


class BucketRange(msgspec.Struct):
    start: int
    stop: int
    size: int


def split_range(buckets: range, count: int) -> list[range]:
    """Return up to `count` ranges of nearly equal length, none of which is empty."""
    count = min(max(count, 1), len(buckets))
    return [buckets[len(buckets) * index // count : len(buckets) * (index + 1) // count] for index in range(count)]


def _get_range_bytes(files: Sequence[ExchangeFile]) -> int:
    return max(MIN_RANGE_BYTES, len(files) * MIN_SEGMENT_BYTES)


def divide_buckets(files: Sequence[ExchangeFile]) -> list[BucketRange]:
    """Return the readers' ranges, for keys that are uniformly distributed."""
    total_bytes = sum(item.file.bytes for item in files)
    count = total_bytes // _get_range_bytes(files)
    ranges = split_range(range(BUCKET_COUNT), max(count, MIN_RANGE_COUNT))
    return [BucketRange(item.start, item.stop, total_bytes * len(item) // BUCKET_COUNT) for item in ranges]


class Exchange:
    def __init__(
        self, name: str, bucket_bits: int = BUCKET_BITS, buffer_bytes: int = 0, /, **column_types: pa.DataType
    ) -> None:
        """Rows have the uint64 column `key`, followed by `column_types`. `buffer_bytes` is each Sorter's."""
        self._name, self._bucket_bits, self.buffer_bytes = name, bucket_bits, buffer_bytes
        self.schema = pa.schema({"key": pa.uint64(), **column_types})

    def _get_buckets(self, table: pa.Table) -> NDArray[np.uint64]:
        return get_keys(table) >> np.uint64(KEY_BITS - self._bucket_bits)

    def make_table(self, *columns: object) -> pa.Table:
        return pa.table(list(columns), schema=self.schema)

    def create_writer(self, stack: ExitStack) -> Sorter:
        """Add rows to it, and pass it to `write_file` before `stack` closes."""
        return Sorter(stack, self.schema, self._bucket_bits, self.buffer_bytes)

    def write_file(self, writer: Sorter, cache: ArtifactCache, key: ArtifactKey) -> ExchangeFile:
        """The blocks depend on SHARDMILL_MEMORY, so two writers of one artifact must not share a file name."""
        index: list[tuple[int, int, int]] = []
        with cache.create_file(key, f"{self._name}-{secrets.token_hex(4)}.exchange") as file:
            file.is_hashed = False
            for table in writer.iterate_sorted():
                buckets = self._get_buckets(table)
                for offset, last_row in write_blocks(table, file):
                    if not index or buckets[last_row] > index[-1][0]:
                        index.append((int(buckets[last_row]), offset, file.tell()))
        return ExchangeFile(file.stored_file, np.array(index, _INDEX_ENTRY).tobytes())

    def read_files(
        self, files: Sequence[ExchangeFile], cache: ArtifactCache, buckets: range = range(BUCKET_COUNT)
    ) -> Iterator[tuple[int, pa.Table]]:
        """Yield the rows of `buckets`, each table with its file's index. Equal keys keep the order of writing."""

        def start_file(item: ExchangeFile) -> Iterator[pa.Table]:
            tables = read_file(item)
            return chain(list(islice(tables, 1)), tables)

        def read_file(item: ExchangeFile) -> Iterator[pa.Table]:
            read_range = partial(cache.store.read_range, item.file.path)
            with cache.detect_corruption(item.file):
                for table in read_blocks(read_range, item.locate_buckets(buckets), self.schema, READ_BYTES):
                    start, stop = self._get_buckets(table).searchsorted(bounds)
                    yield table[start:stop]

        bounds = np.array([buckets.start, buckets.stop], np.uint64)
        streams = map_requests(start_file, files) if cache.store.account else map(read_file, files)
        return ((index, table) for index, tables in enumerate(streams) for table in tables)

    def read_sorted(self, files: Sequence[ExchangeFile], cache: ArtifactCache, buckets: range) -> Iterator[pa.Table]:
        """Yield the rows of `buckets` by key. Several smaller sorts avoid spilling, where the requests stay large."""
        byte_count = sum(len(item.locate_buckets(buckets)) for item in files)
        min_bytes = len(files) * (MIN_SEGMENT_BYTES if cache.store.account else MIN_LOCAL_SEGMENT_BYTES)
        range_bytes = max(min(_get_range_bytes(files), self.buffer_bytes * 4 // 5), min_bytes)
        for subrange in split_range(buckets, -(-byte_count // range_bytes)):
            yield from self.sort_tables(table for _, table in self.read_files(files, cache, subrange))

    def sort_tables(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        with ExitStack() as stack:
            sorter = Sorter(stack, self.schema, buffer_bytes=self.buffer_bytes)
            for table in tables:
                sorter.add_table(table)
            yield from sorter.iterate_sorted()
