"""`shardmill run`: one run of a corpus's DAG in this process, on a private SQLite database."""

import atexit
import gc
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

from filelock import FileLock

from shardmill.api.release import Release, find_release
from shardmill.common import progress
from shardmill.common.errors import AccessError, ServiceError, ShardmillError
from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import load_corpus
from shardmill.config.environment import get_cache_directory
from shardmill.pipeline.claims import Claim
from shardmill.pipeline.listing import resolve_partition
from shardmill.pipeline.planning import open_corpus_store
from shardmill.storage import open_store
from shardmill.storage.credentials import Credentials
from shardmill.storage.scratch import create_scratch_directory, translate_scratch_errors
from shardmill_airflow.corpora import get_dag_id
from shardmill_airflow.local.environment import configure_private_airflow, get_dags_directory
from shardmill_airflow.local.execution_api import serve_only_latest_api_version

MAX_LOG_FILES = 20
_exit_stack = ExitStack()


def run_dag(corpus_file: Path, partition: str | None = None) -> Release:
    """Airflow's own output is redirected to a log file."""
    corpus = load_corpus(corpus_file)
    # Without this check, a run with no partition would be rejected by the form, or build the schedule's latest.
    resolved_partition = resolve_partition(corpus, partition)
    with ExitStack() as stack:
        # Airflow takes seconds to start, and the run of a later partition must not miss this one meanwhile.
        # A store that only an Airflow connection opens is claimed by the task `plan`.
        if corpus.dedup.uses_earlier:
            with suppress(AccessError):
                claim = Claim(open_corpus_store(corpus, Credentials()), corpus.name, resolved_partition)
                stack.enter_context(claim.hold_lease())
        return _run_private_dag(corpus_file, corpus, partition)


@translate_scratch_errors()
def _run_private_dag(corpus_file: Path, corpus: Corpus, partition: str | None) -> Release:
    os.environ.update(SHARDMILL_CORPORA=str(corpus_file.absolute()), SHARDMILL_RETRIES="0")
    log_file, dag_id = _initialize_airflow(), get_dag_id(corpus.name)
    progress.log.info("Running the DAG %s. Airflow's log is %s", dag_id, log_file)
    failures: list[BaseException] = []
    with _redirect_output(log_file):
        with _exclude_from_garbage_collection():
            dag = runpy.run_path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])["dags"][dag_id]
            serve_only_latest_api_version()
        for task in dag.tasks:
            task.on_failure_callback = [lambda context: failures.append(context["exception"])]
        run = dag.test(run_conf={"partition": partition} if partition else None)
        location = run.get_task_instance("publish").xcom_pull("publish")
        from shardmill_airflow.credentials import ConnectionCredentials

        release = location and find_release(open_store(location, ConnectionCredentials(), corpus.conn_id))
    if progress.interrupted.is_set():
        raise KeyboardInterrupt
    if run.state == "success" and release:
        return release
    # The error of the last task to fail lists every invalid shard.
    cause = failures and (failures[-1].__cause__ if not isinstance(failures[-1], ShardmillError) else failures[-1])
    if isinstance(cause, ShardmillError):
        raise cause
    raise ServiceError(f"The run failed{f' with {failures[-1]!r}' if failures else ''}. See {log_file}.")


@contextmanager
def _exclude_from_garbage_collection() -> Iterator[None]:
    """Airflow's imports create a million objects that live until exit, and that each collection would traverse."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def _initialize_airflow() -> Path:
    """Create a private Airflow home with an empty database. Returns the log file's path."""
    home = _exit_stack.enter_context(create_scratch_directory())
    atexit.register(_exit_stack.close)
    configure_private_airflow(home)
    # Airflow parses and serializes every DAG of this path before a run.
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(get_dags_directory() / "corpora.py")
    for suffix in ("", "_ASYNC"):
        name = f"AIRFLOW__DATABASE__SQL_ALCHEMY_CONNECT_ARGS{suffix}"
        os.environ[name] = "shardmill_airflow.local.scratch_database.CONNECT_ARGS"
    # Airflow creates temporary files for each task.
    os.environ["TMPDIR"] = tempfile.tempdir = str(home)
    log_directory = get_cache_directory() / "logs"
    log_directory.mkdir(parents=True, exist_ok=True)
    for old_log in sorted(log_directory.glob("run-*.log"))[:-MAX_LOG_FILES]:
        old_log.unlink(missing_ok=True)
    log_file = log_directory / f"run-{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}.log"
    # The migration takes seconds, so an empty database is cached for each version of Airflow.
    template = get_cache_directory() / f"airflow-{version('apache-airflow-core')}-empty.db"
    with FileLock(template.with_suffix(".lock")):
        if template.exists():
            shutil.copyfile(template, home / "airflow.db")
            return log_file
        progress.log.info("Creating Airflow's database. Later runs reuse it.")
        try:
            with log_file.open("ab") as log, translate_scratch_errors():
                subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], stdout=log, stderr=log, check=True)
        except subprocess.CalledProcessError:
            raise ServiceError(f"Airflow could not create its database. See {log_file}.") from None
        shutil.copyfile(home / "airflow.db", template.with_suffix(".partial")).replace(template)
    return log_file


@cache
def _redirect_descriptors(log_file: Path) -> tuple[TextIO, TextIO]:
    """Redirect descriptors 1 and 2 permanently, since Airflow logs even at exit. Returns the original streams."""
    original_streams = os.fdopen(os.dup(1), "w", buffering=1), os.fdopen(os.dup(2), "w", buffering=1)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return original_streams


@contextmanager
def _redirect_output(log_file: Path) -> Iterator[None]:
    original_streams = _redirect_descriptors(log_file)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    try:
        yield
    finally:
        sys.stdout, sys.stderr = original_streams
