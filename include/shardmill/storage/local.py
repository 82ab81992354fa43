"""A store in a local directory."""

import errno
import hashlib
import io
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from shardmill.common.errors import AccessError, NotFoundError, ServiceError, SourceChangedError
from shardmill.common.locations import make_absolute
from shardmill.storage.base import NON_RESUMABLE_ERRORS, ChecksumError, FileInfo, FileWriter, ObjectStore, StoredFile
from shardmill.storage.durability import (
    DISK_FULL_ERRNOS,
    create_directory_durably,
    fsync_path,
    replace_durably,
    start_writeback,
)

#: Releases share files through hard links, and adding or removing a link changes the ctime of all of them.
_RELEASE_PATH_PATTERN = re.compile(r"/releases/[^/]+/[^/]+/[0-9a-f]{12}/")
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

MAX_OPEN_ATTEMPTS = 100


def _compute_etag(path: object, status: os.stat_result) -> str:
    """The ctime reveals an edit that preserves size and mtime. A release's read-only files do not need it."""
    ctime = 0 if _RELEASE_PATH_PATTERN.search(str(path)) else status.st_ctime_ns
    return f"{status.st_size}-{status.st_mtime_ns}-{ctime}-{status.st_ino}"


def _describe_file(path: str, location: object, status: os.stat_result) -> FileInfo | None:
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileInfo(path, status.st_size, _compute_etag(location, status), status.st_mtime, None, status.st_nlink)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise NotFoundError(f"{path}: {error.strerror}.") from None
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise ServiceError(
                f"{path.parent}: the disk is full ({error.strerror}). Free some space, for example with "
                "`shardmill gc`, and run again: finished work is kept."
            ) from None
        error_type = ServiceError if error.errno in (errno.EIO, errno.ESTALE, errno.EMFILE) else AccessError
        raise error_type(f"{path}: {error.strerror}.") from None


def _make_read_only(path: Path) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & _WRITE_BITS:  # chmod changes the ctime, and so the ETag, of every link to the inode.
        path.chmod(mode & ~_WRITE_BITS)


def _try_make_read_only(path: Path) -> None:
    """FAT and some network file systems have no file modes."""
    try:
        _make_read_only(path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENOSYS):
            raise


def _verify_checksum(path: Path, expected: StoredFile) -> None:
    with path.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != expected.sha256:
            raise ChecksumError(expected.path, expected.sha256)


def _make_partial_path(target: Path, tag: str | None = None) -> Path:
    return target.with_name(f".{target.name[:50]}.{tag or secrets.token_hex(8)}.partial")


class _PinnedFile(io.FileIO):
    """Reads raise SourceChangedError once the file's ETag differs from `etag`."""

    etag: str

    def readinto(self, buffer: Any) -> int | None:
        return self._require_unchanged(super().readinto(buffer))

    def readall(self) -> bytes:
        return self._require_unchanged(super().readall())

    def _require_unchanged[T](self, result: T) -> T:
        if _compute_etag(self.name, os.fstat(self.fileno())) != self.etag:
            raise SourceChangedError(str(self.name))
        return result


