"""Finds equal tokens, lines and n-grams by their 64-bit keys."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import PADDING, load_uint64, multiply_and_fold
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes

type Keys = NDArray[np.uint64]
type Indices = NDArray[np.int32]

#: 2**64 divided by the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
#: The fractional part of the square root of 3. Neither constant is valid UTF-8, so no text cancels one.
_SEED = np.uint64(0xBB67AE8584CAA73B)
#: Element `8 + n` keeps the first `n` bytes of an integer.
_BYTE_MASKS = np.array([(1 << 8 * min(max(count, 0), 8)) - 1 for count in range(-8, 17)], np.uint64)
_MAX_INITIAL_SLOTS = 1 << 18


@compile_subroutine
def combine_keys(first: np.uint64, second: np.uint64) -> np.uint64:
    return multiply_and_fold(first ^ _MULTIPLIER, second ^ _SEED)


@compile_subroutine
def hash_span(text: Bytes, start: int, end: int) -> np.uint64:
    key = np.uint64(end - start) * _MULTIPLIER
    while end - start > 16:
        key = combine_keys(load_uint64(text, start), load_uint64(text, start + 8) ^ key)
        start += 16
    first = load_uint64(text, start) & _BYTE_MASKS[np.uint64(end - start + 8)]
    return combine_keys(first, load_uint64(text, start + 8) & _BYTE_MASKS[np.uint64(end - start)] ^ key)


@compile_subroutine
def _get_first_slot(key: np.uint64, slot_count: int) -> int:
    return int(np.int64(key * _MULTIPLIER >> np.uint64(32))) & (slot_count - 1)


@compile_subroutine
def _find_slot(word_set: Keys, key: np.uint64) -> int:
    """Return the slot of `word_set` that holds `key`, or else an empty one, which holds 0."""
    slot = _get_first_slot(key, len(word_set))
    while min(word_set[np.uint64(slot)], word_set[np.uint64(slot)] ^ key):  # One branch, which is predictable.
        slot = (slot + 1) & (len(word_set) - 1)
    return slot


@compile_subroutine
def contains_span(word_set: Keys, text: Bytes, start: int, end: int) -> bool:
    return word_set[_find_slot(word_set, hash_span(text, start, end))] != 0


@compile_kernel
def _add_word(word_set: Keys, word: Bytes, length: int) -> None:
    key = hash_span(word, 0, length)
    word_set[_find_slot(word_set, key)] = key


def create_word_set(words: Iterable[str]) -> Keys:
    """Most slots stay empty, so that a lookup rarely needs a second one."""
    encoded_words = [word.encode() for word in words]
    word_set = np.zeros(1 << max(10, (8 * len(encoded_words)).bit_length()), np.uint64)
    for word in encoded_words:
        _add_word(word_set, np.frombuffer(word + bytes(PADDING), np.uint8), len(word))
    return word_set


@compile_subroutine
def _fill_groups(keys: Keys, key_count: int, groups: Indices, slots: Indices) -> bool:
    """Return False if `slots` becomes half full."""
    # An empty slot yields the key's own index, so that new and repeated keys take the same branches.
    for slot in range(len(slots)):
        slots[slot] = key_count
    free_slot_count = len(slots) // 2
    for index in range(key_count):
        key = keys[index]
        slot = _get_first_slot(key, len(slots))
        first = min(slots[np.uint64(slot)], index)
        while keys[np.uint64(first)] != key:
            slot = (slot + 1) & (len(slots) - 1)
            first = min(slots[np.uint64(slot)], index)
        slots[np.uint64(slot)] = first
        groups[index] = first * (first != index)
        groups[np.uint64(first)] -= 1
        free_slot_count -= first == index
        if not free_slot_count:
            return False
    return True


@compile_kernel
def group_keys(keys: Keys, key_count: int, groups: Indices) -> None:
    """Set `groups[i]` to the index of the first key equal to `keys[i]`, or to minus their count if that is `i`."""
    slot_count = 16
    while slot_count < min(4 * key_count, _MAX_INITIAL_SLOTS):
        slot_count *= 2
    while not _fill_groups(keys, key_count, groups, np.empty(slot_count, np.int32)):
        slot_count *= 4


@compile_subroutine
def measure_duplicates(groups: Indices, lengths: Indices, count: int) -> tuple[int, int]:
    """Return the number and the total length of the items that equal an earlier one."""
    duplicate_count = duplicate_length = 0
    for index in range(count):
        is_duplicate = groups[index] >= 0
        duplicate_count += is_duplicate
        duplicate_length += is_duplicate * lengths[index]
    return duplicate_count, duplicate_length
