"""Finds equal texts among hash rows that are sorted by key, and then by rank."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.sorting import Sorter, get_keys
from shardmill.dedup.exchanges import EXACT_EDGES, HASHES, make_hash_rows


def _find_first_rows(keys: NDArray[np.uint64], lows: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return the first row with each row's hash. Among billions of texts a few share a key, and need another pass."""
    first_rows, pending = np.empty(len(keys), np.int64), np.arange(len(keys))
    while len(pending):
        is_start = np.append(True, np.diff(keys[pending]) != 0)
        first_rows[pending] = np.maximum.accumulate(pending * is_start)
        pending = pending[lows[pending] != lows[first_rows[pending]]]
    return first_rows


def find_exact_edges(tables: Iterable[pa.Table], reference_count: int) -> Iterator[pa.Table]:
    """Yield EXACT_EDGES rows. A reference's document is never a duplicate."""
    carried = HASHES.schema.empty_table()
    for new_rows in tables:
        table = pa.concat_tables([carried, new_rows])
        keys, ranks = get_keys(table), table["rank"].to_numpy()
        first_rows = _find_first_rows(keys, table["low"].to_numpy())
        is_first = first_rows == np.arange(len(table))
        rows = np.flatnonzero(~is_first & (ranks >= reference_count))
        yield EXACT_EDGES.make_table(ranks[rows].view(np.uint64), ranks[first_rows[rows]])
        carried = table.filter(is_first & (keys == keys[-1]))


class DuplicateCounter:
    """For a corpus without `dedup`, whose DAG has no tasks for the exchange."""

    def __init__(self, stack: ExitStack) -> None:
        self._sorter = Sorter(stack, HASHES.schema)

    def add_hashes(self, text_hashes: NDArray[np.uint64]) -> None:
        self._sorter.add_table(make_hash_rows(np.zeros(len(text_hashes), np.int64), text_hashes))

    def count_duplicates(self) -> int:
        return sum(map(len, find_exact_edges(self._sorter.iterate_sorted(), 0)))
