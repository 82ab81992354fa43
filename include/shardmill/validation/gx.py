"""This process's connection to its Great Expectations worker."""

import atexit
import pickle
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from shardmill.common.errors import ServiceError, UsageError

MAX_CACHED_REQUEST_BYTES = 100_000
#: Whether this process ends with its run. Otherwise the worker is kept for the next run.
is_single_run = False

_lock = threading.RLock()
_worker: subprocess.Popen[bytes] | None = None


def start_worker() -> subprocess.Popen[bytes]:
    """Call early: the worker's imports take seconds."""
    global _worker
    with _lock:
        if _worker is None or _worker.poll() is not None:
            command = [sys.executable, "-P", "-Wignore", str(Path(__file__).with_name("gx_worker.py"))]
            _worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return _worker


@atexit.register
def stop_worker() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker:
        worker.kill()
        worker.communicate()


def run_expectations(expectations: list[dict[str, Any]], table: Any) -> list[dict[str, Any]]:
    """Return each expectation's result on the Arrow `table`."""
    request = pickle.dumps((expectations, table), protocol=5)
    # Thousands of small, clean shards send identical requests for the schema's expectations.
    response = (_send_cached_request if len(request) < MAX_CACHED_REQUEST_BYTES else _send_request)(request)
    if isinstance(response, str):
        raise UsageError(response)
    return response


def _send_request(request: bytes) -> list[dict[str, Any]] | str:
    with _lock:
        worker = start_worker()
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(request)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except EOFError, BrokenPipeError:
            raise ServiceError(
                f"Great Expectations exited with status {worker.wait()}. If memory ran out: an expectation that is "
                "not row-wise loads its column for the entire shard."
            ) from None


_send_cached_request = lru_cache(maxsize=512)(_send_request)
