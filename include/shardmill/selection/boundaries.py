"""Divides a sequence of documents by their content, so that a change moves only the boundaries near it.

Each document has a pseudorandom rank. In the order of the ranks, a boundary is set before each document that is at
least MIN_FRACTION of the size from both ends and from every earlier boundary. The pieces then have between that
fraction and about twice it, and on average the size itself.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

#: About Rényi's parking constant: the fraction of a line that randomly placed intervals cover once no other fits.
MIN_FRACTION = 0.75
MAX_FRACTION = 2
#: Only the documents with the lowest ranks are kept in memory.
CANDIDATES_PER_PIECE = 64


def find_candidates(hashes: NDArray[np.uint64], lengths: NDArray[np.int64], size: int) -> NDArray[np.float64]:
    """Return rows of a rank and a byte offset. A document's chance of being one is in proportion to its length."""
    ranks = hashes / 2.0**64 / lengths
    rows = np.flatnonzero(ranks < CANDIDATES_PER_PIECE / size)
    return np.column_stack([ranks[rows], (np.cumsum(lengths) - lengths)[rows]])


def choose_boundaries(candidates: NDArray[np.float64], total_bytes: int, size: int) -> list[float]:
    """Return ascending byte offsets. Without candidates, as among copies of one text, pieces have equal sizes."""
    distance = MIN_FRACTION * size
    #: A cell is `distance` bytes long, so it has at most one.
    boundaries = {0: 0.0}
    for offset in candidates[np.argsort(candidates[:, 0], kind="stable"), 1].tolist():
        cell = int(offset / distance)
        previous, following = boundaries.get(cell - 1, -math.inf), boundaries.get(cell + 1, total_bytes)
        if cell not in boundaries and previous + distance <= offset <= following - distance:
            boundaries[cell] = offset
    offsets: list[float] = []
    for start, stop in pairwise([*sorted(boundaries.values()), total_bytes]):
        piece_count = round((stop - start) / size) if stop - start > MAX_FRACTION * size else 1
        offsets += (start + (stop - start) * index / piece_count for index in range(piece_count))
    return offsets[1:]
