"""The interface of a store. Paths are relative and use `/`."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, BinaryIO, NamedTuple

import msgspec

from shardmill.common.errors import CorruptFileError, DataError, NotFoundError, StalePlanError

#: After one of these errors, the partial file is discarded instead of resumed.
NON_RESUMABLE_ERRORS = (DataError, StalePlanError)


class FileInfo(NamedTuple):
    """A listing entry. `etag` changes whenever the content changes. On S3, equal content has equal ETags."""

    path: str
    size: int
    etag: str
    modified_time: float
    #: A checksum that the service reports, as `algorithm:hex`.
    digest: str | None = None
    #: The number of hard links to a local file.
    link_count: int = 1


class StoredFile(msgspec.Struct, frozen=True):
    """A file's size and SHA-256 at the time of writing."""

    path: str
    bytes: int
    sha256: str


class ChecksumError(CorruptFileError):
    def __init__(self, location: str, expected_sha256: str) -> None:
        super().__init__(f"{location}: its SHA-256 is not the expected {expected_sha256}.")


class FileWriter(io.RawIOBase):
    """Counts and hashes the bytes that it passes to `sink`. An earlier attempt wrote the first `offset` bytes."""

    #: Clear it for a scratch format with its own checksums. Such a file never passes a later comparison of hashes.
    is_hashed = True

    def __init__(self, path: str, sink: Callable[[memoryview], object], offset: int = 0) -> None:
        self.path, self.offset = path, offset
        self._sink, self._size, self._hash = sink, offset, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if view.nbytes:
            self._sink(view.cast("B"))
            self._hash.update(view if self.is_hashed else b"")
            self._size += view.nbytes
        return view.nbytes

    @property
    def stored_file(self) -> StoredFile:
        assert not self.offset, "the hash does not cover an earlier attempt's bytes"
        return StoredFile(self.path, self._size, self._hash.hexdigest())


class ObjectStore(ABC):
    #: The storage account or S3 endpoint, or "" for the local file system. Shards in the same one are not downloaded.
    account: str

    @classmethod
    @abstractmethod
    def open_root(cls, uri: str, get_client: Callable[[str | None], Any]) -> tuple[ObjectStore, str]:
        """Return the top-level store of `uri` and the path within it. `get_client` takes an account name."""

    @abstractmethod
    def get_uri(self, path: str = "") -> str:
        """Return the absolute URI of `path`."""

    @abstractmethod
    def get_substore(self, directory: str) -> ObjectStore:
        """Return the store whose paths are relative to `directory`."""

    @abstractmethod
    def stat_file(self, path: str) -> FileInfo | None:
        """Return None if `path` is a directory or does not exist."""

    @abstractmethod
    def list_children(self, directory: str = "") -> list[FileInfo | str]:
        """Return the files in `directory` and the paths of its subdirectories. Empty if it does not exist."""

    @abstractmethod
    def open_file(self, path: str, etag: str | None = None) -> BinaryIO:
        """Return a seekable stream. With `etag`, reads raise SourceChangedError once the file's ETag differs."""

    @abstractmethod
    def create_file(self, path: str, resume_key: str | None = None) -> AbstractContextManager[FileWriter]:
        """Write a file atomically: it becomes visible when the `with` block ends without an error.

        `resume_key` identifies the content. An attempt that fails, except with NON_RESUMABLE_ERRORS, keeps its bytes
        for the next attempt with the same `resume_key`, whose writer starts at `offset`.
        """

    @abstractmethod
    def copy_file(self, source: str, target: str) -> None:
        """Copy a file without moving its bytes through this process, where the store can."""

    @abstractmethod
    def publish_copy(self, source: StoredFile, target: str) -> None:
        """Copy a file into a release: verified, durable and, where the store has file modes, read-only.

        Raises ChecksumError, and leaves no such copy, if the content is not the one that `source` describes.
        """

    @abstractmethod
    def update_file(self, path: str, compute_content: Callable[[], bytes | None]) -> None:
        """Write the result of `compute_content`, unless it is None.

        Atomic: at the write, `path` has the content that it had at the call of `compute_content`.
        `compute_content` may be called several times. If it reads another file, use `update_derived_file`.
        """

    @abstractmethod
    def delete_file(self, path: str) -> None:
        """Delete a file, if it exists."""

    def update_derived_file(self, path: str, derive_content: Callable[[], bytes | None]) -> None:
        """`update_file` for content that is a function of other files. A delayed writer cannot leave it stale.

        On S3, an update that rewrites equal content does not fail a concurrent one, so the result is checked.
        """
        while True:
            self.update_file(path, derive_content)
            if self.read_bytes(path) == (content := derive_content()) or content is None:
                return

    def abort_uploads(self, directory: str, cutoff_time: float, dry_run: bool) -> list[int]:
        """Abort the unfinished uploads in `directory` that are idle since `cutoff_time`, and return their sizes.

        Only S3 keeps such uploads indefinitely and outside of its listings.
        """
        return []

    def is_same_file(self, path: str, uri: str, etag: str | None) -> bool:
        """Return whether `path` is the file that has `etag` at `uri`, which may be another URI of it."""
        entry = self.stat_file(path)
        return entry is not None and entry.etag == (etag or "").strip('"')

    def without_fsync(self) -> ObjectStore:
        """Return a view for reproducible files, whose writes need not survive a power failure."""
        return self

    def has_directory(self, directory: str) -> bool:
        return bool(self.list_children(directory))

    def list_files(self, directory: str = "") -> Iterator[FileInfo]:
        """List the files in `directory` recursively."""
        for child in self.list_children(directory):
            yield from [child] if isinstance(child, FileInfo) else self.list_files(child)

    def read_bytes(self, path: str) -> bytes | None:
        """Return a small file's content, or None if it does not exist."""
        with suppress(NotFoundError), self.open_file(path) as stream:
            return stream.read()
        return None

    def read_version(self, path: str, etag: str | None, size: int) -> bytes:
        """Return a small file that was listed with `etag` and `size`. Raises SourceChangedError if it has changed."""
        with self.open_file(path, etag) as stream:
            return stream.read()

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        """`offset` is within the file, and `length` is at least 1. The result is shorter if the file ends first."""
        with self.open_file(path) as stream:
            stream.seek(offset)
            return stream.read(length)

    def write_bytes(self, path: str, data: bytes) -> StoredFile:
        with self.create_file(path) as writer:
            writer.write(data)
        return writer.stored_file

    def publish_bytes(self, path: str, data: bytes) -> None:
        """Write a file of a release: durable and, where the store has file modes, read-only."""
        self.write_bytes(path, data)

    def compute_sha256(self, path: str) -> str:
        with self.open_file(path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    def is_intact(self, file: StoredFile, since: float, listing: Mapping[str, FileInfo] = {}) -> bool:
        """Check `file`, which was intact at the timestamp `since`. Hashes it only if it was modified later."""
        entry = listing.get(file.path) or self.stat_file(file.path)
        if entry is None or entry.size != file.bytes:
            return False
        return entry.modified_time <= since or self.compute_sha256(file.path) == file.sha256