class LocalStore(ObjectStore):
    account = ""

    def __init__(self, root: Path, is_durable: bool = True) -> None:
        self.root, self._is_durable, self._prefix = root, is_durable, f"{root}/".replace("//", "/")

    @classmethod
    def open_root(cls, uri: str, get_client: Callable[[str | None], Any]) -> tuple[ObjectStore, str]:
        return cls(Path("/")), make_absolute(uri).lstrip("/")

    def without_fsync(self) -> LocalStore:
        return LocalStore(self.root, is_durable=False)

    def get_uri(self, path: str = "") -> str:
        # For a directory of small files, pathlib would take longer than the system calls.
        is_normalized = "//" not in (enclosed := f"/{path}/") and "/./" not in enclosed
        return self._prefix + path if is_normalized else str(self.root / path)

    def get_substore(self, directory: str) -> LocalStore:
        return LocalStore(self.root / directory)

    def stat_file(self, path: str) -> FileInfo | None:
        with suppress(NotFoundError), _translate_errors(file := self.root / path):
            return _describe_file(path, file, file.stat())
        return None

    def list_children(self, directory: str = "") -> list[FileInfo | str]:
        children: list[FileInfo | str] = []
        with suppress(NotFoundError), _translate_errors(self.root / directory):
            for child in sorted(os.scandir(self.root / directory), key=lambda child: child.name):
                path = f"{directory}/{child.name}".lstrip("/")
                if child.is_dir():
                    children.append(path)
                    continue
                try:
                    entry = _describe_file(path, child.path, child.stat())
                except OSError:
                    entry = self.stat_file(path)  # It raises unless the file is missing.
                if entry or child.is_symlink():
                    # A broken link is listed, so that reading it fails: a shard on an unmounted disk is not skipped.
                    children.append(entry or FileInfo(path, 0, "broken link", 0))
        return children

    def has_directory(self, directory: str) -> bool:
        return (self.root / directory).is_dir()

    def read_version(self, path: str, etag: str | None, size: int) -> bytes:
        """With half the system calls of a file object. After any anomaly, that one raises the right error."""
        with suppress(OSError):
            descriptor = os.open(location := self.get_uri(path), os.O_RDONLY)
            try:
                data, status = os.read(descriptor, size + 1), os.fstat(descriptor)
            finally:
                os.close(descriptor)
            if len(data) == size and _compute_etag(location, status) == etag:
                return data
        return super().read_version(path, etag, size)

    def open_file(self, path: str, etag: str | None = None) -> BinaryIO:
        with _translate_errors(self.root / path):
            if etag is None:
                return (self.root / path).open("rb")
            file = _PinnedFile(self.root / path)
        file.etag = etag
        return io.BufferedReader(file)

    @contextmanager
    def create_file(self, path: str, resume_key: str | None = None) -> Iterator[FileWriter]:
        target = self.root / path
        partial_path = _make_partial_path(target, resume_key)

        def create_directory() -> None:
            if self._is_durable:
                create_directory_durably(target.parent)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)

        def open_partial_file(remaining_attempts: int = MAX_OPEN_ATTEMPTS) -> BinaryIO:
            """`delete_file` in another process may remove the directory while it is still empty."""
            try:
                create_directory()
                return partial_path.open("ab", buffering=0)
            except FileNotFoundError, FileExistsError:
                if remaining_attempts == 1:
                    raise
                return open_partial_file(remaining_attempts - 1)

        with ExitStack() as stack:
            with _translate_errors(target):
                if resume_key:
                    from filelock import FileLock

                    create_directory()
                    lock_path = partial_path.with_suffix(".lock")
                    stack.enter_context(FileLock(lock_path))
                    stack.callback(lock_path.unlink, missing_ok=True)
                file = stack.enter_context(open_partial_file())

            def write_data(data: memoryview) -> None:
                with _translate_errors(target):
                    size = len(data)
                    while data:
                        data = data[file.write(data) :]
                    start_writeback(file, size)

            try:
                yield FileWriter(path, write_data, file.tell())
                with _translate_errors(target):
                    (replace_durably if self._is_durable else Path.replace)(partial_path, target)
            except BaseException as error:
                if not resume_key or isinstance(error, NON_RESUMABLE_ERRORS):
                    partial_path.unlink(missing_ok=True)
                raise

    def copy_file(self, source: str, target: str) -> None:
        with self._replace_atomically(target) as partial_path:
            try:
                partial_path.hardlink_to(self.root / source)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(self.root / source, partial_path)

    def publish_copy(self, source: StoredFile, target: str) -> None:
        source_path, target_path = self.root / source.path, self.root / target
        with _translate_errors(target_path), suppress(FileNotFoundError):
            if target_path.samefile(source_path):  # Linking it again would change its ETag.
                _verify_checksum(target_path, source)
                _try_make_read_only(target_path)
                fsync_path(target_path)
                fsync_path(target_path.parent)
                return
        with self._replace_atomically(target) as partial_path:
            try:
                partial_path.hardlink_to(source_path)
                _make_read_only(partial_path)
            except OSError:  # The file system has no hard links, or another user owns the inode.
                partial_path.unlink(missing_ok=True)
                shutil.copyfile(source_path, partial_path)
                _try_make_read_only(partial_path)
            _verify_checksum(partial_path, source)

    def publish_bytes(self, path: str, data: bytes) -> None:
        with self._replace_atomically(path) as partial_path:
            partial_path.write_bytes(data)
            _try_make_read_only(partial_path)

    def update_file(self, path: str, compute_content: Callable[[], bytes | None]) -> None:
        from filelock import FileLock

        directory = (self.root / path).parent
        with ExitStack() as stack:
            with _translate_errors(directory):
                create_directory_durably(directory)
                # The kernel releases the lock of a killed process. The mode lets other users acquire it.
                stack.enter_context(FileLock(directory / ".lock", mode=0o666))
            if (content := compute_content()) is not None:
                self.write_bytes(path, content)

    @contextmanager
    def _replace_atomically(self, path: str) -> Iterator[Path]:
        """Yield a temporary path, whose file durably replaces `path` if the block succeeds."""
        target = self.root / path
        partial_path = _make_partial_path(target)
        with _translate_errors(target):
            create_directory_durably(target.parent)
            try:
                yield partial_path
                replace_durably(partial_path, target)
            finally:
                partial_path.unlink(missing_ok=True)

    def delete_file(self, path: str) -> None:
        with _translate_errors(self.root / path):
            (self.root / path).unlink(missing_ok=True)
        with suppress(OSError):
            for directory in Path(path).parents[:-2]:
                (self.root / directory).rmdir()
