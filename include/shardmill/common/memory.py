"""Controls how much freed memory the allocators retain, and how many large items are processed at once."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

#: Parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def release_memory() -> None:
    """Return the buffers that Arrow's pool and glibc have retained to the operating system."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def limit_retained_memory() -> None:
    """Make all threads and Arrow share one heap, from which large buffers go straight back to the operating system."""
    import pyarrow as pa

    pa.set_memory_pool(pa.system_memory_pool())
    with suppress(AttributeError):  # musl has no `mallopt`, and retains little.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


class ByteSemaphore:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._reserved_bytes = max_bytes, 0
        self._released = threading.Condition()

    @contextmanager
    def reserve_bytes(self, byte_count: int) -> Iterator[None]:
        """Wait until `byte_count` bytes are available. A reservation of more than `max_bytes` runs alone."""
        byte_count = min(byte_count, self._max_bytes)
        with self._released:
            self._released.wait_for(lambda: self._reserved_bytes + byte_count <= self._max_bytes)
            self._reserved_bytes += byte_count
        try:
            yield
        finally:
            with self._released:
                self._reserved_bytes -= byte_count
                self._released.notify_all()
