"""Limits how much text the steps and the signatures process at once, over all threads of a process."""

from contextlib import AbstractContextManager
from functools import cache

import pyarrow as pa

from shardmill.common.memory import ByteSemaphore
from shardmill.config.environment import get_affordable_thread_count, get_working_memory

#: The kernels' arrays and the edited copies, for each byte of prose.
BYTES_PER_TEXT_BYTE = 12
#: A batch that is waiting or being processed, and its result.
_THREAD_BYTES = 40_000_000

_get_semaphore = cache(ByteSemaphore)


def get_batch_thread_count(concurrent_shards: float) -> int:
    """Return the threads that memory allows for each of `concurrent_shards`."""
    return get_affordable_thread_count(int(_THREAD_BYTES * concurrent_shards))


def reserve_batch_memory(texts: pa.ChunkedArray) -> AbstractContextManager[None]:
    """A batch with a long document waits for others to finish."""
    return _get_semaphore(get_working_memory() // 2).reserve_bytes(texts.nbytes * BYTES_PER_TEXT_BYTE)
