"""Applies C4's line rules."""

from typing import NamedTuple

import numpy as np

from shardmill.curation.kernels.bitmasks import ONE, count_bits, find_lowest_bit, make_low_mask, match_block
from shardmill.curation.kernels.character_classes import DIGIT, SPACE, Flags
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.text_scan import (
    PERIOD,
    count_characters,
    ends_with_three_periods,
    find_byte,
    find_flag,
    match_flags,
    starts_with,
)
from shardmill.curation.kernels.utf8 import Bytes

#: The outcomes of a line. The rules are in the order in which they apply.
OUTCOME_NAMES = (
    "max_word_length",
    "terminal_punctuation",
    "min_words_per_line",
    "lorem_ipsum",
    "javascript",
    "curly_bracket",
    "policy",
    "kept",
)
_LONG_WORD, _UNPUNCTUATED, _FEW_WORDS, LOREM_IPSUM, _JAVASCRIPT, CURLY_BRACKET, _POLICY, KEPT = range(8)

_OPEN_BRACKET, _CLOSE_BRACKET, _OPEN_BRACE, _QUESTION_MARK, _EXCLAMATION_MARK, _QUOTE, _APOSTROPHE = b"[]{?!\"'"
_POLICY_PHRASES = (
    b"cookie policy",
    b"privacy policy",
    b"terms of use",
    b"use cookies",
    b"use of cookies",
    b"uses cookies",
)


class LineRules(NamedTuple):
    remove_citations: bool
    max_word_length: int
    terminal_punctuation: bool
    min_words_per_line: int
    lorem_ipsum: bool
    javascript: bool
    curly_bracket: bool
    policy: bool


@compile_subroutine
def _has_long_word(text: Bytes, flags: Flags, start: int, end: int, max_length: int) -> bool:
    while end - start > max_length:
        word_end = find_flag(flags, start, end, SPACE)
        if word_end - start > max_length and count_characters(text, start, word_end) > max_length:
            return True
        start = word_end + 1
    return False


@compile_subroutine
def _has_words(flags: Flags, start: int, end: int, min_count: int) -> bool:
    count = 0
    while start < end and count < min_count:
        word_ends = ~match_flags(flags, start, SPACE) & match_flags(flags, start + 1, SPACE)
        count += count_bits(word_ends & make_low_mask(end - start))
        start += 64
    return count >= min_count


@compile_subroutine
def _has_terminal_punctuation(text: Bytes, start: int, end: int) -> bool:
    byte = text[end - 1] if start < end else 0
    if byte == PERIOD:
        return not ends_with_three_periods(text, start, end)
    return byte in (_QUESTION_MARK, _EXCLAMATION_MARK, _QUOTE, _APOSTROPHE)


@compile_subroutine
def _contains_phrase(text: Bytes, start: int, end: int, phrase: bytes) -> bool:
    """`phrase` is lowercase ASCII, and matches in any case."""
    while end - start >= len(phrase):
        candidates = ~np.uint64(0)
        for offset in (0, 2, len(phrase) - 1):
            candidates &= match_block(text, start + offset, 0xDF, phrase[offset] & 0xDF)
        while candidates:
            if starts_with(text, start + find_lowest_bit(candidates), end, phrase, True):
                return True
            candidates &= candidates - ONE
        start += 64
    return False


@compile_subroutine
def _find_citation_end(text: Bytes, flags: Flags, start: int, end: int) -> int:
    """Return `start`, the position of a `[`, if no citation starts there."""
    for label in (b"[edit]", b"[citation needed]"):
        if starts_with(text, start, end, label, False):
            return start + len(label)
    index = start + 1
    while index < end and flags[index] & DIGIT:
        index += 1
    return index + 1 if index < end and text[index] == _CLOSE_BRACKET else start


@compile_subroutine
def copy_bytes(source: Bytes, start: int, end: int, output: Bytes, output_index: int) -> int:
    """Return the next output index."""
    for offset in range(end - start):
        output[np.uint64(output_index + offset)] = source[np.uint64(start + offset)]
    return output_index + end - start


@compile_subroutine
def _copy_line(text: Bytes, flags: Flags, start: int, end: int, output: Bytes, index: int, rules: LineRules) -> int:
    while start < end:
        bracket = find_byte(text, start, end, _OPEN_BRACKET) if rules.remove_citations else end
        citation_end = _find_citation_end(text, flags, bracket, end) if bracket < end else end
        copy_end = bracket if citation_end > bracket else min(bracket + 1, end)
        index = copy_bytes(text, start, copy_end, output, index)
        start = max(copy_end, citation_end)
    return index


@compile_subroutine
def _check_phrases(line: Bytes, start: int, end: int, rules: LineRules) -> int:
    if rules.lorem_ipsum and _contains_phrase(line, start, end, b"lorem ipsum"):
        return LOREM_IPSUM
    if rules.javascript and _contains_phrase(line, start, end, b"javascript"):
        return _JAVASCRIPT
    if rules.curly_bracket and find_byte(line, start, end, _OPEN_BRACE) < end:
        return CURLY_BRACKET
    if rules.policy:
        for phrase in _POLICY_PHRASES:
            if _contains_phrase(line, start, end, phrase):
                return _POLICY
    return KEPT


@compile_subroutine
def edit_line(
    text: Bytes, flags: Flags, start: int, end: int, output: Bytes, output_start: int, rules: LineRules
) -> tuple[int, int]:
    """Copy the stripped line `text[start:end]` without its citations. Return its outcome, and its end in `output`."""
    if _has_long_word(text, flags, start, end, rules.max_word_length):
        return _LONG_WORD, output_start
    output_end = _copy_line(text, flags, start, end, output, output_start, rules)
    if rules.terminal_punctuation and not _has_terminal_punctuation(output, output_start, output_end):
        return _UNPUNCTUATED, output_end
    if not _has_words(flags, start, end, rules.min_words_per_line):
        return _FEW_WORDS, output_end
    return _check_phrases(output, output_start, output_end, rules), output_end
