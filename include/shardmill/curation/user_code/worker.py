"""One worker process, from its parent's side: requests, crashes and timeouts."""

import os
import pickle
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shardmill.curation.user_code import worker_script
from shardmill.curation.user_code.hangs import HangDetector

POLL_INTERVAL_SECONDS = 0.1
SOCKET_BUFFER_BYTES = 1 << 20
MAX_STACK_LINES = 20
#: Its stdin closes when this process ends, however it ends. A thread in the worker would need the GIL to react.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", "read line; kill -KILL 0"]


class WorkerError(Exception):
    """The message is a sentence without its subject."""


class WorkerHangError(WorkerError):
    pass


class Response(NamedTuple):
    error_message: str | None
    values: list[Any]
    #: The modules that the request imported from the corpus file's directory.
    imported_files: list[str]


class Worker:
    """It shares a new process group with its watchdog and its own children, so that all of them end together."""

    def __init__(self, python: str, directory: Path, variables: dict[str, str]) -> None:
        self._stack_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, worker_socket = socket.socketpair()
        for endpoint in (self._socket, worker_socket):
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        self._socket.settimeout(POLL_INTERVAL_SECONDS)
        self._watchdog = subprocess.Popen(_WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0)
        descriptors = worker_socket.fileno(), self._stack_file.fileno()
        with worker_socket:
            try:
                self._process = subprocess.Popen(
                    [python, worker_script.__file__, "serve", *map(str, descriptors)],
                    cwd=directory,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # The command's stdout holds only its result.
                    pass_fds=descriptors,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                self._watchdog.communicate()
                self.close_descriptors()
                raise WorkerError(f"could not be started: {error}") from None

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_request(self, request: object, timeout: float | None, check_cancelled: Callable[[], None]) -> Response:
        """`check_cancelled` is called while waiting, and may raise. After any error, the worker must be stopped."""
        detector = HangDetector(self._process.pid, timeout)

        def transfer_bytes(transfer: Callable[[memoryview], int], buffer: bytes | bytearray) -> None:
            remaining = memoryview(buffer)
            while remaining:
                try:
                    byte_count = transfer(remaining)
                except TimeoutError:
                    check_cancelled()
                    if not self.is_running:  # A forked child of the worker keeps the socket open.
                        raise self._make_crash_error() from None
                    if cause := detector.describe_hang():
                        raise self._make_hang_error(cause) from None
                    continue
                except ConnectionError:
                    byte_count = 0
                if not byte_count:
                    raise self._make_crash_error()
                remaining = remaining[byte_count:]

        transfer_bytes(self._socket.send, pickle.dumps(request, worker_script.PICKLE_PROTOCOL))
        transfer_bytes(self._socket.recv_into, header := bytearray(worker_script.HEADER_BYTES))
        transfer_bytes(self._socket.recv_into, body := bytearray(int.from_bytes(header, "little")))
        return Response(*pickle.loads(body))

    def request_exit(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def stop_process(self, grace_seconds: float = 0) -> None:
        """Kill the process group, once the worker has exited or `grace_seconds` have passed."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._process.kill()  # It may have left the group.
        self.close_descriptors()
        self._process.wait()
        self._watchdog.wait()

    def close_descriptors(self) -> None:
        assert self._watchdog.stdin
        for file in (self._socket, self._stack_file, self._watchdog.stdin):
            file.close()

    def _make_crash_error(self) -> WorkerError:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return WorkerError("crashed: it closed the socket of its worker process.")
        if status >= 0:
            return WorkerError(f"crashed: its process exited with status {status}.")
        hint = " If memory ran out, lower `workers`." if status == -signal.SIGKILL else ""
        name = signal.Signals(-status).name if -status in signal.Signals else f"signal {-status}"
        return WorkerError(f"crashed: its process was killed by {name}.{hint}{self._read_stack()}")

    def _make_hang_error(self, cause: str) -> WorkerError:
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(2 * POLL_INTERVAL_SECONDS)
        return WorkerHangError(f"{cause}{self._read_stack()}")

    def _read_stack(self) -> str:
        """Return the user's frames of what `faulthandler` has written."""
        lines = os.pread(self._stack_file.fileno(), 1 << 16, 0).decode(errors="replace").splitlines()
        internal_files = (worker_script.__file__, "<frozen importlib", "importlib/__init__.py")
        frames = [line for line in lines if line.startswith("  File ") and not any(map(line.count, internal_files))]
        return "\n".join(["\nStack (most recent call first):", *frames[:MAX_STACK_LINES]]) if frames else ""
