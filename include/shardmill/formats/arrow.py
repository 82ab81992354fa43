"""Arrow's IPC stream format, which `datasets` saves, and its file format, also known as Feather."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from shardmill.formats.parquet_batches import join_batches, measure_decoded_bytes
from shardmill.formats.records import BrokenStreamError

_CHUNK_BYTES = 256 << 20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    """Corruption can raise any of them, a failed allocation included."""
    try:
        yield
    except pa.ArrowException as error:
        raise BrokenStreamError(f"its Arrow data fails to decode ({error})") from None


class _TrailerReader(io.RawIOBase):
    """Keeps the last bytes that were read. Arrow accepts a stream that is truncated between two batches."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.trailer = stream, b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """A corrupt length must not be allocated."""
        chunks = []
        while size > 0 and (chunk := self._stream.read(min(size, _CHUNK_BYTES))):
            chunks.append(chunk)
            size -= len(chunk)
        data = b"".join(chunks)
        self.trailer = (self.trailer + data[-8:])[-8:]
        return data


class ArrowReader:
    def __init__(self, stream: BinaryIO, is_file_format: bool) -> None:
        """For the file format, `stream` must be seekable."""
        options = pa.ipc.IpcReadOptions(use_threads=False)
        self._stream = None if is_file_format else _TrailerReader(stream)
        open_reader = pa.ipc.open_file if is_file_format else pa.ipc.open_stream
        with _translate_arrow_errors():
            self._reader = open_reader(self._stream or stream, options=options)
        self.schema: pa.Schema = self._reader.schema

    def read_batches(self, size: int, start_row: int = 0) -> Iterator[tuple[int, pa.Table]]:
        """Yield (row offset, batch) for batches of about `size` bytes, skipping the first `start_row` rows."""
        row_offset = 0
        with _translate_arrow_errors():
            for table in join_batches(self._slice_batches(size), size):
                if row_offset >= start_row:
                    yield row_offset, table
                row_offset += len(table)

    def _slice_batches(self, size: int) -> Iterator[Any]:
        for batch in self._read_stored_batches():
            batch.validate(full=True)  # The format has no checksum, and an invalid offset would crash the process.
            row_count = max(size * len(batch) // max(measure_decoded_bytes(batch), len(batch), 1), 1)
            yield from (batch.slice(start, row_count) for start in range(0, len(batch), row_count))

    def _read_stored_batches(self) -> Iterator[Any]:
        if not self._stream:
            yield from map(self._reader.get_batch, range(self._reader.num_record_batches))
            return
        yield from self._reader
        if self._stream.trailer != _END_OF_STREAM:
            raise BrokenStreamError("its Arrow stream has no end marker")
        if self._stream.read(1):
            raise BrokenStreamError("it has data after the end of its Arrow stream, as concatenated files do")
