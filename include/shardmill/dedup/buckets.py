"""Compares the sketches within each bucket: the documents that share a band.

Whether a document is kept depends on all of its buckets, so a bucket only reports matches. A document that matches
no leader before it is a leader, and probably kept. The others are followers. Both kinds are compared with later
documents, since a follower is kept if another bucket removes its leader.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.sorting import get_keys
from shardmill.curation.kernels.bitmasks import count_bits
from shardmill.curation.kernels.hashes import Hashes
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.dedup.exchanges import SIMILAR_EDGES, SKETCH_BITS, SKETCH_WORDS

#: Each applies to the leaders and to the followers. A full list keeps its first half, and the most recent documents.
MAX_LISTED, MAX_MATCHES = 512, 16
#: It bounds the output of one call.
MAX_ROWS = 1 << 15
_LEADERS, _FOLLOWERS = 0, 1
_IS_TRUNCATED, _TRUNCATED_COUNT = 2, 3


class _Bucket(NamedTuple):
    """The current bucket, which may continue in the next table."""

    key: Hashes
    #: The number of leaders and of followers so far, then _IS_TRUNCATED and _TRUNCATED_COUNT.
    counts: NDArray[np.int64]
    ranks: NDArray[np.int64]
    sketches: Hashes


@compile_subroutine
def _mark_truncated(bucket: _Bucket) -> None:
    bucket.counts[_TRUNCATED_COUNT] += 1 - bucket.counts[_IS_TRUNCATED]
    bucket.counts[_IS_TRUNCATED] = 1


@compile_subroutine
def _find_matches(bucket: _Bucket, kind: int, sketch: Hashes, max_distance: int, matches: NDArray[np.int64]) -> int:
    """Return the number of `matches`, or -1 after writing the rank of an identical sketch to `matches[0]`."""
    match_count = 0
    for index in range(min(bucket.counts[kind], MAX_LISTED)):
        distance = 0
        for word in range(SKETCH_WORDS):
            distance += count_bits(sketch[word] ^ bucket.sketches[kind, index, word])
        if distance == 0:
            matches[0] = bucket.ranks[kind, index]
            return -1
        if distance <= max_distance:
            if match_count == MAX_MATCHES:
                _mark_truncated(bucket)
                break
            matches[match_count] = bucket.ranks[kind, index]
            match_count += 1
    if bucket.counts[kind] > MAX_LISTED:
        _mark_truncated(bucket)
    return match_count


@compile_subroutine
def _add_document(bucket: _Bucket, kind: int, rank: int, sketch: Hashes) -> None:
    count = bucket.counts[kind]
    index = count if count < MAX_LISTED else MAX_LISTED // 2 + count % (MAX_LISTED // 2)
    bucket.ranks[kind, index], bucket.counts[kind] = rank, count + 1
    for word in range(SKETCH_WORDS):
        bucket.sketches[kind, index, word] = sketch[word]


@compile_kernel
def _compare_rows(
    keys: Hashes, ranks: NDArray[np.int64], sketches: Hashes, reference_count: int, max_distance: int, bucket: _Bucket
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.bool_]]:
    offsets, is_identical = np.zeros(len(keys) + 1, np.int32), np.zeros(len(keys), np.bool_)
    matches, size = np.empty(2 * MAX_MATCHES * len(keys), np.int64), 0
    for row in range(len(keys)):
        kind, sketch, start = _LEADERS, sketches[row], size
        if keys[row] != bucket.key[0]:
            bucket.key[0] = keys[row]
            bucket.counts[_LEADERS] = bucket.counts[_FOLLOWERS] = bucket.counts[_IS_TRUNCATED] = 0
        elif ranks[row] >= reference_count:
            for listed_kind in (_LEADERS, _FOLLOWERS):
                match_count = _find_matches(bucket, listed_kind, sketch, max_distance, matches[size:])
                if match_count < 0:
                    matches[start], size, is_identical[row] = matches[size], start + 1, True
                    break
                if match_count and listed_kind == _LEADERS:
                    kind = _FOLLOWERS
                size += match_count
        if not is_identical[row]:  # It is always removed, so a match with it would decide nothing.
            _add_document(bucket, kind, ranks[row], sketch)
        offsets[row + 1] = size
    return offsets, matches[:size], is_identical


class BucketComparator:
    def __init__(self, threshold: float, reference_count: int) -> None:
        self._max_distance, self._reference_count = int(SKETCH_BITS * (1 - threshold) / 2), reference_count
        ranks, sketches = np.empty((2, MAX_LISTED), np.int64), np.empty((2, MAX_LISTED, SKETCH_WORDS), np.uint64)
        self._bucket = _Bucket(np.zeros(1, np.uint64), np.zeros(4, np.int64), ranks, sketches)

    @property
    def truncated_count(self) -> int:
        return int(self._bucket.counts[_TRUNCATED_COUNT])

    def find_edges(self, table: pa.Table) -> pa.Table:
        """Return SIMILAR_EDGES rows for the next BANDS rows, at most MAX_ROWS, which are sorted by key and by rank."""
        keys, ranks, column = get_keys(table), table["rank"].to_numpy(), table["sketch"].combine_chunks()
        sketches = np.frombuffer(column.buffers()[1], np.uint64).reshape(-1, SKETCH_WORDS)[column.offset :]
        keys.flags.writeable = ranks.flags.writeable = sketches.flags.writeable = False
        offsets, matches, is_identical = _compare_rows(
            keys, ranks, sketches, self._reference_count, self._max_distance, self._bucket
        )
        edges = SIMILAR_EDGES.make_table(
            ranks.view(np.uint64), pa.ListArray.from_arrays(offsets, matches), is_identical
        )
        return edges.filter(np.diff(offsets) > 0)


@compile_kernel
def _apply_edges(
    ranks: Hashes,
    offsets: NDArray[np.int32],
    matches: NDArray[np.int64],
    is_identical: NDArray[np.bool_],
    first_rank: int,
    targets: NDArray[np.int64],
) -> None:
    for row in range(len(ranks)):
        index = np.int64(ranks[row]) - first_rank
        for match in matches[offsets[row] : offsets[row + 1]]:
            is_usable = is_identical[row] or match < first_rank or not targets[match - first_rank]
            if is_usable and (not targets[index] or match + 1 < targets[index]):
                targets[index] = match + 1


def apply_edges(table: pa.Table, first_rank: int, targets: NDArray[np.int64]) -> None:
    """Remove each document that matches a kept one. SIMILAR_EDGES rows come by rank, so all matches are decided.

    `targets[rank - first_rank]` is 0 for a kept document, and otherwise one more than the rank that it matches.
    """
    matches = table["matches"].combine_chunks()
    arrays = get_keys(table), matches.offsets.to_numpy(), matches.values.to_numpy(), table["is_identical"].to_numpy()
    for array in arrays:
        array.flags.writeable = False
    _apply_edges(*arrays, first_rank, targets)
