"""Flushing local files and directory entries, so that they survive a power failure."""

import errno
import os
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

WRITEBACK_BYTES = 8 << 20
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: Some network and FUSE file systems reject fsync, and a directory may be writable without being readable.
_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF, errno.EACCES)


def fsync_path(path: Path) -> None:
    """Flush a file's content or a directory's entries."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def start_writeback(file: BinaryIO, written_bytes: int) -> None:
    """Call it after each write. The disk then works while the file is computed, and a later fsync does not wait.

    For dirty pages, Linux starts their writeback on this advice, and keeps them cached.
    """
    if sys.platform == "linux":
        end = file.tell()
        start, stop = (offset - offset % WRITEBACK_BYTES for offset in (end - written_bytes, end))
        if start < stop:
            with suppress(OSError):
                os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def create_directory_durably(directory: Path) -> None:
    missing_paths = list(takewhile(lambda ancestor: not ancestor.exists(), [directory, *directory.parents]))
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing_paths:
        fsync_path(path.parent)


def replace_durably(source: Path, target: Path) -> None:
    """Rename `source`. After a crash, `target` has either its previous content or all of the new one."""
    fsync_path(source)
    source.replace(target)
    fsync_path(target.parent)
