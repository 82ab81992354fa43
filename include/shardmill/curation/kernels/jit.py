"""Compiles kernels, and caches them in the user's cache directory, so that the installation may be read-only."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from shardmill.common.hashing import compute_digest
from shardmill.config.environment import get_cache_directory


@cache
def _compute_source_digest(file: Path) -> str:
    """numba only checks a function's own file, so it would keep stale code from the modules that the file imports."""
    source = file.read_text("utf-8")
    names = re.findall(r"^from shardmill\.((?:curation\.kernels|dedup)\.\w+) import", source, re.M)
    imported_files = (Path(__file__).parents[2] / f"{name.replace('.', '/')}.py" for name in names)
    return compute_digest(source, list(map(_compute_source_digest, imported_files)))


def _compile_function(function: Any, **options: Any) -> Any:
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    directory = get_cache_directory() / "kernels" / _compute_source_digest(Path(function.__code__.co_filename))[:16]
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if os.access(directory, os.W_OK):  # Otherwise each process compiles its own.
        config: Any = numba.config
        previous_directory, config.CACHE_DIR = config.CACHE_DIR, str(directory)
        kernel.enable_caching()
        config.CACHE_DIR = previous_directory
    return kernel


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call. It runs without the GIL, and without bounds checks."""
    return _compile_function(function)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """For a small function in a hot loop: a call would update the reference counts of its arrays."""
    return _compile_function(function, inline="always")


def compile_subroutine[F: Callable[..., Any]](function: F) -> F:
    """For a function that only kernels call, which is cached with them.

    It updates no reference counts, so it cannot allocate or return arrays.
    """
    return register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)
