"""MinHash signatures, after the fast similarity sketch of Dahlgaard, Knudsen and Thorup (2017).

In each of two rounds, every shingle goes to one random bin. A bin keeps its lowest value of the earliest round.
A bin that stays empty takes the minimum of a hash function of its own over all shingles. Two documents then agree
in a bin with a probability equal to their similarity, and a long document takes one step per shingle.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.curation.kernels.hashes import Hashes, combine_hashes
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, Offsets, get_string_buffers
from shardmill.dedup.exchanges import SKETCH_BITS, SKETCH_WORDS
from shardmill.dedup.shingles import WordTables, get_word_tables, hash_shingles

_ROUND_COUNT = 2
#: A loop of a multiple of this length has no scalar remainder after its SIMD instructions.
_VECTOR_LENGTH = 32
_MULTIPLIER, _EMPTY = np.uint64(0xAF251AF3B0F025B5), ~np.uint64(0)


class Signatures(NamedTuple):
    """Of the texts that have at least one shingle."""

    rows: NDArray[np.int64]
    #: SKETCH_WORDS columns.
    sketches: Hashes
    #: A column for each band: the hash of its bins.
    band_keys: Hashes


@compile_subroutine
def _scatter_shingles(shingles: Hashes, count: int, bins: Hashes) -> None:
    """The top 9 bits of a shingle's hash choose the bin. The value is the round, followed by the next 40 bits."""
    bins[:] = _EMPTY
    empty_count = SKETCH_BITS
    for round_index in range(_ROUND_COUNT):
        round_bits = np.uint64(round_index) << np.uint64(40)
        for index in range(count if empty_count else 0):
            value = shingles[index] = (shingles[index] ^ shingles[index] >> np.uint64(32)) * _MULTIPLIER
            previous = bins[value >> np.uint64(55)]
            bins[value >> np.uint64(55)] = min(previous, round_bits | value << np.uint64(9) >> np.uint64(24))
            empty_count -= previous == _EMPTY


@compile_subroutine
def _fill_empty_bins(halves: NDArray[np.uint32], count: int, bins: Hashes, buffers: NDArray[np.uint32]) -> None:
    """Both `halves` of each shingle are used. With 32 bits, unrelated five-word texts would collide in all bins."""
    bin_factors, factors, minimums, indexes, empty_count = buffers[0], buffers[1], buffers[2], buffers[3], 0
    for index in range(SKETCH_BITS):
        factors[np.uint64(empty_count)], indexes[np.uint64(empty_count)] = bin_factors[index], index
        empty_count += bins[index] == _EMPTY
    minimums[:] = 0xFFFFFFFF
    padded_count = (empty_count + _VECTOR_LENGTH - 1) & -_VECTOR_LENGTH
    for first in range(0, 2 * count if empty_count else 0, 4):
        second = min(first + 2, 2 * count - 2)
        low, high, next_low, next_high = halves[first], halves[first + 1], halves[second], halves[second + 1]
        for index in range(padded_count):
            lowest = min(np.uint32(factors[index] * high + low), np.uint32(factors[index] * next_high + next_low))
            minimums[index] = min(minimums[index], lowest)
    for index in range(empty_count):
        bins[indexes[index]] = np.uint64(_ROUND_COUNT << 40) | minimums[index]


@compile_kernel
def _compute_signatures(
    data: Bytes, offsets: Offsets, tables: WordTables, band_count: int, band_size: int
) -> tuple[NDArray[np.int64], Hashes, Hashes]:
    row_count, signed_count = len(offsets) - 1, 0
    rows = np.empty(row_count, np.int64)
    sketches, band_keys = np.empty((row_count, SKETCH_WORDS), np.uint64), np.empty((row_count, band_count), np.uint64)
    shingles = np.empty(offsets[-1] - offsets[0] + 1, np.uint64)
    bins, buffers = np.empty(SKETCH_BITS, np.uint64), np.zeros((4, SKETCH_BITS), np.uint32)
    for index in range(SKETCH_BITS):
        buffers[0, index] = combine_hashes(_MULTIPLIER, np.uint64(index)) | np.uint64(1)
    for row in range(row_count):
        shingle_count = hash_shingles(data, int(np.int64(offsets[row])), offsets[row + 1], tables, shingles)
        if not shingle_count:
            continue
        _scatter_shingles(shingles, shingle_count, bins)
        _fill_empty_bins(shingles.view(np.uint32), shingle_count, bins, buffers)
        for word in range(SKETCH_WORDS):
            bits = np.uint64(0)
            for index in range(64):
                bits = bits << np.uint64(1) | bins[np.uint64(64 * word + index)] * _MULTIPLIER >> np.uint64(63)
            sketches[signed_count, word] = bits
        for band in range(band_count):
            key = np.uint64(band) << np.uint64(56)
            for index in range(band * band_size, (band + 1) * band_size):
                key = combine_hashes(key, bins[np.uint64(index)])
            band_keys[signed_count, band] = key
        rows[signed_count] = row
        signed_count += 1
    return rows[:signed_count], sketches[:signed_count], band_keys[:signed_count]


def compute_signatures(texts: pa.StringArray | pa.ChunkedArray, band_count: int, band_size: int) -> Signatures:
    assert band_count * band_size <= SKETCH_BITS
    return Signatures(*_compute_signatures(*get_string_buffers(texts), get_word_tables(), band_count, band_size))
