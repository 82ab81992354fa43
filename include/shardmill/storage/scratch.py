"""Private directories for temporary files, and a clear error when their disk is full."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from shardmill.common.errors import ServiceError, ShardmillError
from shardmill.config.environment import get_cache_directory, get_path_setting
from shardmill.storage.durability import DISK_FULL_ERRNOS

#: With less free space than this, an unexplained failure is attributed to the disk.
MIN_FREE_BYTES = 16_000_000


def get_scratch_root() -> Path:
    return get_path_setting("SHARDMILL_SCRATCH", get_cache_directory() / "scratch")


def make_scratch_error(cause: object) -> ServiceError:
    return ServiceError(
        f"{get_scratch_root()}: the scratch disk is full ({cause}). Free some space, or set SHARDMILL_SCRATCH to a "
        "directory on a larger disk, and run again: finished work is kept."
    )


@contextmanager
def translate_scratch_errors() -> Iterator[None]:
    """Libraries such as SQLite report a full disk with their own exceptions, so the free space is checked too."""
    try:
        yield
    except ShardmillError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            raise make_scratch_error(error.strerror) from None
        if get_scratch_root().is_dir() and shutil.disk_usage(get_scratch_root()).free < MIN_FREE_BYTES:
            raise make_scratch_error(type(error).__name__) from None
        raise


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory under SHARDMILL_SCRATCH. Also deletes those that killed processes left."""
    root = get_scratch_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        for lock in root.glob("shardmill-*/in-use"):
            with suppress(OSError), FileLock(lock, timeout=0):
                shutil.rmtree(lock.parent, ignore_errors=True)
        directory = Path(tempfile.mkdtemp(prefix="shardmill-", dir=root))
    except OSError as error:
        raise ServiceError(f"{root}: {error.strerror}. Set SHARDMILL_SCRATCH to a writable directory.") from None
    try:
        # The lock file is renamed only once it is acquired, so that no other process deletes the directory.
        with translate_scratch_errors(), FileLock(directory / "starting"):
            (directory / "starting").rename(directory / "in-use")
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
