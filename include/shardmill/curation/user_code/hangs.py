"""Decides when a request to a worker has hung."""

import time
from contextlib import suppress

DEFAULT_TIMEOUT_SECONDS = 6 * 3600
MAX_INACTIVE_SECONDS = 300
SAMPLE_INTERVAL_SECONDS = 10


class HangDetector:
    """An explicit `timeout` is the only limit. Without it, a worker that is inactive for minutes has hung too."""

    def __init__(self, pid: int, timeout: float | None) -> None:
        self._pid, self._timeout = pid, timeout
        self._start_time = self._sample_time = self._active_time = time.monotonic()
        self._counters: object = None

    def describe_hang(self) -> str | None:
        """Return the cause, as a sentence without its subject, if the request has hung."""
        now, timeout = time.monotonic(), self._timeout or DEFAULT_TIMEOUT_SECONDS
        if now - self._start_time > timeout:
            return f"timed out after {timeout:,g} s. If it is slow and does not hang, increase `timeout`."
        if self._timeout is None and now - self._sample_time > SAMPLE_INTERVAL_SECONDS:
            counters = self._read_activity_counters()
            # After a gap in the samples, this process or its machine was suspended.
            if counters is None or counters != self._counters or now - self._sample_time > MAX_INACTIVE_SECONDS:
                self._active_time = now
            self._sample_time, self._counters = now, counters
            if now - self._active_time > MAX_INACTIVE_SECONDS:
                return (
                    f"hung: it used no CPU and did no I/O for {MAX_INACTIVE_SECONDS:g} s. "
                    "If it is meant to wait that long, set `timeout`."
                )
        return None

    def _read_activity_counters(self) -> list[object] | None:
        """Return None if they are unknown, or if the worker may be waiting for a server that computes for it."""
        import psutil

        with suppress(psutil.Error):
            worker, counters = psutil.Process(self._pid), list[object]()
            for process in (worker, *worker.children(recursive=True)):
                if any(connection.status == psutil.CONN_ESTABLISHED for connection in process.net_connections()):
                    return None
                counters += [process.pid, process.cpu_times(), psutil.LINUX and process.io_counters()]
            return counters
        return None
