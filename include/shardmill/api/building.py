"""`shardmill.build`.

The run has a process of its own, cli/build_process.py. So the caller's signal handlers, loggers and thread settings
stay as they are, concurrent calls share nothing, and the run's workers and memory end with it.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardmill.api.release import Release, open_release
from shardmill.common import errors
from shardmill.common.progress import log

#: How long an interrupted run has to stop its workers and remove its temporary files.
EXIT_GRACE_SECONDS = 5
#: The process finds shardmill, scorers and transforms on the caller's `sys.path`.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from shardmill.cli.build_process import main; main()"


def build(corpus: str | os.PathLike[str] | Mapping[str, Any], partition: str | None = None) -> Release:
    """Build a release as `shardmill run --direct` does, and return it.

    `corpus` is a corpus file's path, or its content as a dict whose relative paths start at the working directory.
    Progress goes to the logger `shardmill`.
    """
    if not isinstance(corpus, str | os.PathLike | Mapping) or not isinstance(partition, str | None):
        raise errors.UsageError("build: `corpus` must be a path or a dict, and `partition` a string or None.")
    request = json.dumps([corpus, partition], default=_encode_value).encode() + b"\n"
    command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout
    result: dict[str, Any] = {}
    try:
        with suppress(BrokenPipeError):
            process.stdin.write(request)
            process.stdin.flush()
        for line in process.stdout:
            if "log" not in (message := json.loads(line) if line.endswith(b"\n") else {}):
                result = message
                break
            log.log(message["level"], "%s", message["log"])
    finally:
        _stop_process(process)
    if "location" in result:
        return open_release(result["location"])
    if "interrupted" in result:
        raise KeyboardInterrupt
    if "error" in result:
        raise errors.restore_error(getattr(errors, result["type"]), result["error"])
    raise errors.ServiceError(
        f"build: the run's process exited with status {process.returncode}; see its stderr. "
        "If memory ran out, lower SHARDMILL_MEMORY. Finished work is kept."
    )


def _encode_value(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise errors.UsageError(
        f"build: `corpus` holds a value of type {type(value).__name__}. Use strings, numbers, paths, lists and dicts, "
        "and name a function as 'module:function'."
    )


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    """A byte stops an unfinished run. Closing the pipe is not enough, since a forked process may hold it too."""
    try:
        with suppress(subprocess.TimeoutExpired):
            assert process.stdin
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), b"\n")
            process.communicate(timeout=EXIT_GRACE_SECONDS)
    finally:
        process.kill()
        process.wait()
