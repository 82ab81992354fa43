"""Computes the signals of `gopher_quality`: one row of `signals` for each of `rows`."""

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import (
    ONE,
    Bitmap,
    count_bits,
    find_lowest_bit,
    find_previous_bit,
    get_following_bits,
    is_bit_set,
    make_low_mask,
    match_block,
)
from shardmill.curation.kernels.character_classes import LETTER, SPACE, WORD, Flags
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.text_scan import (
    HYPHEN,
    PERIOD,
    TextBatch,
    count_bytes,
    count_characters,
    ends_with_three_periods,
    find_character_start,
    find_line_end,
    load_document,
    match_flags,
    starts_with,
    strip_spaces,
)
from shardmill.curation.kernels.token_lexicon import Lexicon
from shardmill.curation.kernels.tokens import count_tokens, mark_boundaries
from shardmill.curation.kernels.utf8 import Bytes, Offsets, decode_code_point

_HASH, _BULLET, _ELLIPSIS = map(ord, "#•…")
_ELLIPSIS_LEAD_BYTE = "…".encode()[0]


@compile_subroutine
def _count_ellipses(text: Bytes, length: int) -> int:
    count = periods_end = 0
    for block in range(0, length, 64):
        candidates = match_block(text, block, 0xFF, PERIOD) & match_block(text, block + 1, 0xFF, PERIOD)
        candidates = (candidates | match_block(text, block, 0xFF, _ELLIPSIS_LEAD_BYTE)) & make_low_mask(length - block)
        while candidates:
            index = block + find_lowest_bit(candidates)
            candidates &= candidates - ONE
            if index >= periods_end and ends_with_three_periods(text, index, min(index + 3, length)):
                count, periods_end = count + 1, index + 3
            count += decode_code_point(text, index)[0] == _ELLIPSIS
    return count


@compile_subroutine
def _measure_lines(text: Bytes, flags: Flags, length: int) -> tuple[float, float]:
    """Return the fractions of the lines that start with a bullet, and that end with an ellipsis."""
    line_count = bullet_count = ellipsis_count = line_start = 0
    while line_start < length:
        line_end, next_start = find_line_end(text, flags, line_start, length)
        start, end = strip_spaces(flags, line_start, line_end)
        if start < end:
            bullet_count += text[start] == HYPHEN or decode_code_point(text, start)[0] == _BULLET
            last_character = decode_code_point(text, find_character_start(text, end))[0]
            ellipsis_count += last_character == _ELLIPSIS or ends_with_three_periods(text, start, end)
        line_count, line_start = line_count + 1, next_start
    return bullet_count / max(line_count, 1), ellipsis_count / max(line_count, 1)


@compile_subroutine
def _count_tokens_with(text: Bytes, flags: Flags, length: int, boundaries: Bitmap, flag: int) -> tuple[int, int]:
    """Return the number of tokens that have a character with `flag`, and their total length in characters."""
    token_count = character_count = 0
    carry = np.uint64(0)
    for block in range(0, length, 64):
        in_token, has_flag = ~match_flags(flags, block, SPACE), match_flags(flags, block, flag)
        starts = boundaries[block >> 6] & in_token
        # Adding carries each token's start to its first byte with `flag`, or else to its last byte.
        skipped = in_token & ~has_flag & ~get_following_bits(boundaries, block, 1)
        total = skipped + (starts | carry)
        stops, carry = total & ~skipped, np.uint64(total < skipped)
        token_count += count_bits(stops & has_flag)
        other_ends = stops & ~has_flag
        character_count += count_bits(in_token & ~match_block(text, block, 0xC0, 0x80) & ~(other_ends & starts))
        other_ends &= ~starts
        while other_ends:
            index = block + find_lowest_bit(other_ends)
            character_count -= count_characters(text, find_previous_bit(boundaries, index), index + 1)
            other_ends &= other_ends - ONE
    return token_count, character_count


@compile_subroutine
def _contains_word(text: Bytes, length: int, boundaries: Bitmap, word: Bytes) -> bool:
    """`word` may be several tokens, as the German `im` is."""
    last = len(word) - 1
    for block in range(0, length - last, 64):
        candidates = match_block(text, block, 0xFF, word[0]) & match_block(text, block + last, 0xFF, word[last])
        candidates &= boundaries[block >> 6]
        while candidates:
            start = block + find_lowest_bit(candidates)
            if starts_with(text, start, length, word, False) and is_bit_set(boundaries, start + len(word)):
                return True
            candidates &= candidates - ONE
    return False


@compile_kernel
def measure_quality(
    batch: TextBatch,
    rows: NDArray[np.int64],
    signals: NDArray[np.float64],
    lexicon: Lexicon,
    stop_word_data: Bytes,
    stop_word_offsets: Offsets,
) -> None:
    """The signals are in the order of `GopherQualitySettings.signal_types`."""
    flags, boundaries = batch.flags, batch.token_boundaries
    for row in rows:
        text, length = batch.data[batch.offsets[row] :], load_document(batch, row)
        mark_boundaries(text, flags, length, lexicon, boundaries)
        token_count = max(count_tokens(flags, length, boundaries), 1)
        word_count, word_length = _count_tokens_with(text, flags, length, boundaries, WORD)
        signals[row, 0] = word_count
        signals[row, 1] = word_length / max(word_count, 1)
        signals[row, 2] = count_bytes(text, 0, length, 0xFF, _HASH) / token_count
        signals[row, 3] = _count_ellipses(text, length) / token_count
        signals[row, 4], signals[row, 5] = _measure_lines(text, flags, length)
        signals[row, 6] = _count_tokens_with(text, flags, length, boundaries, LETTER)[0] / token_count
        signals[row, 7] = 0
        for index in range(len(stop_word_offsets) - 1):
            stop_word = stop_word_data[stop_word_offsets[index] : stop_word_offsets[index + 1]]
            signals[row, 7] += _contains_word(text, length, boundaries, stop_word)
