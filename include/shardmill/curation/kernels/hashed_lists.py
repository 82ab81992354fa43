"""Finds a blocklist's values, domains and phrases by their hashes."""

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.hashes import (
    BloomFilter,
    Hashes,
    HashSet,
    combine_hashes,
    find_hash,
    hash_span,
    may_contain,
)
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, Offsets
from shardmill.curation.kernels.words import Words

MAX_DOMAIN_BYTES = 253
_DOT = ord(".")


@compile_kernel
def match_values(hashes: Hashes, entries: HashSet) -> NDArray[np.bool_]:
    is_match = np.empty(len(hashes), np.bool_)
    for row in range(len(hashes)):
        is_match[row] = find_hash(entries, hashes[row]) >= 0
    return is_match


@compile_kernel
def match_domains(data: Bytes, offsets: Offsets, entries: HashSet) -> NDArray[np.bool_]:
    """Return whether each host is one of `entries`, or a subdomain of one."""
    is_match = np.zeros(len(offsets) - 1, np.bool_)
    for row in range(len(is_match)):
        start, end = offsets[row], offsets[row + 1]
        for index in range(max(start, end - MAX_DOMAIN_BYTES), end):
            if index == start or data[index - 1] == _DOT:
                is_match[row] |= find_hash(entries, hash_span(data, index, end)) >= 0
    return is_match


@compile_subroutine
def _extend_phrase_hash(state: np.uint64, words: Words, word: int) -> np.uint64:
    return combine_hashes(state, hash_span(words.data, words.word_offsets[word], words.word_offsets[word + 1]))


@compile_kernel
def hash_phrase_prefixes(words: Words) -> Hashes:
    """Return, for each word, the hash of its string up to and including it."""
    hashes = np.empty(len(words.word_offsets) - 1, np.uint64)
    for row in range(len(words.string_offsets) - 1):
        state = np.uint64(0)
        for word in range(words.string_offsets[row], words.string_offsets[row + 1]):
            state = _extend_phrase_hash(state, words, word)
            hashes[word] = state
    return hashes


@compile_kernel
def match_phrases(words: Words, prefixes: BloomFilter, entries: HashSet) -> NDArray[np.bool_]:
    """Return whether each string contains one of `entries`. `prefixes` has all their `hash_phrase_prefixes`."""
    is_match = np.zeros(len(words.string_offsets) - 1, np.bool_)
    for row in range(len(is_match)):
        end_word = words.string_offsets[row + 1]
        for first_word in range(words.string_offsets[row], end_word):
            state = np.uint64(0)
            for word in range(first_word, end_word):
                state = _extend_phrase_hash(state, words, word)
                if not may_contain(prefixes, state):
                    break
                is_match[row] |= find_hash(entries, state) >= 0
            if is_match[row]:
                break
    return is_match
