"""`shardmill.build`."""

import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import shardmill
from shardmill.common.errors import DataError, UsageError
from tests.support.base_package import make_base_program
from tests.support.data import make_pile_records
from tests.support.project import BuiltRelease
from tests.support.servers import wait_until

RECORDS = make_pile_records(20)
SCORERS = """
import os, pathlib, time

def get_lengths(texts):
    return list(map(len, texts))

def block_forever(texts):
    pathlib.Path("started").touch()
    time.sleep(3600)

def append_once(texts):
    if not os.path.exists("appended"):
        pathlib.Path("appended").touch()
        with open(__file__, "a") as file:
            file.write("# edited")
    return get_lengths(texts)
"""
INTERRUPTED_PROGRAM = """
import psutil, shardmill, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
try:
    shardmill.build("corpus.yaml")
except KeyboardInterrupt:
    print(psutil.Process().children(), shardmill.build({"name": "next", "source": "raw"}).manifest["counts"]["read"])
"""


@pytest.fixture(autouse=True)
def working_directory(project, monkeypatch):
    project.write_shard("2025/a.jsonl", RECORDS)
    (project.directory / "scores.py").write_text(SCORERS)
    monkeypatch.chdir(project.directory)


def list_processes(project):
    """Return the other processes that run in the project's directory."""
    processes = psutil.process_iter(["cwd"])
    return [item for item in processes if item.info["cwd"] == str(project.directory) and item.pid != os.getpid()]


def test_dict_and_file_give_one_release_from_concurrent_threads_and_leave_no_process(project, caplog):
    caplog.set_level(logging.INFO, "shardmill")
    settings = {"source": "raw/{partition}", "scorers": {"length": "scores:get_lengths"}, "subset": {"documents": 5}}
    corpora = [project.write_corpus_file(**settings), {"name": "test", "store": Path("other"), **settings}]
    state = dict(os.environ), signal.getsignal(signal.SIGINT), list(logging.getLogger("shardmill").handlers)
    with ThreadPoolExecutor(2) as pool:
        from_file, from_dict = pool.map(shardmill.build, corpora, ["2025", "2025"])
    assert from_dict.location == str(project.directory / "other/releases/test/2025" / from_file.version)
    assert [row["length"] == len(row["text"]) for row in BuiltRelease(from_dict.location).read_rows()] == [True] * 5
    assert f"publish: LATEST is {from_file.version}" in caplog.messages
    assert state == (dict(os.environ), signal.getsignal(signal.SIGINT), logging.getLogger("shardmill").handlers)
    assert not list_processes(project)


def test_stale_plan_is_replaced(project, caplog):
    release = shardmill.build(project.write_corpus_file(scorers={"length": "scores:append_once"}))
    assert "Starting again with a new plan" in caplog.text and len(BuiltRelease(release.location).read_rows()) == 20


@pytest.mark.parametrize(
    ("corpus", "error_type", "message"),
    [
        ({"name": "a", "source": "raw", "subset": {"documnts": 1}}, UsageError, "^subset.documnts: unknown.*documents"),
        ({"name": "a", "source": "raw", "subset": {"documents": 21}}, DataError, "needs 21 documents"),
        ({"name": "a", "source": "raw", "scorers": {"length": len}}, UsageError, "module:function"),
        ("missing.yaml", UsageError, "cannot read the corpus file"),
        (None, UsageError, "a path or a dict"),
    ],
)
def test_error_keeps_its_type_and_message(corpus, error_type, message):
    with pytest.raises(error_type, match=message):
        shardmill.build(corpus)


def test_missing_pipeline_extra_is_a_clear_error(project):
    code = (
        "import shardmill\ntry: shardmill.build('corpus.yaml')\nexcept shardmill.ShardmillError as error: print(error)"
    )
    assert "`pipeline` extra" in make_base_program(project, code)()


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "expected"),
    [(os.kill, signal.SIGINT, "[] 20\n"), (os.killpg, signal.SIGINT, "[] 20\n"), (os.kill, signal.SIGKILL, "")],
    ids=["notebook", "terminal", "killed"],
)
def test_signal_stops_every_process_and_a_later_call_works(project, send_signal, signal_number, expected):
    project.write_corpus_file(scorers={"length": "scores:block_forever"})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED_PROGRAM], **options) as process:
        wait_until((project.directory / "started").exists, "the scorer to start")
        send_signal(process.pid, signal_number)
        assert process.communicate(timeout=90)[0] == expected
    wait_until(lambda: not list_processes(project), "the workers to exit")
