"""Splits text into tokens at spaces, and then at punctuation.

The quality filters' thresholds were tuned on spaCy's English tokens, so the result approximates those.
A `block` is the position of 64 bytes that are examined at once, and a `word` is a run of bytes with no space.
"""

import numpy as np

from shardmill.curation.kernels.bitmasks import (
    ONE,
    Bitmap,
    append_positions,
    count_bits,
    find_lowest_bit,
    find_next_bit,
    find_previous_bit,
    get_following_bits,
    make_low_mask,
    match_block,
    reverse_bits,
)
from shardmill.curation.kernels.character_classes import (
    CASED,
    DIGIT,
    INFIX,
    PREFIX,
    QUOTE,
    SPACE,
    SUFFIX,
    UNIT,
    UPPER,
    Flags,
)
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.span_tables import Indices
from shardmill.curation.kernels.text_scan import HYPHEN, PERIOD, match_flags
from shardmill.curation.kernels.token_affixes import split_word
from shardmill.curation.kernels.token_lexicon import Lexicon, join_entries, split_fused_words
from shardmill.curation.kernels.utf8 import Bytes

_LAST_BIT = np.uint64(63)


@compile_subroutine
def _select_runs(bits: np.uint64, allowed_starts: np.uint64) -> np.uint64:
    """Return the runs of ones in `bits` that begin at one of `allowed_starts`. The addition's carry clears them."""
    return bits & ~(bits + (bits & allowed_starts))


@compile_subroutine
def _mark_words_and_affixes(text: Bytes, flags: Flags, length: int, boundaries: Bitmap) -> None:
    """Mark the words, and the prefixes and suffixes that are tokens in any context."""
    block_count = length // 64 + 2
    previous_space, previous_prefix = ONE, np.uint64(0)
    for block in range(0, 64 * block_count, 64):
        spaces = match_flags(flags, block, SPACE)
        after_spaces = spaces << ONE | previous_space
        prefixes = _select_runs(match_block(flags, block, PREFIX | UNIT, PREFIX), after_spaces | previous_prefix)
        prefix_ends = (prefixes << ONE | previous_prefix) & ~match_block(text, block, 0xC0, 0x80)
        boundaries[block >> 6] = spaces ^ after_spaces | prefix_ends
        previous_space, previous_prefix = spaces >> _LAST_BIT, prefixes >> _LAST_BIT
    next_suffix = np.uint64(0)
    for block in range(64 * (block_count - 2), -1, -64):
        word_ends = reverse_bits(match_flags(flags, block + 1, SPACE)) | next_suffix
        suffixes = reverse_bits(_select_runs(reverse_bits(match_flags(flags, block, SUFFIX)), word_ends))
        boundaries[block >> 6] |= suffixes & ~match_block(text, block, 0xC0, 0x80)
        next_suffix = suffixes & ONE


@compile_subroutine
def _find_split_candidates(text: Bytes, flags: Flags, block: int, boundaries: Bitmap) -> np.uint64:
    """Return a bit in each remaining word that `split_word` would split, and in few others."""
    is_last = get_following_bits(boundaries, block, 1)
    next_letters, periods = match_flags(flags, block + 1, CASED), match_block(text, block, 0xFF, PERIOD)
    after_word = match_flags(flags, block - 1, CASED | DIGIT) if block else ~np.uint64(0)
    before_word = next_letters | match_flags(flags, block + 1, DIGIT) | match_block(text, block + 1, 0xFF, HYPHEN)
    non_ascii = match_block(text, block, 0x80, 0x80)
    candidates = match_flags(flags, block, INFIX) & ~periods & (after_word & before_word | non_ascii)
    candidates |= periods & (
        is_last | match_flags(flags, block + 1, UPPER | QUOTE) | match_block(text, block + 1, 0xFF, PERIOD)
    )
    near_end = get_following_bits(boundaries, block, 2) | get_following_bits(boundaries, block, 3)
    candidates |= match_flags(flags, block, DIGIT | QUOTE) & next_letters & near_end
    is_first = boundaries[block >> 6]
    candidates |= match_flags(flags, block, UNIT) & (is_first | is_last)
    return candidates & ~(is_first & is_last)


@compile_kernel
def mark_boundaries(text: Bytes, flags: Flags, length: int, lexicon: Lexicon, boundaries: Bitmap) -> None:
    """Set a bit where a token starts or ends."""
    _mark_words_and_affixes(text, flags, length, boundaries)
    end = 0
    for block in range(0, length, 64):
        pending = _find_split_candidates(text, flags, block, boundaries) & ~make_low_mask(max(end - block, 0))
        pending &= make_low_mask(length - block)  # The next document's bytes follow.
        while pending:
            index = block + find_lowest_bit(pending)
            start, end = find_previous_bit(boundaries, index), find_next_bit(boundaries, index + 1)
            split_word(text, flags, start, end, boundaries, lexicon.units)
            pending &= ~make_low_mask(end - block)
    for block in range(0, length, 64):
        split_fused_words(text, block, boundaries, lexicon.fused_words)
        join_entries(text, flags, block, boundaries, lexicon.unsplit_tokens)


@compile_subroutine
def count_tokens(flags: Flags, length: int, boundaries: Bitmap) -> int:
    count = 0
    for block in range(0, length, 64):
        count += count_bits(boundaries[block >> 6] & ~match_flags(flags, block, SPACE))
    return count


@compile_subroutine
def list_tokens(flags: Flags, length: int, boundaries: Bitmap, starts: Indices, ends: Indices) -> int:
    """Return the number of tokens. Token `i` is `text[starts[i] : ends[i]]`."""
    start_count = end_count = 0
    for block in range(0, length, 64):
        in_token = ~match_flags(flags, block, SPACE)
        start_count = append_positions(boundaries[block >> 6] & in_token, block, starts, start_count)
        end_count = append_positions(get_following_bits(boundaries, block, 1) & in_token, block + 1, ends, end_count)
    return start_count
