"""Megatron's indexed dataset: ids in a .bin file, and their layout in an .idx file."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from shardmill.common.errors import CorruptFileError

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_DTYPE_CODES = {"uint16": 8, "int32": 4}
_IDS_PER_READ = 2 << 20


def get_token_dtype(vocab_size: int) -> str:
    """Return the dtype that Megatron chooses for `vocab_size`."""
    return "uint16" if vocab_size < 65_500 else "int32"


def write_index(sink: Any, lengths: NDArray[np.int32], dtype: str) -> None:
    """Write one sequence per document."""
    count = len(lengths)
    sink.write(_HEADER.pack(_MAGIC, 1, _DTYPE_CODES[dtype], count, count + 1))
    sink.write(lengths)
    sink.write((np.cumsum(lengths, dtype=np.int64) - lengths) * np.dtype(dtype).itemsize)
    sink.write(np.arange(count + 1, dtype=np.int64))


def read_lengths(index: BinaryIO) -> NDArray[np.int32]:
    magic, _, _, count, _ = _HEADER.unpack(index.read(_HEADER.size))
    if magic != _MAGIC:
        raise CorruptFileError("a token index is corrupt. Run `shardmill verify`.")
    return np.frombuffer(index.read(4 * count), np.int32)


def read_documents(data: BinaryIO, lengths: NDArray[np.int32], dtype: str) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield (ids, lengths) for a few megabytes of complete documents at a time."""
    boundaries = np.flatnonzero(np.diff(np.cumsum(lengths, dtype=np.int64) // _IDS_PER_READ)) + 1
    for chunk_lengths in np.split(lengths, boundaries):
        yield np.frombuffer(data.read(int(chunk_lengths.sum()) * np.dtype(dtype).itemsize), dtype), chunk_lengths
