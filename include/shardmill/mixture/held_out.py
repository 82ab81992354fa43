"""The hashes of all held-out texts, sorted in a scratch file."""

from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.exchange import Exchange
from shardmill.artifacts.sorting import get_keys
from shardmill.storage.scratch import create_scratch_directory

_HASHES = Exchange("hashes")


class HeldOutHashes:
    def __init__(self, stack: ExitStack, hash_arrays: Iterable[NDArray[np.uint64]]) -> None:
        path = stack.enter_context(create_scratch_directory()) / "hashes"
        with path.open("wb") as file:
            for table in _HASHES.sort_tables(_HASHES.make_table(pa.array(hashes)) for hashes in hash_arrays):
                file.write(get_keys(table).data)
        self._hashes = np.memmap(path, np.uint64, "r") if path.stat().st_size else None

    def match_hashes(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        is_held_out = np.zeros(len(hashes), bool)
        if self._hashes is not None:
            order = np.argsort(hashes)  # Ascending lookups read the file sequentially.
            indexes = np.minimum(self._hashes.searchsorted(hashes[order]), len(self._hashes) - 1)
            is_held_out[order] = self._hashes[indexes] == hashes[order]
        return is_held_out
