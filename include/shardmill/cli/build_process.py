"""The process that `shardmill.build` starts.

It reads one JSON line from stdin. It writes a JSON line for each log record to stdout, and then one for the result.
Further input, or the end of the input, interrupts it.
"""

import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardmill.cli import configure_process
from shardmill.cli.options import load_corpus_file, require_pipeline
from shardmill.cli.run import retry_stale_plans
from shardmill.common import errors
from shardmill.common.pandas_import import defer_pandas_import
from shardmill.common.progress import interrupted
from shardmill.validation import gx

#: Ctrl-C in a terminal reaches this process and its parent, and must interrupt the run only once.
SIGNAL_WAIT_SECONDS = 0.1


class _PipeHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def send_message(self, **message: Any) -> None:
        with suppress(BrokenPipeError):
            self._pipe.write(json.dumps(message) + "\n")
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send_message(log=record.getMessage(), level=record.levelno)


def _interrupt_on_input() -> None:
    os.read(0, 1)
    if not interrupted.wait(SIGNAL_WAIT_SECONDS):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _build_release(corpus: str | dict[str, Any], partition: str | None) -> str:
    require_pipeline()
    gx.start_worker()
    from shardmill.config.corpus_values import validate_corpus
    from shardmill.pipeline.direct import run_direct

    validated = validate_corpus(corpus) if isinstance(corpus, dict) else load_corpus_file(Path(corpus))
    if validated.mix:
        gx.stop_worker()
    defer_pandas_import()
    return retry_stale_plans(lambda: run_direct(validated if isinstance(corpus, dict) else Path(corpus), partition))


def main() -> None:
    handler, result = _PipeHandler(), dict[str, Any]()
    try:
        configure_process(handler)
        corpus, partition = json.loads(sys.stdin.readline())
        threading.Thread(target=_interrupt_on_input, daemon=True).start()
        result = {"location": _build_release(corpus, partition)}
    except errors.ShardmillError as error:
        error_type = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
        result = {"error": str(error), "type": error_type.__name__}
    except KeyboardInterrupt:
        result = {"interrupted": True}
    finally:
        interrupted.set()  # Nothing is left to interrupt but the exit handlers, which stop the workers.
        handler.send_message(**result)
