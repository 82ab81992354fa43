"""Maps a range of rows to the consecutive containers, such as files, that hold them."""

from collections.abc import Iterable, Iterator


def split_range[T](containers: Iterable[tuple[T, int]], start: int, stop: int) -> Iterator[tuple[T, int, int]]:
    """`containers` have their row counts. Yield each that overlaps the range, with the overlap's bounds within it."""
    for container, row_count in containers:
        if start < row_count and stop > 0:
            yield container, max(start, 0), min(stop, row_count)
        start, stop = start - row_count, stop - row_count
