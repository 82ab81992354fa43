"""A stable sort of Arrow tables by their uint64 column `key`, in bounded memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import batched
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.blocks import BLOCK_BYTES, read_blocks, write_blocks
from shardmill.config.environment import get_working_memory
from shardmill.storage.scratch import create_scratch_directory

KEY_BITS = 64
#: The size of the sorted tables. Larger ones fit the CPU's caches less well.
OUTPUT_BYTES = 8 << 20
#: A run takes about 2 MB while it is merged. More runs than this are merged in several passes.
MAX_MERGED_RUNS = 64
#: An Arrow string column holds at most 2 GiB.
MAX_BUFFER_BYTES = 512 << 20


def get_buffer_bytes(sorter_count: int = 8) -> int:
    """For `sorter_count` concurrent sorters, by default two on each of four threads. Each copies its buffer twice."""
    return min(get_working_memory() // (5 * sorter_count), MAX_BUFFER_BYTES)


def get_keys(table: pa.Table) -> NDArray[np.uint64]:
    return table["key"].to_numpy()


def _compute_order(keys: NDArray[np.unsignedinteger]) -> NDArray[np.int64]:
    """numpy's stable sort is fast only for 16 bits. Its unstable one uses SIMD instructions, and ties take a pass."""
    if keys.dtype == np.uint16:
        return np.argsort(keys, kind="stable")
    order = np.argsort(keys)
    keys = keys[order]
    if not (is_new := keys[1:] != keys[:-1]).all():
        order[1:] |= np.cumsum(is_new) << 32
        order.sort()
        order &= 0xFFFFFFFF
    return order


class _Run:
    """Sorted rows that are being merged."""

    def __init__(self, tables: Iterator[pa.Table], sorter: Sorter) -> None:
        self._tables, self._sorter, self._table = tables, sorter, next(tables)
        self.keys, self.is_exhausted = sorter.get_sort_keys(self._table), False
        self._refill_size = len(self.keys) // 2

    def pop_rows(self, row_count: int) -> pa.Table:
        rows, self._table, self.keys = self._table[:row_count], self._table[row_count:], self.keys[row_count:]
        # If it were refilled only when empty, each step of the merge would advance only one run.
        if len(self.keys) <= self._refill_size and not self.is_exhausted:
            if (table := next(self._tables, None)) is None:
                self.is_exhausted = True
            else:
                self._table, self._refill_size = pa.concat_tables([self._table, table]), len(table) // 2
                self.keys = np.concatenate([self.keys, self._sorter.get_sort_keys(table)])
        return rows


class Sorter:
    def __init__(self, stack: ExitStack, schema: pa.Schema, bit_count: int = KEY_BITS, buffer_bytes: int = 0) -> None:
        """It sorts by the top `bit_count` bits. Runs spill to a scratch file, which is removed when `stack` closes."""
        self._stack, self._schema, self._bit_count = stack, schema, bit_count
        self._max_bytes = buffer_bytes or get_buffer_bytes()
        self._tables: list[pa.Table] = []
        self._buffered_bytes, self._extents = 0, list[range]()
        self._file: BinaryIO | None = None

    def get_sort_keys(self, table: pa.Table) -> NDArray[np.unsignedinteger]:
        keys = get_keys(table) >> np.uint64(KEY_BITS - self._bit_count)
        return keys.astype(np.uint16) if self._bit_count <= 16 else keys

    @property
    def is_full(self) -> bool:
        """Whether the next table makes it spill."""
        return self._buffered_bytes >= self._max_bytes

    def add_table(self, table: pa.Table) -> None:
        if self.is_full:
            self._spill_run(self._sort_buffer())
        if len(table):
            self._tables.append(table)
            self._buffered_bytes += table.nbytes

    def iterate_sorted(self) -> Iterator[pa.Table]:
        """Yield tables that are not empty. Rows with equal keys may span several."""
        if not self._file:
            yield from self._sort_buffer()
            return
        self._spill_run(self._sort_buffer())
        while len(self._extents) > MAX_MERGED_RUNS:
            file, extents, self._file, self._extents = self._file, self._extents, None, []
            for group in batched(extents, MAX_MERGED_RUNS, strict=False):
                self._spill_run(self._merge_runs(file, group))
            file.truncate(0)
            assert self._file
        yield from self._merge_runs(self._file, self._extents)

    def _merge_runs(self, file: BinaryIO, extents: Sequence[range]) -> Iterator[pa.Table]:
        def read_range(offset: int, length: int) -> bytes:
            return os.pread(file.fileno(), length, offset)

        read_bytes = max(OUTPUT_BYTES // len(extents), 2 * BLOCK_BYTES)
        runs = [_Run(read_blocks(read_range, extent, self._schema, read_bytes), self) for extent in extents]
        while runs := [run for run in runs if len(run.keys)]:
            # No row that is still unread sorts before this key of this run.
            bounds = ((run.keys[-1], index) for index, run in enumerate(runs) if not run.is_exhausted)
            key, last_index = min(bounds, default=(max(run.keys[-1] for run in runs), len(runs)))
            for index, run in enumerate(runs):
                if row_count := int(run.keys.searchsorted(key, "left" if index > last_index else "right")):
                    self._tables.append(run.pop_rows(row_count))
            yield from self._sort_buffer()

    def _sort_buffer(self) -> Iterator[pa.Table]:
        if self._tables:
            table, self._tables, self._buffered_bytes = pa.concat_tables(self._tables).combine_chunks(), [], 0
            order = _compute_order(self.get_sort_keys(table))
            yield from map(table.take, np.array_split(order, min(table.nbytes // OUTPUT_BYTES + 1, len(table))))

    def _spill_run(self, tables: Iterator[pa.Table]) -> None:
        if self._file is None:
            directory = self._stack.enter_context(create_scratch_directory())
            self._file = self._stack.enter_context((directory / "runs").open("w+b"))
        start = self._file.tell()
        for table in tables:
            list(write_blocks(table, self._file))
        self._file.flush()
        if extent := range(start, self._file.tell()):
            self._extents.append(extent)
