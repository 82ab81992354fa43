"""Arrow tables as a sequence of checksummed blocks, which can be read from the start of any block."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import xxhash

#: A merge holds at least one block of each of its inputs.
BLOCK_BYTES = 128 << 10
#: The length and the checksum of the Arrow IPC message that follows.
_HEADER = struct.Struct("<QQ")

#: Takes an offset and a length.
type RangeReadFunction = Callable[[int, int], bytes]


def write_blocks(table: pa.Table, sink: Any) -> Iterator[tuple[int, int]]:
    """Yield each block's offset in `sink` and its last row, after writing it."""
    row_count = 0
    for batch in table.to_batches(max(BLOCK_BYTES * len(table) // max(table.nbytes, 1), 1)):
        offset, message = sink.tell(), batch.serialize()
        sink.write(_HEADER.pack(message.size, xxhash.xxh3_64_intdigest(message)))
        sink.write(message)
        row_count += len(batch)
        yield offset, row_count - 1


def _join_bytes(first: bytes, second: bytes) -> pa.Buffer:
    """Arrow's allocator reuses its pages. malloc returns those of many freed `bytes`, and faults them in again."""
    buffer = pa.allocate_buffer(len(first) + len(second))
    view = memoryview(buffer).cast("B")
    view[: len(first)], view[len(first) :] = first, second
    return buffer


def read_blocks(read_range: RangeReadFunction, extent: range, schema: pa.Schema, read_bytes: int) -> Iterator[pa.Table]:
    """Yield the blocks at the offsets `extent`, about `read_bytes` at a time. Raise ValueError if one is corrupt."""
    position, data = extent.start, b""
    while position < extent.stop:
        # A block that is larger than `read_bytes` is completed in one read.
        missing_bytes = _HEADER.size + _HEADER.unpack_from(data)[0] - len(data) if len(data) >= _HEADER.size else 0
        length = min(max(read_bytes, missing_bytes), extent.stop - position)
        buffer, offset, batches = _join_bytes(data, read_range(position, length)), 0, []
        if buffer.size != len(data) + length:
            raise ValueError("the file is truncated")
        while offset + _HEADER.size <= buffer.size:
            size, checksum = _HEADER.unpack_from(buffer, offset)
            if offset + _HEADER.size + size > buffer.size:
                break
            message = buffer.slice(offset + _HEADER.size, size)
            if xxhash.xxh3_64_intdigest(message) != checksum:
                raise ValueError("a block's checksum does not match")
            batches.append(pa.ipc.read_record_batch(message, schema))
            offset += _HEADER.size + size
        position, data = position + length, buffer.slice(offset).to_pybytes()
        if batches:
            yield pa.Table.from_batches(batches)
    if data:
        raise ValueError("the last block is incomplete")
