"""Worker processes that crash, hang, or are no longer needed."""

import signal
import socket
import subprocess

import pytest

from shardmill.common.errors import DataError, UsageError
from shardmill.curation.user_code import hangs, idle_workers
from tests.support.data import make_texts
from tests.support.project import COMMAND
from tests.support.servers import wait_until
from tests.support.steps import get_edited_texts, process_texts
from tests.support.user_code import is_process_running, list_worker_pids, load_transform

IMPORTS = "import ctypes, os, re, resource, socket, subprocess, sys, threading, time"
#: It holds the GIL.
ENDLESS_MATCH = "re.match('(a+)+$', 'a' * 99 + 'b')"
FAILURES = [
    ("os._exit(7)", "crashed: its process exited with status 7"),
    ("os.kill(os.getpid(), 9)", "crashed: its process was killed by SIGKILL. If memory ran out"),
    (
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)",
        '(?s:crashed.*SIGSEGV.*cleaning.py", line)',
    ),
    ("os._exit(7) if os.fork() else time.sleep(600)", "crashed: its process exited with status 7"),
    (ENDLESS_MATCH, '(?s:timed out after 1.5 s.*cleaning.py", line)'),
]


@pytest.mark.parametrize(("statement", "cause"), FAILURES)
def test_failure_in_a_call_is_named_and_the_next_call_gets_a_new_worker(tmp_path, statement, cause):
    timeout = 1.5 if statement == ENDLESS_MATCH else None
    step = load_transform(tmp_path, f"if texts == ['bad']:\n    {statement}\nreturn ['new']", IMPORTS, timeout=timeout)
    with pytest.raises(DataError, match=f"^the transform {cause}"):
        process_texts(step, ["bad"])
    assert get_edited_texts(step, ["good"]) == ["new"]


@pytest.mark.parametrize(("statement", "cause"), FAILURES)
def test_failure_at_load_is_named(tmp_path, statement, cause):
    timeout = 1.5 if statement == ENDLESS_MATCH else None
    with pytest.raises(UsageError, match=f"cannot load cleaning:clean. It {cause}"):
        load_transform(tmp_path, "pass", f"{IMPORTS}\n{statement}", timeout=timeout)
    assert not list_worker_pids()


def test_function_that_loads_only_once_runs_in_one_worker(tmp_path, caplog):
    prelude = f"{IMPORTS}\nif os.path.exists('lock'): raise MemoryError\nos.mkdir('lock')"
    step = load_transform(tmp_path, "time.sleep(1.5)\nreturn [str(os.getpid())] * len(texts)", prelude, workers=2)
    pids = process_texts(step, make_texts(200)).edited_text.to_pylist()
    assert (len(pids), len(set(pids))) == (200, 1)
    assert "gets no more workers" in caplog.text and "MemoryError" in caplog.text


@pytest.fixture
def short_inactivity_limit(monkeypatch):
    monkeypatch.setattr(hangs, "SAMPLE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(hangs, "MAX_INACTIVE_SECONDS", 0.6)


@pytest.mark.usefixtures("short_inactivity_limit")
def test_deadlock_is_detected_and_a_function_that_always_hangs_is_not_called_again(tmp_path):
    step = load_transform(tmp_path, "threading.Event().wait()", IMPORTS, workers=1)
    for cause in ("hung: it used no CPU", "hung: it used no CPU", "was stopped after 2 consecutive calls hung"):
        with pytest.raises(DataError, match=f"^the transform {cause}"):
            process_texts(step, ["a"])


@pytest.mark.usefixtures("short_inactivity_limit")
@pytest.mark.parametrize(
    ("statement", "timeout"),
    [
        ("subprocess.run([sys.executable, '-c', 'import signal\\nsignal.setitimer(0, 1.2)\\nwhile 1: pass'])", None),
        ("with socket.create_connection(('127.0.0.1', int(texts[0]))): time.sleep(1.2)", None),
        ("time.sleep(1.2)", 60),
    ],
    ids=["child computes", "server computes", "explicit timeout"],
)
def test_slow_function_is_not_reported_as_hung(tmp_path, statement, timeout):
    step = load_transform(tmp_path, f"{statement}\nreturn ['done']", IMPORTS, timeout=timeout)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert get_edited_texts(step, [str(server.getsockname()[1])]) == ["done"]


def test_error_in_one_call_stops_the_other_calls_of_its_batch(tmp_path):
    body = "while texts[0] == 'bad' and not os.path.exists('started'): time.sleep(0.01)\n"
    body += "assert texts[0] != 'bad'\nos.mkdir('started')\ntime.sleep(600)"
    with pytest.raises(DataError, match="AssertionError"):
        process_texts(load_transform(tmp_path, body, IMPORTS, workers=2), ["bad", *make_texts(199)])
    wait_until(lambda: not list_worker_pids(), "the workers to end")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_hung_worker_and_its_child_end_with_the_command(project, signal_number):
    project.write_shard("a.jsonl", ["text"])
    (project.directory / "scores.py").write_text(
        f"{IMPORTS}\ndef hang(texts):\n    child = subprocess.Popen(['sleep', '600'])\n"
        f"    open('pids', 'w').write(f'{{os.getpid()}} {{child.pid}}')\n    {ENDLESS_MATCH}"
    )
    corpus_file, pid_file = project.write_corpus_file(scorers={"hang": "scores:hang"}), project.directory / "pids"
    with subprocess.Popen([COMMAND, "run", corpus_file, "--direct"]) as process:
        try:
            pids = wait_until(lambda: pid_file.exists() and pid_file.read_text().split(), "the scorer")
            process.send_signal(signal_number)
            assert process.wait(30) != 0
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_process_running, pids)), "the worker to end", 30)


def test_long_lived_process_keeps_only_the_workers_of_the_latest_function(tmp_path):
    for index, name in enumerate("aabb"):
        (tmp_path / name).mkdir(exist_ok=True)
        assert get_edited_texts(load_transform(tmp_path / name, f"return ['{index}']"), ["a"]) == [str(index)]
        assert len(list_worker_pids()) == 1


def test_idle_worker_exits_cleanly_and_is_replaced_when_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(idle_workers, "IDLE_TIMEOUT_SECONDS", 0.2)
    step = load_transform(
        tmp_path, "return ['new']", "import atexit, os\natexit.register(os.makedirs, 'exited', 511, 1)"
    )
    wait_until(lambda: not list_worker_pids(), "the worker to expire")
    assert (tmp_path / "exited").exists()
    assert get_edited_texts(step, ["a"]) == ["new"]
