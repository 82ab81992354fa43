"""What the kernels that find addresses share, and the replacement of the spans that they find."""

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import find_lowest_bit, match_block
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.utf8 import Bytes, Offsets

#: A row of (start, end) for each address, in ascending order.
type Spans = NDArray[np.int32]

#: The length of `a@b.cc`.
_MIN_ADDRESS_BYTES = 6
DOT, COLON, HYPHEN, UNDERSCORE, SLASH, BACKSLASH, BLANK, NEWLINE = b".:-_/\\ \n"


def encode_keywords(keywords: str) -> Bytes:
    """Return a row for each of the space-separated `keywords`: its UTF-8 in reverse, padded with at least one 0."""
    encoded = [keyword[::-1] for keyword in keywords.encode().split()]
    return np.array(encoded, f"S{max(map(len, encoded)) + 1}").view(np.uint8).reshape(len(encoded), -1)


@compile_subroutine
def get_byte(text: Bytes, index: int) -> int:
    """Return a line feed for an `index` outside `text`."""
    return text[index] if 0 <= index < len(text) else NEWLINE


@compile_subroutine
def is_digit(byte: int) -> bool:
    return 0x30 <= byte <= 0x39


@compile_subroutine
def is_upper(byte: int) -> bool:
    return 0x41 <= byte <= 0x5A


@compile_subroutine
def is_lower(byte: int) -> bool:
    return 0x61 <= byte <= 0x7A


@compile_subroutine
def is_letter(byte: int) -> bool:
    return is_lower(byte | 0x20)


@compile_subroutine
def is_alphanumeric(byte: int) -> bool:
    return is_digit(byte) or is_letter(byte)


@compile_subroutine
def is_escape(text: Bytes, index: int) -> bool:
    """Return whether the letter at `index` belongs to an escape in source code, such as `\\n`."""
    return get_byte(text, index - 1) == BACKSLASH and get_byte(text, index) in (0x6E, 0x72, 0x74)


@compile_subroutine
def match_keyword(text: Bytes, end: int, keywords: Bytes) -> int:
    """Return the length of the keyword that ends at `end`, or 0. It is a word, or the last part of a camelCase name."""
    for row in range(len(keywords)):
        start = end
        while start > 0 and keywords[row, end - start]:
            if text[start - 1] + 0x20 * is_upper(text[start - 1]) != keywords[row, end - start]:
                break
            start -= 1
        if not keywords[row, end - start]:
            first, previous = text[start], get_byte(text, start - 1)
            if not (is_letter(first) and is_letter(previous)) or (is_upper(first) and is_lower(previous)):
                return end - start
    return 0


@compile_subroutine
def find_byte(text: Bytes, start: int, byte: int) -> int:
    """Return the first index of `byte` from `start` on, or an index past the end of `text`."""
    index = start
    while index + 64 <= len(text):
        matches = match_block(text, index, 0xFF, byte)
        if matches:
            return index + find_lowest_bit(matches)
        index += 64
    while index < len(text) and text[index] != byte:
        index += 1
    return index


@compile_kernel
def allocate_spans(offsets: Offsets) -> Spans:
    return np.empty(((offsets[-1] - offsets[0]) // _MIN_ADDRESS_BYTES, 2), np.int32)


@compile_subroutine
def _copy_bytes(source: Bytes, output: Bytes, size: int) -> int:
    target = output[size:]
    for index in range(len(source)):
        target[index] = source[index]
    return size + len(source)


@compile_kernel
def replace_spans(data: Bytes, offsets: Offsets, spans: Spans, replacement: Bytes) -> tuple[Bytes, Offsets]:
    """Return the buffers of all strings, with `replacement` in place of each span."""
    output = np.empty(offsets[-1] - offsets[0] + len(spans) * len(replacement), np.uint8)
    output_offsets = np.zeros(len(offsets), np.int32)
    size = span_index = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while span_index < len(spans) and spans[span_index, 0] < end:
            size = _copy_bytes(data[start : spans[span_index, 0]], output, size)
            size = _copy_bytes(replacement, output, size)
            start = spans[span_index, 1]
            span_index += 1
        size = _copy_bytes(data[start:end], output, size)
        output_offsets[row + 1] = size
    return output[:size], output_offsets


@compile_kernel
def mask_json_escapes(data: Bytes, offsets: Offsets) -> Bytes:
    """Return a copy of JSON text in which no span can include a part of an escape.

    An escape becomes spaces and then its character, which is a line feed for any control character.
    """
    masked = data.copy()
    index = find_byte(data, offsets[0], BACKSLASH)
    while index < offsets[-1]:
        code = data[index + 1]
        end = index + (6 if code == 0x75 else 2)
        masked[index:end] = BLANK
        masked[end - 1] = NEWLINE if is_letter(code) else code
        index = find_byte(data, end, BACKSLASH)
    return masked
