"""The part of each text that a language model reads."""

import numpy as np
import pyarrow as pa

from shardmill.curation.kernels.jit import compile_kernel, inline_kernel
from shardmill.curation.kernels.utf8 import Bytes, Offsets, get_string_buffers, make_string_array

WINDOW_COUNT = 16
#: A window's end moves by up to 3 bytes to a character boundary, and a space follows it.
_WINDOW_SLACK_BYTES = 4
_SPACE = 0x20


def sample_texts(texts: pa.ChunkedArray, max_bytes: int) -> list[str]:
    """Join evenly spaced windows of each text over `max_bytes`, so that no header or footer decides its language.

    Each run of ASCII whitespace becomes one space: indentation would lower a score, and fastText reads one line.
    """
    data, offsets = _copy_windows(*get_string_buffers(texts), max_bytes)
    return make_string_array(data, offsets, np.ones(len(texts), bool)).to_pylist()


@inline_kernel
def _find_character_start(text: Bytes, index: int) -> int:
    while index < len(text) and text[index] & 0xC0 == 0x80:
        index += 1
    return index


@compile_kernel
def _copy_windows(data: Bytes, offsets: Offsets, max_bytes: int) -> tuple[Bytes, Offsets]:
    capacity = 0
    for row in range(len(offsets) - 1):
        capacity += min(offsets[row + 1] - offsets[row] + 1, max_bytes) + WINDOW_COUNT * _WINDOW_SLACK_BYTES
    samples, sample_offsets, length = np.empty(capacity, np.uint8), np.zeros(len(offsets), np.int32), 0
    for row in range(len(offsets) - 1):
        text, follows_space = data[offsets[row] : offsets[row + 1]], True
        window_count = WINDOW_COUNT if len(text) > max_bytes else 1
        stride, window_bytes = len(text) // window_count, min(len(text), max_bytes) // window_count
        for window in range(window_count):
            start = window * stride + (stride - window_bytes) // 2
            for byte in text[_find_character_start(text, start) : _find_character_start(text, start + window_bytes)]:
                is_space = (byte == _SPACE) | ((byte >= 0x09) & (byte <= 0x0D))
                samples[length] = _SPACE if is_space else byte
                length += not (is_space & follows_space)
                follows_space = is_space
            samples[length] = _SPACE
            length += not follows_space
            follows_space = True
        length -= length > sample_offsets[row]  # The final space.
        sample_offsets[row + 1] = length
    return samples, sample_offsets
