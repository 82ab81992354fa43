"""Progress of a stage: a bar on a terminal, else log lines with the rate and the remaining time."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from shardmill.common.units import format_bytes

if TYPE_CHECKING:
    from rich.console import Console

log = logging.getLogger("shardmill")
ProgressCallback = Callable[[int], None]

#: Set by the command when stderr is a terminal.
console: Console | None = None
#: Set on Ctrl-C. Worker threads stop at their next progress callback.
interrupted = threading.Event()

LOG_INTERVAL_SECONDS = 10


@contextmanager
def track_progress(stage: str, total_bytes: int) -> Iterator[ProgressCallback]:
    """Yield a thread-safe callback that takes the number of bytes processed since its last call."""
    start_time = last_log_time = time.monotonic()
    completed_bytes, lock = 0, threading.Lock()

    def format_status() -> str:
        rate = completed_bytes / max(time.monotonic() - start_time, 1e-3)
        eta = timedelta(seconds=round(max(total_bytes - completed_bytes, 0) / max(rate, 1)))
        return f"{format_bytes(completed_bytes)} of {format_bytes(total_bytes)}, {format_bytes(rate)}/s, {eta} left"

    with _open_progress_bar(stage, total_bytes) as update_bar:

        def report_progress(byte_count: int) -> None:
            nonlocal completed_bytes, last_log_time
            if interrupted.is_set():
                raise KeyboardInterrupt
            with lock:
                completed_bytes += byte_count
                if update_bar:
                    update_bar(completed_bytes, format_status())
                elif time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                    last_log_time = time.monotonic()
                    log.info("%s: %s", stage, format_status())

        yield report_progress
    log.info("%s: %s in %.1f s", stage, format_bytes(total_bytes), time.monotonic() - start_time)


@contextmanager
def _open_progress_bar(stage: str, total_bytes: int) -> Iterator[Callable[[int, str], None] | None]:
    if console is None:
        yield None
        return
    from rich.progress import BarColumn, Progress

    columns = ("{task.description}", BarColumn(), "{task.fields[status]}")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(stage, total=total_bytes or None, status="")
        yield lambda completed_bytes, status: bar.update(task, completed=completed_bytes, status=status)
