"""The workers between two calls. They outlast a plan's objects, since each task in a process opens the plan again."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from shardmill.curation.user_code.worker import Worker

IDLE_TIMEOUT_SECONDS = 120
#: For a worker to flush its files and run its `atexit` handlers.
EXIT_GRACE_SECONDS = 2


class WorkerKey(NamedTuple):
    directory: Path
    label: str
    #: Of everything else that a loaded worker depends on.
    digest: str


class _IdleWorker(NamedTuple):
    key: WorkerKey
    worker: Worker
    expiry_time: float


class IdleWorkers:
    def __init__(self) -> None:
        self._lock, self._entries = threading.Lock(), list[_IdleWorker]()
        self._has_expiry_thread = False

    def add_worker(self, key: WorkerKey, worker: Worker) -> None:
        with self._lock:
            self._entries.append(_IdleWorker(key, worker, time.monotonic() + IDLE_TIMEOUT_SECONDS))
            if not self._has_expiry_thread:
                self._has_expiry_thread = True
                threading.Thread(target=self._stop_expired_workers, daemon=True).start()

    def take_worker(self, key: WorkerKey) -> Worker | None:
        """Return the most recently used one, so that the workers that are not needed expire."""
        with self._lock:
            for entry in reversed(self._entries):
                if entry.key == key and entry.worker.is_running:
                    self._entries.remove(entry)
                    return entry.worker
        return None

    def stop_superseded_workers(self, key: WorkerKey) -> None:
        """Stop those of another corpus directory, and those of another version of the function."""
        self._stop_workers(
            lambda entry: entry.key.directory != key.directory or (entry.key.label == key.label and entry.key != key)
        )

    def stop_all_workers(self) -> None:
        self._stop_workers(lambda _: True)

    def reset_after_fork(self) -> None:
        """A forked child must neither use its parent's workers nor keep their watchdogs waiting."""
        for entry in self._entries:
            entry.worker.close_descriptors()
        self._lock, self._entries, self._has_expiry_thread = threading.Lock(), [], False

    def _stop_workers(self, should_stop: Callable[[_IdleWorker], bool]) -> None:
        with self._lock:
            stopped = list(filter(should_stop, self._entries))
            self._entries = [entry for entry in self._entries if entry not in stopped]
        for entry in stopped:
            entry.worker.request_exit()
        deadline = time.monotonic() + EXIT_GRACE_SECONDS
        for entry in stopped:
            entry.worker.stop_process(max(deadline - time.monotonic(), 0))

    def _stop_expired_workers(self) -> None:
        while True:
            time.sleep(min(IDLE_TIMEOUT_SECONDS, 1))
            self._stop_workers(lambda entry: entry.expiry_time < time.monotonic())
            with self._lock:
                if not self._entries:
                    self._has_expiry_thread = False
                    return


idle_workers = IdleWorkers()
atexit.register(idle_workers.stop_all_workers)
os.register_at_fork(after_in_child=idle_workers.reset_after_fork)
