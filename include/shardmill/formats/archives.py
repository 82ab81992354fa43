"""The members of tar and zip archives, and of packed groups of files. Nothing is extracted to disk."""

import io
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import msgspec

from shardmill.common.errors import DataError
from shardmill.formats.detection import PACK_MAGIC
from shardmill.formats.records import MAX_RECORD_BYTES, BrokenStreamError

ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, NotImplementedError, msgspec.DecodeError)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD)
_ZIP_ENTRY_MAGIC = b"PK\1\2"
_CHUNK_BYTES = 1 << 20


class Member(NamedTuple):
    name: str
    size: int
    #: Valid until the next member is requested. None for a link or a device.
    open_stream: Callable[[], Any] | None
    #: Whether seeking backwards is possible and cheap.
    is_seekable: bool = False


def _normalize_name(name: str) -> str:
    """A name is only a label, so `..` is harmless. It must be valid UTF-8 to be stored."""
    return (name if name.isascii() else name.encode(errors="replace").decode()).removeprefix("./").lstrip("/")


class _TarStream(io.RawIOBase):
    """Lets `tarfile` use its faster random-access mode on any stream, and bounds the size of an extended header."""

    def __init__(self, stream: BinaryIO, is_seekable: bool) -> None:
        self._stream, self._is_seekable, self._position = stream, is_seekable, 0
        self.header_bytes: int | None = None

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        if self.header_bytes is not None:
            self.header_bytes += len(data)
            if self.header_bytes > MAX_RECORD_BYTES // 16:
                raise BrokenStreamError("a member has an oversized tar header")
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if self._is_seekable:
            self._position = self._stream.seek(offset)
        while self._position < offset and self.read(min(offset - self._position, _CHUNK_BYTES)):
            pass
        return self._position


class _StrictTarInfo(tarfile.TarInfo):
    """`tarfile` takes a corrupt or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        was_at_end, archive.is_at_end = getattr(archive, "is_at_end", False), False
        archive.fileobj.header_bytes = 0
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.is_at_end = True
            raise
        except tarfile.HeaderError as error:
            if was_at_end and isinstance(error, tarfile.EmptyHeaderError):  # type: ignore[attr-defined]
                raise
            raise BrokenStreamError(f"the tar header at byte {archive.offset:,} is missing or invalid") from None
        finally:
            archive.fileobj.header_bytes = None


def read_tar_members(stream: BinaryIO, is_seekable: bool) -> Iterator[Member]:
    """Reading beyond the end marker finds concatenated archives, and reaches the compressor's checksum."""
    file: Any = _TarStream(stream, is_seekable)
    archive = tarfile.TarFile(fileobj=file, tarinfo=_StrictTarInfo, ignore_zeros=True, encoding="utf-8", stream=True)

    def open_member(info: tarfile.TarInfo) -> Any:
        if info.size > _CHUNK_BYTES or info.issparse():
            return archive.extractfile(info)
        if len(data := file.read(info.size)) < info.size:
            raise BrokenStreamError(f"it ends inside its member {_normalize_name(info.name)}")
        return io.BytesIO(data)

    while info := archive.next():
        if not info.isdir():
            open_stream = partial(open_member, info) if info.isreg() else None
            yield Member(_normalize_name(info.name), info.size, open_stream, is_seekable)


def read_zip_members(stream: BinaryIO, uri: str) -> Iterator[Member]:
    def open_member(info: zipfile.ZipInfo) -> Any:
        if info.flag_bits & 1 or info.compress_type not in _ZIP_METHODS:
            cause = "is encrypted" if info.flag_bits & 1 else "has an unsupported compression, such as Deflate64"
            raise DataError(f"{uri}: its member {info.filename} {cause}. Unpack the archive, for example with 7-Zip.")
        return archive.open(info)

    archive = zipfile.ZipFile(stream)
    if min((info.header_offset for info in archive.infolist()), default=0):
        raise BrokenStreamError("its zip index omits its first member, as that of concatenated files does")
    for info in archive.infolist():
        if _ZIP_ENTRY_MAGIC in info.comment + info.extra:  # The index has no checksum.
            raise BrokenStreamError("an entry of its zip index overlaps the next")
        if not (name := _normalize_name(info.filename.replace("\\", "/"))).endswith("/") and name:
            open_stream = None if stat.S_ISLNK(info.external_attr >> 16) else partial(open_member, info)
            yield Member(name, info.file_size, open_stream, info.compress_type == zipfile.ZIP_STORED)


def pack_files(files: Iterable[tuple[str, bytes]]) -> bytes:
    """Return one shard with the names and the contents of small files."""
    return PACK_MAGIC + msgspec.msgpack.encode(list(files))


def read_packed_members(stream: BinaryIO) -> Iterator[Member]:
    stream.read(len(PACK_MAGIC))
    for name, content in msgspec.msgpack.decode(stream.read(), type=list[tuple[str, bytes]]):
        yield Member(name, len(content), partial(io.BytesIO, content), True)
