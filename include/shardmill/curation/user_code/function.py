"""A user's function: splits each batch into calls, and runs them on worker processes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from math import ceil
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.common import progress
from shardmill.common.errors import DataError, UsageError
from shardmill.config.user_code import UserCodeSettings
from shardmill.curation.user_code.idle_workers import idle_workers
from shardmill.curation.user_code.loader import FunctionLoader, get_worker_count
from shardmill.curation.user_code.worker import POLL_INTERVAL_SECONDS, Worker, WorkerError, WorkerHangError

MAX_TEXTS_PER_CALL = 1024
#: A batch is split into calls of about this size, so that a small corpus uses several workers too.
TARGET_TEXTS_PER_CALL, TARGET_BYTES_PER_CALL = 128, 128 << 10
#: Unless MAX_TEXTS_PER_CALL requires more. Each call has a fixed cost.
MAX_CALLS_PER_BATCH = 8
#: Calls queue for the first worker, in total for as long as it took to load or this long, before others start.
MAX_SCALE_UP_DELAY_SECONDS = 1.0


def split_calls(texts: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """The result depends on `texts` alone: a model's output may vary with the other texts of a call."""
    target_count = ceil(max(len(texts) / TARGET_TEXTS_PER_CALL, texts.nbytes / TARGET_BYTES_PER_CALL))
    call_count = max(min(target_count, MAX_CALLS_PER_BATCH, len(texts)), ceil(len(texts) / MAX_TEXTS_PER_CALL), 1)
    bounds = (len(texts) * index // call_count for index in range(call_count + 1))
    return [texts[start:end] for start, end in pairwise(bounds)]


def _check_interrupted() -> None:
    if progress.interrupted.is_set():
        raise KeyboardInterrupt


class UserFunction:
    def __init__(self, name: str, settings: UserCodeSettings, directory: Path, fingerprint: str) -> None:
        """Load the function in one worker. Raise if it does not load, or if its files do not match `fingerprint`."""
        self._role = settings.role
        self._loader = loader = FunctionLoader(name, settings, directory, fingerprint)
        idle_workers.stop_superseded_workers(loader.key)
        start_time = time.monotonic()
        try:
            worker = idle_workers.take_worker(loader.key) or loader.start_worker(_check_interrupted)
        except WorkerError as error:
            hint = "\nInstall it, or set `python` to an environment that has it." * ("No module named" in str(error))
            raise UsageError(f"cannot load {settings.call}. It {error}{hint}") from None
        idle_workers.add_worker(loader.key, worker)
        self._scale_up_delay = min(time.monotonic() - start_time, MAX_SCALE_UP_DELAY_SECONDS)
        self._worker_released = threading.Condition()
        #: The workers that are starting or running a call.
        self._active_count, self._is_at_capacity = 0, False
        # Each thread uses one worker at a time, so this also limits the number of workers.
        self._executor = ThreadPoolExecutor(worker_count := get_worker_count(settings))
        self._max_hang_count = max(worker_count, 2)
        self._consecutive_hangs: list[str] = []

    def map_texts(self, texts: pa.ChunkedArray) -> list[Any]:
        """Return one value per text, in the form that worker_script.py gives it. This method is thread-safe."""
        is_cancelled = threading.Event()
        try:
            results = self._executor.map(partial(self._run_call, is_cancelled), split_calls(texts))
            values = list(chain.from_iterable(results))
        except WorkerError as error:
            raise DataError(f"the {self._loader.label} {error}") from None
        finally:
            is_cancelled.set()
        self._loader.check_files()  # The function may have read a file only during these calls.
        return values

    def _run_call(self, is_cancelled: threading.Event, texts: pa.ChunkedArray) -> list[Any]:
        def check_cancelled() -> None:
            _check_interrupted()
            if is_cancelled.is_set():
                raise CancelledError
            # Otherwise each queued batch and each later shard would wait for its own timeout.
            if len(hangs := self._consecutive_hangs) >= self._max_hang_count:
                raise WorkerError(f"was stopped after {len(hangs)} consecutive calls hung. The last one {hangs[-1]}")

        check_cancelled()
        worker = self._acquire_worker(check_cancelled)
        try:
            values = self._loader.send_request(worker, (self._role, *_get_buffers(texts)), check_cancelled)
        except BaseException as error:
            if isinstance(error, WorkerHangError):
                self._consecutive_hangs.append(str(error))
            worker.stop_process()
            self._release_worker(None)
            raise
        self._consecutive_hangs = []
        self._release_worker(worker)
        return values

    def _acquire_worker(self, check_cancelled: Callable[[], None]) -> Worker:
        """If no additional worker loads, as with a lock or a full GPU, the calls share those that did."""
        with self._worker_released:
            while not (worker := idle_workers.take_worker(self._loader.key)) and self._should_wait():
                start_time = time.monotonic()
                self._worker_released.wait(POLL_INTERVAL_SECONDS)
                self._scale_up_delay -= time.monotonic() - start_time
                check_cancelled()
            is_retry, self._active_count = self._is_at_capacity, self._active_count + 1
        try:
            return worker or self._loader.start_worker(check_cancelled)
        except BaseException as error:
            self._release_worker(None)
            if not isinstance(error, WorkerError):
                raise
            if is_retry:
                raise WorkerError(f"did not load in a new worker. It {error}") from None
            progress.log.warning("The %s gets no more workers: one did not load. It %s", self._loader.label, error)
            self._is_at_capacity = True
        return self._acquire_worker(check_cancelled)

    def _should_wait(self) -> bool:
        return bool(self._active_count) and (self._is_at_capacity or self._scale_up_delay > 0)

    def _release_worker(self, worker: Worker | None) -> None:
        with self._worker_released:
            if worker:
                idle_workers.add_worker(self._loader.key, worker)
            self._active_count -= 1
            self._worker_released.notify()


def _get_buffers(texts: pa.ChunkedArray) -> tuple[bytes, list[int]]:
    """The worker decodes the texts, since this process would hold the GIL to do it."""
    array = pa.concat_arrays(texts.chunks)  # A copy, whose offsets start at 0.
    _, offset_buffer, data_buffer = array.buffers()
    offsets = memoryview(offset_buffer).cast("i")[: len(array) + 1].tolist()
    return data_buffer[: offsets[-1]].to_pybytes(), offsets
