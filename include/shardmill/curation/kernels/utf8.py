"""UTF-8 text in Arrow's buffers. All text is valid UTF-8 by the time a kernel reads it."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.curation.kernels.jit import inline_kernel

type Bytes = NDArray[np.uint8]
type Offsets = NDArray[np.int32]


def get_string_buffers(strings: pa.StringArray | pa.ChunkedArray) -> tuple[Bytes, Offsets]:
    """Return `data` and `offsets`: string `i` is `data[offsets[i] : offsets[i + 1]]`.

    Both are read-only, since numba compiles a kernel again for writable arrays.
    """
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.chunk(0) if strings.num_chunks == 1 else strings.combine_chunks()
    assert strings.type == pa.string(), strings.type
    _, offset_buffer, data_buffer = strings.buffers()
    data = np.frombuffer(data_buffer or b"", np.uint8)
    offsets = np.frombuffer(offset_buffer or bytes(4), np.int32, len(strings) + 1, 4 * strings.offset)
    data.flags.writeable = offsets.flags.writeable = False
    return data, offsets


def make_string_array(data: Bytes, offsets: Offsets, is_valid: NDArray[np.bool_]) -> pa.StringArray:
    """The result shares `data` and `offsets`, and is null where `is_valid` is false."""
    bitmap = np.packbits(is_valid, bitorder="little")
    return pa.Array.from_buffers(pa.string(), len(is_valid), list(map(pa.py_buffer, (bitmap, offsets, data))))


@inline_kernel
def decode_code_point(data: Bytes, index: int) -> tuple[int, int]:
    """Return the code point that starts at `index`, and its length in bytes."""
    code_point, length = int(np.int64(data[index])), 1
    if code_point >= 0x80:
        length = 2 if code_point < 0xE0 else 3 if code_point < 0xF0 else 4
        code_point &= 0x7F >> length
        for position in range(index + 1, index + length):
            code_point = (code_point << 6) | (data[position] & 0x3F)
    return code_point, length
