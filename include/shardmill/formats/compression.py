"""Reading and writing zstd streams."""

import io
from typing import Any, BinaryIO

import zstandard

#: As with `zstd --long=31`.
_MAX_WINDOW_BYTES = 1 << 31
#: The sizes and flags of RFC 8878. Every frame has at least _MIN_FRAME_BYTES.
_MIN_FRAME_BYTES, _BLOCK_HEADER_BYTES, _CHECKSUM_BYTES = 8, 3, 4
_CHECKSUM_FLAG, _LAST_BLOCK_FLAG, _BLOCK_TYPE_MASK, _RLE_BLOCK_TYPE = 4, 1, 6, 2


class _FrameTracker:
    """Passes on the bytes of `stream`, and raises EOFError if it ends inside a frame, which zstandard ignores.

    It only follows the sizes in the headers. The decompressor rejects whatever else is malformed.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        #: The start of an incomplete header, or else the count of unread bytes before the next header.
        self._partial_header, self._skip_bytes = b"", 0
        self._is_in_frame, self._checksum_bytes = False, 0

    def read(self, size: int) -> bytes:
        if data := self._stream.read(size):
            self._skip_frames(self._partial_header + data)
        elif self._is_in_frame or self._skip_bytes or self._partial_header:
            raise EOFError("The zstd stream ends inside a frame.")
        return data

    def _skip_frames(self, data: bytes) -> None:
        offset = self._skip_bytes
        while len(data) - offset >= (_BLOCK_HEADER_BYTES if self._is_in_frame else _MIN_FRAME_BYTES):
            if self._is_in_frame:
                header = int.from_bytes(data[offset : (offset := offset + _BLOCK_HEADER_BYTES)], "little")
                offset += 1 if header & _BLOCK_TYPE_MASK == _RLE_BLOCK_TYPE else header >> 3
                if header & _LAST_BLOCK_FLAG:
                    self._is_in_frame, offset = False, offset + self._checksum_bytes
            elif (start := data[offset : offset + _MIN_FRAME_BYTES]).startswith(zstandard.FRAME_HEADER):
                self._is_in_frame, self._checksum_bytes = True, _CHECKSUM_BYTES if start[4] & _CHECKSUM_FLAG else 0
                offset += zstandard.frame_header_size(start)
            else:  # A skippable frame.
                offset += _MIN_FRAME_BYTES + int.from_bytes(start[4:], "little")
        self._partial_header, self._skip_bytes = data[offset:], max(offset - len(data), 0)


class ZstdReader(io.RawIOBase):
    """Decompresses into the caller's buffer in one call without the GIL, so it can overlap with parsing.

    `compression.zstd` copies its output twice, and needs the GIL several times for each megabyte.
    """

    def __init__(self, stream: BinaryIO) -> None:
        decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)
        self._reader = decompressor.stream_reader(_FrameTracker(stream), read_across_frames=True, closefd=False)  # type: ignore[arg-type]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._reader.readinto1(buffer)


def open_zstd_writer(sink: Any, threads: int = 0) -> Any:
    """Write frames with a checksum, which zstd omits by default."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True, threads=threads)
    return compressor.stream_writer(sink, closefd=False)
