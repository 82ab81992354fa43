"""The `shardmill` command. Each command imports what it needs when it runs, so that the others start fast."""

import logging
import os
import signal
import sys
from gc import freeze, set_threshold
from types import FrameType

import typer

from shardmill.cli import check, diff, gc, head, init, inspect, listing, mini, promote, push, run, show, up, verify
from shardmill.common import progress
from shardmill.common.errors import ShardmillError
from shardmill.validation import gx

app = typer.Typer(
    help="Turn raw corpora into checked, tokenized, versioned datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run_corpus)
app.command("init")(init.print_corpus_file)
app.command("check")(check.check_corpus)
app.command("head")(head.print_records)
app.command("mini")(mini.create_mini_shard)
app.command("list")(listing.list_releases)
app.command("show")(show.show_release)
app.command("diff")(diff.print_differences)
app.command("inspect")(inspect.print_samples)
app.command("verify")(verify.verify_files)
app.command("promote")(promote.promote_release)
app.command("push")(push.push_to_hub)
app.command("gc")(gc.collect_garbage)
app.command("up")(up.start_ui)


class _StderrHandler(logging.Handler):
    """Writes to the original stderr, also while Airflow's output is redirected to its log."""

    def __init__(self) -> None:
        super().__init__()
        self.stream = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        if self.stream.isatty():
            from rich.console import Console

            progress.console = Console(file=self.stream, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def emit(self, record: logging.LogRecord) -> None:
        if progress.console:
            progress.console.print(record.getMessage())
        else:
            print(record.getMessage(), file=self.stream)

    def close(self) -> None:
        """Airflow closes every handler when it sets up its own logging."""


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    signal.signal(signal_number, signal.SIG_DFL)  # A second signal terminates the process.
    progress.interrupted.set()
    raise KeyboardInterrupt


def configure_process(log_handler: logging.Handler) -> None:
    progress.log.addHandler(log_handler)
    progress.log.setLevel(logging.INFO)
    progress.log.propagate = False
    gx.is_single_run = True
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_interrupt)
    # Imports and records are millions of objects that live long or hold no cycle; cycle detection is wasted on them.
    set_threshold(200_000, 50, 50)


def main() -> None:
    configure_process(_StderrHandler())
    try:
        app()
    except ShardmillError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        freeze()
