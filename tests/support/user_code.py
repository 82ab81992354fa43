"""Helpers for the tests of scorers and transforms."""

import os
import textwrap

import psutil

from tests.support.steps import load_step

#: `wait_for_peer` returns the process id, once two processes have called it.
BARRIER_SOURCE = """
import os, pathlib, time

def wait_for_peer():
    pathlib.Path(f"{os.getpid()}.pid").touch()
    while len(list(pathlib.Path().glob("*.pid"))) < 2:
        time.sleep(0.01)
    return os.getpid()

"""


def load_transform(directory, body, prelude="", **settings):
    """`body` is that of `def clean(texts)`, and starts on line 3 if `prelude` is one line."""
    (directory / "cleaning.py").write_text(f"{prelude}\ndef clean(texts):\n{textwrap.indent(body, '    ')}\n")
    return load_step({"transform": {"call": "cleaning:clean", **settings}}, directory)


def is_process_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_worker_pids():
    children = [child for child in psutil.Process(os.getpid()).children() if is_process_running(child.pid)]
    return [child.pid for child in children if any(word.endswith("worker_script.py") for word in child.cmdline())]
