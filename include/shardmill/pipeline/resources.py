"""Applies SHARDMILL_THREADS and SHARDMILL_MEMORY to the libraries of the process that runs the stages."""

from functools import lru_cache

import pyarrow as pa

from shardmill.common.memory import limit_retained_memory, release_memory
from shardmill.common.progress import log
from shardmill.common.units import format_bytes
from shardmill.config.environment import DEFAULT_MEMORY_BYTES, MIN_MEMORY_BYTES, get_memory_limit, get_thread_count
from shardmill.validation import gx


@lru_cache(1)
def _apply_limits(thread_count: int, memory_limit: int) -> None:
    """DuckDB gets its threads per connection. The tokenizer and the numba kernels run on their callers' threads."""
    pa.set_cpu_count(thread_count)
    if memory_limit < DEFAULT_MEMORY_BYTES:
        limit_retained_memory()
    if memory_limit < MIN_MEMORY_BYTES:
        log.warning(
            "The memory limit is %s, but a run may need %s. Raise SHARDMILL_MEMORY, or the container's memory quota.",
            *map(format_bytes, (memory_limit, MIN_MEMORY_BYTES)),
        )


def configure_libraries() -> None:
    """Call it before the first threads start, since each keeps the heap that it is given."""
    _apply_limits(get_thread_count(), get_memory_limit())


def prepare_stage(is_validated: bool) -> None:
    """Free what the earlier stages have left. With `is_validated`, no later stage needs Great Expectations."""
    if is_validated and gx.is_single_run:
        gx.stop_worker()
    release_memory()
    configure_libraries()
