"""Seekable streams over services that support range requests."""

import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

CHUNK_BYTES = 8 << 20
MAX_CONNECTIONS = 4
#: For all threads of one client. A request beyond it opens a connection that is not reused.
MAX_POOLED_CONNECTIONS = 128
#: More than MAX_CONNECTIONS, so that no connection is idle while the oldest range is awaited.
_MAX_PENDING_RANGES = MAX_CONNECTIONS + 2
#: Reads of this size that start at offset 0 are assumed to continue to the end of the file.
_MIN_BULK_READ_BYTES = 512 << 10
#: Reading one Parquet column skips the others. Reading a short gap costs less than restarting the read-ahead.
_MAX_GAP_BYTES = 256 << 10


class SeekableReader(io.RawIOBase):
    """Tracks the position in a remote file, and buffers the last fetched chunk."""

    size: int
    position = _buffer_offset = 0
    _buffer = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0 if whence == io.SEEK_SET else self.position if whence == io.SEEK_CUR else self.size)
        return self.position

    def read(self, size: int = -1) -> bytes:
        """Return exactly `size` bytes, unless the file ends first."""
        start, chunks = self.position, []
        try:
            while size and (chunk := self._read_chunk(size if size > 0 else CHUNK_BYTES)):
                chunks.append(chunk)
                size -= len(chunk)
        except BaseException:
            self.position = start  # A repeated read must return the discarded `chunks` too.
            raise
        return b"".join(chunks)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._buffer = memoryview(b"")
        self._reset_fetching()
        super().close()

    def _read_chunk(self, max_bytes: int) -> memoryview:
        if self.position != self._buffer_offset:
            self._buffer = memoryview(b"")
            self._reset_fetching()
        self._buffer_offset = -1  # A failed fetch forces a reset, or the next read would skip a range or report EOF.
        buffer = self._buffer or memoryview(self._fetch_chunk(max_bytes))
        chunk, self._buffer = buffer[:max_bytes], buffer[max_bytes:]
        self.position = self._buffer_offset = self.position + len(chunk)
        return chunk

    def _fetch_chunk(self, size_hint: int) -> bytes:
        """Return the next bytes, which start at `position`. Empty at the end of the file."""
        raise NotImplementedError

    def _reset_fetching(self) -> None:
        raise NotImplementedError


class RangeReader(SeekableReader):
    """Reads ahead by the length of the current sequential read: long reads are parallel, short ones waste little."""

    def __init__(self, fetch_range: Callable[[int, int], bytes], size: int) -> None:
        self._fetch_range, self.size = fetch_range, size
        self._pool = ThreadPoolExecutor(MAX_CONNECTIONS)
        self._pending: deque[Future[bytes]] = deque()
        self._sequential_start = self._next_offset = 0

    def _read_chunk(self, max_bytes: int) -> memoryview:
        if 0 <= self._buffer_offset < self.position <= min(self._buffer_offset + _MAX_GAP_BYTES, self.size):
            gap_end, self.position = self.position, self._buffer_offset
            while self.position < gap_end:
                super()._read_chunk(gap_end - self.position)
        return super()._read_chunk(max_bytes)

    def _fetch_chunk(self, size_hint: int) -> bytes:
        is_bulk_read = size_hint >= _MIN_BULK_READ_BYTES and not self._sequential_start
        window_bytes = self.size if is_bulk_read else self.position - self._sequential_start
        range_count = min(max(window_bytes // CHUNK_BYTES, 1), _MAX_PENDING_RANGES)
        while self._next_offset < self.size and len(self._pending) < range_count:
            length = min(max(size_hint, window_bytes), CHUNK_BYTES, self.size - self._next_offset)
            if length > size_hint or length == CHUNK_BYTES:
                # Objects are stored in parts of this size, and a range that spans two costs a server twice as much.
                length = min(length, CHUNK_BYTES - self._next_offset % CHUNK_BYTES)
            self._pending.append(self._pool.submit(self._fetch_range, self._next_offset, length))
            self._next_offset += length
        return self._pending.popleft().result() if self.position < self.size else b""

    def _reset_fetching(self) -> None:
        self._sequential_start = self._next_offset = self.position
        while self._pending:
            self._pending.pop().cancel()

    def close(self) -> None:
        super().close()
        self._pool.shutdown(wait=False)
