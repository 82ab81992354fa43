"""The per-machine cache of downloaded files and uncompressed text.

A dataset takes a lease on all of its entries when it is opened. The lease reserves their space, and prevents their
eviction while any process holds its shared lock. That costs one file descriptor for any number of entries, and the
lease expires when the processes exit.
"""

import errno
import fcntl
import os
import re
import shutil
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from filelock import FileLock

from shardmill.common.errors import AccessError, ServiceError, UsageError
from shardmill.common.hashing import compute_digest
from shardmill.common.units import format_bytes, parse_bytes
from shardmill.config.environment import get_cache_directory, get_integer_setting, get_path_setting

#: A file with any other name is never counted or removed.
_CACHE_FILE_NAME = re.compile(r"shardmill-(?P<key>[0-9a-f]{32})\.(?P<suffix>entry|partial|lock|lease)")
#: The mtime of every complete entry, so that a later write is detected without reading the file.
_COMPLETE_MTIME_SECONDS = 1_000_000_000


class Lease:
    """Reserves `sizes[key]` bytes for each key's entry. `owner` names the dataset in error messages."""

    def __init__(self, owner: str, sizes: dict[str, int]) -> None:
        self.directory = get_path_setting("SHARDMILL_CACHE", get_cache_directory() / "files")
        with self._translate_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / "shardmill-cache.lock"):
                self._reserve_space(owner, sizes)
                path = self._get_path(compute_digest(sizes), "lease")
                if not path.exists():
                    path.write_bytes(msgspec.json.encode(sizes))
                descriptor = os.open(path, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH)

    def ensure_entry(self, key: str, write_entry: Callable[[BinaryIO], object]) -> Path:
        """Return the entry's path. Among concurrent callers, one runs `write_entry` and the others wait for it."""
        path = self._get_path(key, "entry")
        with self._translate_errors():
            if not _is_complete(path):
                self.directory.mkdir(parents=True, exist_ok=True)
                with FileLock(self._get_path(key, "lock")):
                    if not _is_complete(path):
                        _write_atomically(path, write_entry)
            with suppress(PermissionError):  # Only a file's owner may set its timestamps.
                _set_timestamps(path)
        return path

    def _get_path(self, key: str, suffix: str) -> Path:
        return self.directory / f"shardmill-{key}.{suffix}"

    def _reserve_space(self, owner: str, requested: dict[str, int]) -> None:
        leased, stored = self._scan_directory()
        if requested.keys() <= leased.keys():
            return  # A run's next worker must not be rejected because its checkpoints have since filled the disk.
        stored_bytes = {key: sum(stat.st_size for stat in files.values()) for key, files in stored.items()}
        available = shutil.disk_usage(self.directory).free + sum(stored_bytes.values())
        limit = get_integer_setting("SHARDMILL_CACHE_SIZE", parse_bytes, max(available // 2, 1))
        reserved, required = sum((leased | requested).values()), sum(requested.values())
        capacity = min(limit, available)
        if required and reserved > capacity:
            size = format_bytes(capacity)
            cause = f"is limited to {size}" if limit <= available else f"has {size} available on its disk"
            if reserved > required:
                cause += f", of which other open datasets hold {format_bytes(reserved - required)}"
            raise UsageError(
                f"{owner}: needs {format_bytes(required)} in the cache, and {self.directory} {cause}. Raise "
                "SHARDMILL_CACHE_SIZE, put SHARDMILL_CACHE on a larger disk, or stream with `release.dataset(split)`."
            )
        evictable = stored.keys() - leased.keys() - requested.keys()
        excess_bytes = reserved + sum(stored_bytes[key] for key in evictable) - capacity
        for key in sorted(evictable, key=lambda key: max(stat.st_atime_ns for stat in stored[key].values())):
            if excess_bytes > 0 or self._get_path(key, "entry") not in stored[key]:
                excess_bytes -= stored_bytes[key]
                for path in stored[key]:
                    path.unlink(missing_ok=True)

    def _scan_directory(self) -> tuple[dict[str, int], dict[str, dict[Path, os.stat_result]]]:
        """Return, by key, the sizes that active leases reserve and the existing files. Remove expired leases."""
        leased: dict[str, int] = {}
        stored: dict[str, dict[Path, os.stat_result]] = defaultdict(dict)
        for path in list(self.directory.iterdir()):
            if not (match := _CACHE_FILE_NAME.fullmatch(path.name)) or not path.info.is_file(follow_symlinks=False):
                continue
            if match["suffix"] != "lease":
                with suppress(FileNotFoundError):  # Another process has just renamed its partial file.
                    stored[match["key"]][path] = path.stat()
                continue
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    leased |= msgspec.json.decode(file.read(), type=dict[str, int])
        return leased, stored

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error_type = ServiceError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else AccessError
            raise error_type(
                f"{self.directory}: cannot write to the cache ({error.strerror or error}). "
                "Set SHARDMILL_CACHE to a writable directory on a local disk with free space."
            ) from None


def _write_atomically(path: Path, write_entry: Callable[[BinaryIO], object]) -> None:
    path.unlink(missing_ok=True)
    partial_path = path.with_suffix(".partial")
    try:
        with partial_path.open("wb") as file:
            write_entry(file)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power failure could leave zeros in an entry marked as complete.
        _set_timestamps(partial_path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def _set_timestamps(path: Path) -> None:
    """The atime orders entries for eviction, and most file systems do not update it on every read."""
    os.utime(path, (time.time(), _COMPLETE_MTIME_SECONDS))


def _is_complete(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime == _COMPLETE_MTIME_SECONDS
