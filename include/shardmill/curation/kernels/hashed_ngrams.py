"""Finds indexed n-grams in documents, however a document divides their letters into words.

An n-gram's hash covers its letters without separators, so `well-known`, `well known` and `wellknown` are equal.
Its anchor is the hash of its first bytes. Only where a word starts an anchor are the possible ends tried.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import ONE, load_uint64
from shardmill.curation.kernels.hashes import (
    BloomFilter,
    Hashes,
    HashSet,
    combine_hashes,
    find_hash,
    hash_span,
    hash_spans,
    make_bloom_filter,
    may_contain,
    sort_unique,
)
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, Offsets
from shardmill.curation.kernels.words import Words, locate_ngrams

#: An n-gram uses the longest that it can. A long anchor rarely occurs by chance.
_ANCHOR_LENGTHS = np.array([1, 4, 8, 16, 32])


class NgramIndex(NamedTuple):
    #: An n-gram of several files is in it once for each.
    ngrams: HashSet
    file_indexes: NDArray[np.int32]
    file_count: int
    #: For the group of n-grams of each anchor length: their anchors, and their maximum length in bytes.
    anchors: tuple[BloomFilter, ...]
    max_lengths: NDArray[np.int64]
    #: Bit `length % 64` of element `anchor % len(length_masks)` is set for each n-gram.
    length_masks: NDArray[np.uint64]
    #: The range of a match's word count in a document.
    min_words: int
    max_words: int


@compile_subroutine
def _hash_anchor(data: Bytes, start: int, length: int) -> np.uint64:
    """Faster and weaker than `hash_span`. A collision costs only time."""
    if length < 8:
        return hash_span(data, start, start + length)
    value = load_uint64(data, start + length - 8) * np.uint64(3) + load_uint64(data, start)
    if length == 32:
        value += load_uint64(data, start + 8) * np.uint64(5) + load_uint64(data, start + 16) * np.uint64(7)
    return combine_hashes(np.uint64(0), value)


@compile_kernel
def _hash_anchors(data: Bytes, starts: Offsets, length: int) -> Hashes:
    hashes = np.empty(len(starts), np.uint64)
    for index in range(len(starts)):
        hashes[index] = _hash_anchor(data, starts[index], length)
    return hashes


class NgramIndexBuilder:
    def __init__(self, file_count: int, ngram_size: int, min_words: int) -> None:
        self._ngram_size, self._min_words = ngram_size, min_words
        self._hashes_by_file = [[np.empty(0, np.uint64)] for _ in range(file_count)]
        self._anchors_by_group = [[np.empty(0, np.uint64)] for _ in _ANCHOR_LENGTHS]
        self._lengths_by_group = [[np.empty(0, np.uint8)] for _ in _ANCHOR_LENGTHS]
        self._max_lengths = np.zeros(len(_ANCHOR_LENGTHS), np.int64)

    def add_words(self, file_index: int, words: Words) -> None:
        starts, ends = locate_ngrams(words, self._ngram_size, self._min_words)
        lengths = (ends - starts).astype(np.int64)
        groups = np.searchsorted(_ANCHOR_LENGTHS, lengths, "right") - 1
        np.maximum.at(self._max_lengths, groups, lengths)
        self._hashes_by_file[file_index].append(sort_unique(hash_spans(words.data, starts, ends)))
        for group, anchor_length in enumerate(_ANCHOR_LENGTHS):
            self._anchors_by_group[group].append(_hash_anchors(words.data, starts[groups == group], anchor_length))
            self._lengths_by_group[group].append((lengths[groups == group] % 64).astype(np.uint8))

    def build_index(self) -> NgramIndex:
        file_hashes: list[Hashes] = [sort_unique(np.concatenate(blocks)) for blocks in self._hashes_by_file]
        hashes = np.concatenate(file_hashes)
        file_indexes = np.repeat(np.arange(len(file_hashes), dtype=np.int32), list(map(len, file_hashes)))
        order, length_masks = np.argsort(hashes), np.zeros(len(hashes) // 4 + 1, np.uint64)
        for anchors, lengths in zip(chain(*self._anchors_by_group), chain(*self._lengths_by_group), strict=True):
            np.bitwise_or.at(length_masks, anchors % len(length_masks), ONE << lengths)
        return NgramIndex(
            HashSet.from_sorted(hashes[order]),
            file_indexes[order],
            len(file_hashes),
            tuple(make_bloom_filter(sort_unique(np.concatenate(anchors))) for anchors in self._anchors_by_group),
            self._max_lengths,
            length_masks,
            # Without a minimum, the item `1 2 3 4 5 6 7 8` would match the number 12345678.
            min_words=(self._min_words + 1) // 2,
            max_words=2 * self._ngram_size,
        )


class NgramMatches(NamedTuple):
    #: For each document, the lowest index of a file that it matches, or else the file count.
    first_files: NDArray[np.int64]
    #: For each file, the number of documents that match it, and the last of them.
    document_counts: NDArray[np.int64]
    last_rows: NDArray[np.int64]


@compile_subroutine
def _record_match(index: NgramIndex, value: np.uint64, row: int, matches: NgramMatches) -> None:
    position = find_hash(index.ngrams, value)
    while 0 <= position < len(index.file_indexes) and index.ngrams.hashes[position] == value:
        file_index = index.file_indexes[position]
        matches.first_files[row] = min(matches.first_files[row], file_index)
        matches.document_counts[file_index] += matches.last_rows[file_index] != row
        matches.last_rows[file_index] = row
        position += 1


@compile_subroutine
def _match_from_word(
    words: Words, index: NgramIndex, word: int, anchor: np.uint64, row: int, group: int, matches: NgramMatches
) -> None:
    length_mask = index.length_masks[anchor % np.uint64(len(index.length_masks))]
    start, last_word = words.word_offsets[word], min(word + index.max_words, words.string_offsets[row + 1])
    for next_word in range(word + index.min_words, last_word + 1):
        end = words.word_offsets[next_word]
        if end - start > index.max_lengths[group]:
            break
        if length_mask >> np.uint64((end - start) & 63) & ONE:
            _record_match(index, hash_span(words.data, start, end), row, matches)


@compile_subroutine
def _match_group(words: Words, index: NgramIndex, row: int, group: int, matches: NgramMatches) -> None:
    anchor_length, anchors = _ANCHOR_LENGTHS[group], index.anchors[group]
    first_word, end_word = words.string_offsets[row], words.string_offsets[row + 1]
    last_start = words.word_offsets[end_word] - anchor_length
    for word in range(first_word, end_word if index.max_lengths[group] else first_word):
        start = words.word_offsets[np.uint64(word)]
        if start > last_start:
            break
        anchor = _hash_anchor(words.data, start, anchor_length)
        if may_contain(anchors, anchor):
            _match_from_word(words, index, word, anchor, row, group, matches)


@compile_kernel
def _find_matches(words: Words, index: NgramIndex, matches: NgramMatches) -> None:
    for row in range(len(words.string_offsets) - 1):
        for group in range(len(_ANCHOR_LENGTHS)):
            _match_group(words, index, row, group, matches)


def match_ngrams(words: Words, index: NgramIndex) -> NgramMatches:
    row_count, file_count = len(words.string_offsets) - 1, index.file_count
    matches = NgramMatches(np.full(row_count, file_count), np.zeros(file_count, np.int64), np.full(file_count, -1))
    _find_matches(words, index, matches)
    return matches
