"""Settings from environment variables."""

import os
from collections.abc import Callable
from pathlib import Path

from shardmill.common.errors import UsageError
from shardmill.common.units import parse_bytes, parse_count
from shardmill.config import cgroups

DEFAULT_MEMORY_BYTES = 1_500_000_000
#: Python, Arrow and a tokenizer, with either Great Expectations or numba and DuckDB.
LIBRARY_BYTES = 320_000_000
#: A lower limit may be exceeded, whatever the thread count.
MIN_MEMORY_BYTES = 500_000_000


def get_integer_setting(name: str, parse: Callable[[str], int], default: int) -> int:
    """Return a positive integer from the environment variable `name`."""
    text = os.environ.get(name)
    try:
        value = parse(text) if text else default
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    if value < 1:
        raise UsageError(f"{name}: must be at least 1.")
    return value


def get_thread_count() -> int:
    cpu_count, quota = os.process_cpu_count() or 1, cgroups.read_quotas(cgroups.PROCESS_DIRECTORY).cpu_count
    return get_integer_setting("SHARDMILL_THREADS", parse_count, min(cpu_count, quota or cpu_count))


def get_memory_limit() -> int:
    """The default leaves a fifth of a cgroup's quota free, since a task may exceed its limit by as much."""
    default = max(DEFAULT_MEMORY_BYTES, get_thread_count() * 100_000_000)
    if quota := cgroups.read_quotas(cgroups.PROCESS_DIRECTORY).memory_bytes:
        default = min(default, quota * 4 // 5)
    return get_integer_setting("SHARDMILL_MEMORY", parse_bytes, default)


def get_working_memory() -> int:
    """Return the part of the limit that is left for data."""
    return max((limit := get_memory_limit()) - LIBRARY_BYTES, limit // 4, 1)


def get_affordable_thread_count(bytes_per_thread: int) -> int:
    return max(min(get_thread_count(), get_working_memory() // bytes_per_thread), 1)


def get_tokenizer_thread_count() -> int:
    """Each thread buffers a few row groups of text, their ids, and the tokenizer's cache."""
    return get_affordable_thread_count(80_000_000)


def get_path_setting(name: str, default: Path) -> Path:
    return Path(os.environ.get(name) or default).expanduser().absolute()


def get_cache_directory() -> Path:
    return get_path_setting("XDG_CACHE_HOME", Path("~/.cache")) / "shardmill"


def get_default_store() -> str:
    return os.environ.get("SHARDMILL_STORE") or "data"


def list_corpus_files() -> list[Path]:
    """Return the files at SHARDMILL_CORPORA (a directory, or one file); by default, the bundled ones."""
    package = Path(__file__).parents[1]
    bundled_directory = package / "corpora" if (package / "corpora").is_dir() else package.parent / "corpora"
    location = get_path_setting("SHARDMILL_CORPORA", bundled_directory)
    if not location.is_dir():
        return [location]
    return sorted(path for path in location.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
