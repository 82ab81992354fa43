"""Gives each byte of a document its character's flags, and searches them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.curation.kernels.bitmasks import (
    PADDING,
    Bitmap,
    count_bits,
    find_lowest_bit,
    make_low_mask,
    match_block,
)
from shardmill.curation.kernels.character_classes import LINE_BREAK, SPACE, Flags, load_flag_table
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, Offsets, decode_code_point, get_string_buffers

NEWLINE, CARRIAGE_RETURN, BLANK, PERIOD, HYPHEN = b"\n\r .-"


class TextBatch(NamedTuple):
    #: A padded copy of the texts: text `i` is `data[offsets[i] : offsets[i + 1]]`.
    data: Bytes
    offsets: Offsets
    flag_table: Flags
    max_length: int
    #: Buffers for the document that a kernel is processing.
    flags: Flags
    token_boundaries: Bitmap


def create_text_batch(texts: pa.StringArray | pa.ChunkedArray) -> TextBatch:
    data, offsets = get_string_buffers(texts)
    padded = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(PADDING, np.uint8)])
    flag_table, max_length = load_flag_table(padded, len(padded) - PADDING), int(np.diff(offsets).max())
    flags, token_boundaries = np.empty(max_length + PADDING, np.uint16), np.empty(max_length // 64 + 2, np.uint64)
    return TextBatch(padded, offsets - offsets[0], flag_table, max_length, flags, token_boundaries)


@compile_subroutine
def classify_bytes(text: Bytes, length: int, flag_table: Flags, flags: Flags) -> None:
    """Fill `flags`. The positions after `length` are line breaks, so that searches stop there."""
    index = 0
    while index < length:
        if not match_block(text, index, 0x80, 0x80):
            for offset in range(64):
                flags[np.uint64(index + offset)] = flag_table[text[np.uint64(index + offset)]]
            index += 64
            continue
        block_end = min(index + 64, length)
        while index < block_end:
            code_point, size = decode_code_point(text, index)
            character_flags = flag_table[np.uint64(code_point)]
            for offset in range(4):  # A constant count has no branch. The next character overwrites the excess.
                flags[np.uint64(index + offset)] = character_flags
            index += size
    for offset in range(PADDING):
        flags[np.uint64(length + offset)] = SPACE | LINE_BREAK


@compile_subroutine
def load_document(batch: TextBatch, row: int) -> int:
    """Fill `batch.flags` for the text at `row`, and return its length in bytes."""
    length = batch.offsets[row + 1] - batch.offsets[row]
    classify_bytes(batch.data[batch.offsets[row] :], length, batch.flag_table, batch.flags)
    return length


@compile_subroutine
def match_flags(flags: Flags, index: int, mask: int) -> np.uint64:
    """Return a bit for each of the 64 positions from `index` that has any flag of `mask`."""
    return ~match_block(flags, index, mask, 0)


@compile_subroutine
def find_flag(flags: Flags, start: int, end: int, mask: int) -> int:
    """Return the first position with any flag of `mask`, or `end`."""
    while start < end:
        bits = match_flags(flags, start, mask)
        if bits:
            return min(start + find_lowest_bit(bits), end)
        start += 64
    return end


@compile_subroutine
def find_byte(text: Bytes, start: int, end: int, byte: int) -> int:
    """Return the first position of `byte`, or `end`."""
    while start < end:
        bits = match_block(text, start, 0xFF, byte)
        if bits:
            return min(start + find_lowest_bit(bits), end)
        start += 64
    return end


@compile_subroutine
def count_bytes(text: Bytes, start: int, end: int, mask: int, value: int) -> int:
    count = 0
    while start < end:
        count += count_bits(match_block(text, start, mask, value) & make_low_mask(end - start))
        start += 64
    return count


@compile_subroutine
def count_characters(text: Bytes, start: int, end: int) -> int:
    return end - start - count_bytes(text, start, end, 0xC0, 0x80)


@compile_subroutine
def find_character_end(text: Bytes, start: int) -> int:
    end = start + 1
    while text[end] & 0xC0 == 0x80:
        end += 1
    return end


@compile_subroutine
def find_character_start(text: Bytes, end: int) -> int:
    start = end - 1
    while text[start] & 0xC0 == 0x80:
        start -= 1
    return start


@compile_subroutine
def strip_spaces(flags: Flags, start: int, end: int) -> tuple[int, int]:
    while start < end and flags[start] & SPACE:
        start += 1
    while start < end and flags[end - 1] & SPACE:
        end -= 1
    return start, end


@compile_subroutine
def find_line_end(text: Bytes, flags: Flags, start: int, length: int) -> tuple[int, int]:
    """Return the end of the line at `start` and the start of the next one, as `str.splitlines` has them."""
    end = find_flag(flags, start, length, LINE_BREAK)
    if text[end] == CARRIAGE_RETURN and text[end + 1] == NEWLINE:
        return end, end + 2
    return end, find_character_end(text, end)


@compile_subroutine
def starts_with(text: Bytes, start: int, end: int, phrase: bytes | Bytes, ignore_case: bool) -> bool:
    if end - start < len(phrase):
        return False
    for offset in range(len(phrase)):
        byte = text[start + offset]
        if (byte | 0x20 if ignore_case and ord("A") <= byte <= ord("Z") else byte) != phrase[offset]:
            return False
    return True


@compile_subroutine
def ends_with_three_periods(text: Bytes, start: int, end: int) -> bool:
    return end - start >= 3 and text[end - 1] == PERIOD and text[end - 2] == PERIOD and text[end - 3] == PERIOD
