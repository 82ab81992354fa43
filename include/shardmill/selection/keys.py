"""Pseudorandom 64-bit keys of documents. Sorting by them gives a uniform permutation."""

import numpy as np
from numpy.typing import NDArray

from shardmill.common.hashing import compute_digest

KEY_COUNT = 1 << 64


def make_seed(*values: object) -> int:
    return int(compute_digest(*values)[:16], 16)


def compute_random_keys(
    seed: int, indexes: NDArray[np.integer], salts: NDArray[np.uint64] | None = None
) -> NDArray[np.uint64]:
    """Return the outputs of SplitMix64 at `indexes`. Without `salts`, distinct indexes have distinct keys."""
    keys = indexes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    if salts is not None:
        keys ^= salts
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(multiplier)
    return keys ^ (keys >> np.uint64(31))
