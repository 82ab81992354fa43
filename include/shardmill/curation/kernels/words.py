"""Splits text into words that are equal regardless of case and Unicode normalization form."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.unicode import (
    APOSTROPHE,
    FOLDED_CODE_POINT_COUNT,
    INVISIBLE,
    LETTER,
    MARK,
    MAX_FOLD_EXPANSION,
    SPACE,
    SYMBOL,
    UNSPACED,
    get_character_classes,
    get_folded_characters,
)
from shardmill.curation.kernels.utf8 import Bytes, Offsets, decode_code_point, get_string_buffers

# The splitter's states. Each is the bit position of its action in a transition, so that a step needs no branch.
_BETWEEN_WORDS, _IN_WORD, _AFTER_CHARACTER, _AFTER_SPACE = _STATES = (0, 8, 16, 24)
# An action is the next state and these flags.
_EMIT, _START, _STATE_MASK = 1, 2, 24


class Words(NamedTuple):
    """Word `i` is `data[word_offsets[i] : word_offsets[i + 1]]`, so consecutive words are one span of `data`."""

    data: Bytes
    word_offsets: Offsets
    #: String `i` has the words from `string_offsets[i]` to `string_offsets[i + 1]`.
    string_offsets: Offsets


def _choose_action(character_class: int, state: int, keep_separators: bool) -> int:
    if character_class == LETTER:
        return _IN_WORD | _EMIT | (0 if state == _IN_WORD else _START)
    if character_class == UNSPACED or (keep_separators and character_class in (SYMBOL, APOSTROPHE)):
        return _AFTER_CHARACTER | _EMIT | _START
    if character_class == MARK and state in (_IN_WORD, _AFTER_CHARACTER):
        return state | _EMIT
    if character_class in (MARK, INVISIBLE, APOSTROPHE):
        return state
    if keep_separators and character_class == SPACE:
        return state if state == _AFTER_SPACE else _AFTER_SPACE | _EMIT | _START
    return _BETWEEN_WORDS


@cache
def _make_transitions(keep_separators: bool) -> NDArray[np.int64]:
    """Return the actions of each character class in all states."""
    classes = range(get_character_classes().max() + 1)
    return np.array(
        [sum(_choose_action(item, state, keep_separators) << state for state in _STATES) for item in classes]
    )


@compile_kernel
def _split_words(
    data: Bytes, offsets: Offsets, transitions: NDArray[np.int64], classes: Bytes, folded: Bytes, fold_offsets: Offsets
) -> tuple[Bytes, Offsets, Offsets]:
    output = np.empty(MAX_FOLD_EXPANSION * (offsets[-1] - offsets[0]) + 1, np.uint8)
    word_offsets = np.empty(offsets[-1] - offsets[0] + 1, np.int32)
    string_offsets = np.zeros(len(offsets), np.int32)
    ascii_transitions, ascii_folded = np.empty(0x80, np.int64), np.empty(0x80, np.uint8)
    for byte in range(0x80):
        ascii_transitions[byte], ascii_folded[byte] = transitions[classes[byte]], folded[fold_offsets[byte]]
    size = word_count = 0
    for row in range(len(offsets) - 1):
        index, end, state = int(np.int64(offsets[row])), offsets[row + 1], _BETWEEN_WORDS
        while index < end:
            # numba checks a signed index for wraparound.
            byte = data[np.uint64(index)]
            word_offsets[np.uint64(word_count)] = size
            if byte < 0x80:
                action = ascii_transitions[byte] >> state
                output[np.uint64(size)] = ascii_folded[byte]
                size += action & _EMIT
                index += 1
            else:
                code_point, length = decode_code_point(data, index)
                action = transitions[classes[code_point]] >> state
                if action & _EMIT:
                    size = _append_folded(data, index, length, code_point, folded, fold_offsets, output, size)
                index += length
            word_count += (action & _START) >> 1
            state = action & _STATE_MASK
        string_offsets[row + 1] = word_count
    word_offsets[word_count] = size
    return output[:size], word_offsets[: word_count + 1], string_offsets


@compile_subroutine
def _append_folded(
    data: Bytes, index: int, length: int, code_point: int, folded: Bytes, offsets: Offsets, output: Bytes, size: int
) -> int:
    """Append the character at `index` to `output[:size]`, and return the new size."""
    if code_point == 0x307 and output[size - 1] == 0x69:  # The dot of a decomposed or lower-cased U+0130
        return size
    if code_point < FOLDED_CODE_POINT_COUNT:
        folded_length = offsets[code_point + 1] - offsets[code_point]
        if 0 < folded_length <= MAX_FOLD_EXPANSION * length:
            data, index, length = folded, offsets[code_point], folded_length
    for position in range(length):
        output[np.uint64(size + position)] = data[np.uint64(index + position)]
    return size + length


def split_words(strings: pa.StringArray | pa.ChunkedArray, keep_separators: bool = False) -> Words:
    """A word is a run of letters and digits, or one letter of a script without spaces, with its combining marks.

    Apostrophes and invisible characters are skipped, so `don't` is `dont`. Anything else separates words.
    With `keep_separators`, each symbol or apostrophe is a word too, and each run of white space is the word ` `.
    """
    data, offsets = get_string_buffers(strings)
    transitions = _make_transitions(keep_separators)
    words = Words(*_split_words(data, offsets, transitions, get_character_classes(), *get_folded_characters()))
    words.data.flags.writeable = False
    return words


def count_words(words: Words) -> NDArray[np.int32]:
    return np.diff(words.string_offsets)


def locate_ngrams(words: Words, ngram_size: int, min_words: int) -> tuple[Offsets, Offsets]:
    """Return the start and end in `words.data` of each n-gram, for `hash_spans`.

    A shorter string is one n-gram if it has `min_words`.
    """
    word_counts = count_words(words)
    sizes = np.minimum(word_counts, ngram_size)
    ngram_counts = np.where(sizes >= min_words, word_counts - sizes + 1, 0)
    shifts = words.string_offsets[:-1] - (np.cumsum(ngram_counts) - ngram_counts)
    first_words = np.arange(ngram_counts.sum()) + np.repeat(shifts, ngram_counts)
    return words.word_offsets[first_words], words.word_offsets[first_words + np.repeat(sizes, ngram_counts)]
