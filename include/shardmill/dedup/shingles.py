"""Hashes a text's word 5-grams, the elements of the sets whose Jaccard index is the similarity."""

from functools import cache
from typing import NamedTuple

import numpy as np
import xxhash

from shardmill.curation.kernels.hashes import Hashes
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.unicode import (
    FOLDED_CODE_POINT_COUNT,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
    get_character_classes,
    get_folded_characters,
)
from shardmill.curation.kernels.utf8 import Bytes, Offsets, decode_code_point

SHINGLE_WORDS = 5
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)
_ZERO = np.uint64(0)


class WordTables(NamedTuple):
    """A word's hash is a polynomial over the bytes of its folded letters. It is 0 between words."""

    classes: Bytes
    folded: Bytes
    fold_offsets: Offsets
    byte_hashes: Hashes
    #: An ASCII character maps a hash to `hash * factor + term`: a space resets it, and punctuation keeps it.
    ascii_factors: Hashes
    ascii_terms: Hashes


@cache
def get_word_tables() -> WordTables:
    classes, (folded, fold_offsets) = get_character_classes(), get_folded_characters()
    byte_hashes = np.array([xxhash.xxh3_64_intdigest(bytes([byte])) for byte in range(256)], np.uint64)
    is_letter = classes[:0x80] == LETTER
    factors = np.where(is_letter, _MULTIPLIER, classes[:0x80] != SPACE)
    terms = byte_hashes[folded[fold_offsets[:0x80]]] * is_letter
    return WordTables(classes, folded, fold_offsets, byte_hashes, factors, terms)


@compile_subroutine
def _append_letter(state: np.uint64, data: Bytes, index: int, tables: WordTables) -> np.uint64:
    code_point, length = decode_code_point(data, index)
    if code_point == 0x307 and data[index - 1] | 0x20 == 0x69:  # The dot of a decomposed or lower-cased U+0130
        return state
    if code_point < FOLDED_CODE_POINT_COUNT:
        data, index = tables.folded, tables.fold_offsets[code_point]
        length = tables.fold_offsets[code_point + 1] - index
    for position in range(index, index + length):
        state = state * _MULTIPLIER + tables.byte_hashes[data[np.uint64(position)]]
    return state


@compile_subroutine
def _hash_words(data: Bytes, index: int, end: int, tables: WordTables, hashes: Hashes) -> int:
    """Return the word count. The hash is stored before each character, so that no branch depends on spaces."""
    state, count, factors, terms = _ZERO, 0, tables.ascii_factors, tables.ascii_terms
    while index < end:
        while index < end and data[np.uint64(index)] < 0x80:
            byte = data[np.uint64(index)]
            hashes[np.uint64(count)] = state
            count += (factors[byte] == _ZERO) & (state != _ZERO)
            state = state * factors[byte] + terms[byte]
            index += 1
        is_unspaced = False
        while index < end and data[np.uint64(index)] >= 0x80:
            code_point, length = decode_code_point(data, index)
            character_class = tables.classes[code_point]
            if character_class in (UNSPACED, SPACE) or (is_unspaced and character_class == LETTER):
                hashes[np.uint64(count)] = state
                count += state != _ZERO
                state, is_unspaced = _ZERO, character_class == UNSPACED
            if character_class in (LETTER, UNSPACED) or (character_class == MARK and state != _ZERO):
                state = _append_letter(state, data, index, tables)
            index += length
        if is_unspaced:
            hashes[np.uint64(count)] = state
            state, count = _ZERO, count + 1
    hashes[np.uint64(count)] = state
    return count + (state != _ZERO)


@compile_subroutine
def _rotate_left(value: np.uint64, bit_count: int) -> np.uint64:
    return value << np.uint64(bit_count) | value >> np.uint64(64 - bit_count)


@compile_subroutine
def hash_shingles(data: Bytes, start: int, end: int, tables: WordTables, hashes: Hashes) -> int:
    """Write those of `data[start:end]` to `hashes`, which has `end - start + 1` elements. Return their count."""
    shingle_count = max(_hash_words(data, start, end, tables, hashes) - SHINGLE_WORDS + 1, 0)
    for index in range(shingle_count):
        value = hashes[index]
        for offset in range(1, SHINGLE_WORDS):
            value = _rotate_left(value, 13) + hashes[index + offset]
        hashes[index] = value
    return shingle_count
