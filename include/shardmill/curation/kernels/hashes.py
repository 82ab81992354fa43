"""64-bit hashes of byte spans, and sets of them."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import ONE, load_uint64
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, get_string_buffers

type Hashes = NDArray[np.uint64]
type BloomFilter = NDArray[np.uint64]

#: 2**64 divided by the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_BITS = np.uint64(32)
#: This gives under 1% of false positives.
_BLOOM_BITS_PER_HASH = 16


@compile_subroutine
def combine_hashes(state: np.uint64, value: np.uint64) -> np.uint64:
    """With a single multiplication, the next value could cancel a difference in the high bits."""
    state = (state ^ value) * _MULTIPLIER
    state = (state ^ state >> _HALF_BITS) * _MULTIPLIER
    return state ^ state >> _HALF_BITS


@compile_subroutine
def hash_span(data: Bytes, start: int, end: int) -> np.uint64:
    state, tail = np.uint64(end - start) * _MULTIPLIER, np.uint64(0)
    if end - start >= 8:
        for index in range(start, end - 8, 8):
            state = combine_hashes(state, load_uint64(data, index))
        tail = load_uint64(data, end - 8)
    else:
        for index in range(start, end):
            tail = tail << np.uint64(8) | np.uint64(data[index])
    return combine_hashes(state, tail)


@compile_kernel
def _hash_spans(data: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Hashes:
    hashes = np.empty(len(starts), np.uint64)
    for index in range(len(starts)):
        hashes[index] = hash_span(data, starts[index], ends[index])
    return hashes


def hash_spans(data: Bytes, starts: NDArray[np.integer], ends: NDArray[np.integer]) -> Hashes:
    """`data` is read-only."""
    return _hash_spans(data, starts.astype(np.int64), ends.astype(np.int64))


def hash_strings(strings: pa.StringArray) -> Hashes:
    data, offsets = get_string_buffers(strings)
    return hash_spans(data, offsets[:-1], offsets[1:])


def sort_unique(hashes: Hashes) -> Hashes:
    """`np.unique` uses a hash table, which is several times slower and larger."""
    hashes = np.sort(hashes)
    return np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])


@compile_subroutine
def _locate_bloom_bits(bloom_filter: BloomFilter, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    """All bits of a hash are in one element, so a lookup costs one cache miss."""
    bits = np.uint64(0)
    for shift in range(0, 24, 6):
        bits |= ONE << (value >> np.uint64(shift) & np.uint64(63))
    return (value >> _HALF_BITS) * np.uint64(len(bloom_filter)) >> _HALF_BITS, bits


@compile_kernel
def make_bloom_filter(hashes: Hashes) -> BloomFilter:
    bloom_filter = np.zeros(1024 + len(hashes) * _BLOOM_BITS_PER_HASH // 64, np.uint64)
    for value in hashes:
        index, bits = _locate_bloom_bits(bloom_filter, value)
        bloom_filter[index] |= bits
    return bloom_filter


@compile_subroutine
def may_contain(bloom_filter: BloomFilter, value: np.uint64) -> bool:
    index, bits = _locate_bloom_bits(bloom_filter, value)
    return bloom_filter[index] & bits == bits


class HashSet(NamedTuple):
    #: In ascending order.
    hashes: Hashes
    bloom_filter: BloomFilter

    @classmethod
    def from_sorted(cls, hashes: Hashes) -> Self:
        return cls(hashes, make_bloom_filter(hashes))


@compile_subroutine
def find_hash(hash_set: HashSet, value: np.uint64) -> int:
    """Return the first index of `value` in `hash_set.hashes`, or -1."""
    if not may_contain(hash_set.bloom_filter, value):
        return -1
    low, high = 0, len(hash_set.hashes)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if hash_set.hashes[middle] < value else (low, middle)
    return low if low < len(hash_set.hashes) and hash_set.hashes[low] == value else -1
