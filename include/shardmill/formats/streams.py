"""Layers between a file and its parser: decompression, transcoding and line ends."""

import bz2
import codecs
import io
import lzma
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import zstandard
from zlib_ng import gzip_ng, zlib_ng

from shardmill.formats.compression import ZstdReader

DECOMPRESSION_ERRORS: tuple[Any, ...] = (zstandard.ZstdError, zlib_ng.error, lzma.LZMAError)
MAGIC_BYTES = 16
_MAX_CHUNK_BYTES = 2 << 20
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))"
)
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "zstd": lambda raw: io.BufferedReader(ZstdReader(raw)),
    "gzip": lambda raw: gzip_ng.GzipFile(fileobj=raw, mode="rb"),
    "xz": lzma.LZMAFile,
    "bzip2": bz2.BZ2File,
}


class PrefixedReader(io.RawIOBase):
    """Reads `head`, the bytes that format detection consumed, and then `stream`."""

    def __init__(self, head: bytes, stream: BinaryIO) -> None:
        self._head, self._stream, self._position = head, stream, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._head:
            chunk, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
            buffer[: (size := len(chunk))] = chunk
        else:
            size = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        self._position += size
        return size


class _ChunkedReader(io.BufferedReader):
    """Returns more than the 8 kB that a decompressor requests, so that it runs longer without the GIL.

    The chunk size grows with each read, so a caller that needs only the file's start reads little.
    """

    _chunk_bytes = 16 << 10

    def _increase_chunk_size(self) -> int:
        self._chunk_bytes = min(self._chunk_bytes * 5 // 4, _MAX_CHUNK_BYTES)
        return self._chunk_bytes

    def read(self, size: int | None = -1) -> bytes:
        return super().read(self._increase_chunk_size())

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: self._increase_chunk_size()])


def detect_compression(magic: bytes) -> str:
    """Return an empty string for uncompressed data."""
    return str(match.lastgroup) if (match := _COMPRESSION_MAGIC.match(magic)) else ""


def open_decompressor(compression: str, magic: bytes, stream: BinaryIO) -> BinaryIO:
    """`magic` has been read from `stream`."""
    return _DECOMPRESSORS[compression](_ChunkedReader(PrefixedReader(magic, stream), MAGIC_BYTES))


def _escape_undecodable(error: Any) -> tuple[str, int]:
    """0xFF is never valid UTF-8, so the record is quarantined, with the original bytes as escapes."""
    return "\udcff" + "".join(f"\\x{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("shardmill.escape", _escape_undecodable)


class _TextReader(io.RawIOBase):
    """Reads `text` as bytes in `encoding`."""

    def __init__(self, text: io.TextIOWrapper, encoding: str) -> None:
        self._text, self._encoding, self._pending = text, encoding, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._text.read(len(buffer)).encode(self._encoding, "surrogateescape")
        data, self._pending = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def transcode_to_utf8(stream: BinaryIO, encoding: str) -> BinaryIO:
    return io.BufferedReader(_TextReader(io.TextIOWrapper(stream, encoding, "shardmill.escape", newline=""), "utf-8"))


def has_cr_line_ends(head: bytes) -> bool:
    """In a file whose lines end with LF, a stray CR is part of the text."""
    return b"\n" not in head or (b"\r" in head and head.count(b"\r") - head.count(b"\r\n") > head.count(b"\n"))


def normalize_line_ends(stream: BinaryIO) -> BinaryIO:
    """Translate CR and CRLF to LF. Latin-1 passes every other byte through unchanged."""
    return io.BufferedReader(_TextReader(io.TextIOWrapper(stream, "latin-1"), "latin-1"))
