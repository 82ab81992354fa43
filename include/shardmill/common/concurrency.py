"""Order-preserving thread pools with bounded memory. Celery's workers cannot start a process pool."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

#: The thread count for I/O-bound work.
MAX_CONCURRENT_REQUESTS = 8
#: The same for a store's requests whose time is mostly latency, and whose responses need little memory.
MAX_CONCURRENT_SMALL_REQUESTS = 32


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int, prefetch_count: int = 2
) -> Generator[R]:
    """`map` on `worker_count` threads, buffering at most `worker_count + prefetch_count` results."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        # `map` refills its buffer before it yields, so the result being yielded is one more.
        yield from pool.map(function, items, buffersize=max(worker_count + prefetch_count - 1, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def map_requests[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    """For a `function` that mostly waits on a service."""
    return map_ordered(function, items, MAX_CONCURRENT_REQUESTS)


def map_small_requests[T, R](function: Callable[[T], R], items: Iterable[T], is_remote: object = True) -> Generator[R]:
    """On a local disk, threads would cost more than the system calls."""
    yield from map_ordered(function, items, MAX_CONCURRENT_SMALL_REQUESTS) if is_remote else map(function, items)


def prefetch_items[T](items: Iterable[T]) -> Generator[T]:
    """Yield `items`, producing each on another thread while the caller processes the previous one."""
    iterator, sentinel = iter(items), object()
    for item in map_ordered(lambda _: next(iterator, sentinel), iter(int, 1), worker_count=1):
        if item is sentinel:
            return
        yield item  # type: ignore[misc]
