"""`shardmill up`: Airflow's web UI, scheduler and DAG processor on the loopback interface."""

import json
import multiprocessing
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import httpx
import psutil
from filelock import FileLock, Timeout

from shardmill.common.errors import ServiceError, UsageError
from shardmill.common.progress import log
from shardmill_airflow.local.environment import configure_private_airflow, get_dags_directory

HOST = "127.0.0.1"
USER = "admin"
SERVICES = (["api-server"], ["scheduler", "--skip-serve-logs"], ["dag-processor"])
POOLS = {
    "source": {"slots": 2, "description": "Tasks that list or download a source."},
    "compute": {"slots": 2, "description": "Tasks that may each use every core and SHARDMILL_MEMORY."},
}
STOP_TIMEOUT_SECONDS = 10
#: Airflow preloads modules only if the start method is set, even where it is Python's default.
FORKSERVER_SETTINGS = {
    "AIRFLOW__SCHEDULER__MP_START_METHOD": "forkserver",
    "AIRFLOW__SCHEDULER__MP_FORKSERVER_PRELOAD": "shardmill_airflow.preload",
}


def serve_ui(home: Path, port: int, user_dags: Path | None = None) -> None:
    """Runs until Ctrl-C, or until an Airflow service exits."""
    home, url = home.absolute(), f"http://{HOST}:{port}"
    # Airflow's processes run in their own sessions, so they receive no SIGHUP when the terminal closes.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with _claim_port_and_home(home, port), suppress(KeyboardInterrupt):
        _configure_services(home, port, user_dags)
        password = _load_or_create_password(home / "passwords.json")
        _initialize_database(home)
        log.info("Starting Airflow. Its database and logs are in %s", home)
        with _run_commands(home, *SERVICES) as services:
            while not _is_ready(url):
                _poll_services(home, services)
            print(f"Log in at {url} as {USER}, with the password {password}", flush=True)
            log.info("Releases go to %s, unless a corpus file sets `store`.", os.environ["SHARDMILL_STORE"])
            log.info("Ctrl-C stops it.")
            while True:
                _poll_services(home, services)
    log.info("Stopped.")


@contextmanager
def _claim_port_and_home(home: Path, port: int) -> Iterator[None]:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UsageError(f"Port {port}: {os.strerror(error.errno or 0)}. Choose another with --port.") from None
    with ExitStack() as stack:
        try:
            with suppress(FileExistsError):
                home.mkdir(mode=0o700, parents=True)
                (home / ".gitignore").write_text("*\n")
            (home / "logs").mkdir(exist_ok=True)
            stack.enter_context(FileLock(home / "up.lock", timeout=0))
        except Timeout:
            raise UsageError(f"{home}: another `shardmill up` is using it. Stop it, or change --home.") from None
        except OSError as error:
            raise UsageError(f"{home}: {error.strerror}. Choose another directory with --home.") from None
        yield


def _configure_services(home: Path, port: int, user_dags: Path | None) -> None:
    configure_private_airflow(home)
    paths = {"dags-folder": get_dags_directory(), **({"own": user_dags.absolute()} if user_dags else {})}
    classpath = "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [{"name": name, "classpath": classpath, "kwargs": {"path": str(path)}} for name, path in paths.items()]
    os.environ.update(
        AIRFLOW__API__HOST=HOST,
        AIRFLOW__API__PORT=str(port),
        AIRFLOW__CORE__EXECUTION_API_SERVER_URL=f"http://{HOST}:{port}/execution/",
        AIRFLOW__CORE__EXECUTOR="LocalExecutor",
        AIRFLOW__CORE__PARALLELISM="4",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=f"{USER}:admin",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE=str(home / "passwords.json"),
        AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps(bundles),
        AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES="1",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONNECT_ARGS="shardmill_airflow.local.sqlite_locks.CONNECT_ARGS",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONNECT_ARGS_ASYNC="shardmill_airflow.local.sqlite_locks.ASYNC_CONNECT_ARGS",
        AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME="0.2",
        # By default, a task that Ctrl-C has killed is retried only five minutes after the next start.
        AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL="20",
        AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT="120",
        **(FORKSERVER_SETTINGS if multiprocessing.get_start_method() == "forkserver" else {}),
        **{f"SHARDMILL_{resource.upper()}_POOL": f"shardmill_{resource}" for resource in POOLS},
    )


def _load_or_create_password(file: Path) -> str:
    if not file.exists():
        partial_file = file.with_suffix(".partial")
        partial_file.touch(mode=0o600)
        partial_file.write_text(json.dumps({USER: secrets.token_urlsafe(15)}))
        partial_file.replace(file)
    return json.loads(file.read_text())[USER]


def _initialize_database(home: Path) -> None:
    """Each step runs once, so that startup is fast and pool sizes that were changed in the UI persist."""
    pools_file = home / "pools.json"
    pools_file.write_text(json.dumps({f"shardmill_{resource}": pool for resource, pool in POOLS.items()}))
    migration_name = f"migrated-{version('apache-airflow-core')}"
    steps = {migration_name: ["db", "migrate"], "pools": ["pools", "import", str(pools_file)]}
    is_new = not (home / "airflow.db").exists()
    for name, command in steps.items():
        marker_file = home / f".{name}"
        if is_new or not marker_file.exists():
            marker_file.unlink(missing_ok=True)
            log.info("Setting up: airflow %s %s", *command[:2])
            with _run_commands(home, command) as processes:
                if processes[command[0]].wait():
                    raise _make_service_error(home, command[0])
            marker_file.touch()


@contextmanager
def _run_commands(home: Path, *commands: list[str]) -> Iterator[dict[str, psutil.Popen]]:
    """Yields the processes by command name. Ctrl-C does not reach them, so they cannot exit and orphan their tasks."""
    processes: dict[str, psutil.Popen] = {}
    try:
        for name, *arguments in commands:
            command = [sys.executable, "-m", "airflow", name, *arguments]
            with (home / "logs" / f"{name}.log").open("wb") as output:
                processes[name] = psutil.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
        yield processes
    finally:
        _stop_process_trees(list(processes.values()))


def _stop_process_trees(parents: list[psutil.Popen]) -> None:
    handlers = {signum: signal.signal(signum, signal.SIG_IGN) for signum in (signal.SIGINT, signal.SIGTERM)}
    processes: list[psutil.Process] = list(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            processes += parent.children(recursive=True)
            parent.terminate()
    psutil.wait_procs(parents, STOP_TIMEOUT_SECONDS)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for parent in parents:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(parent.pid, signal.SIGKILL)
    psutil.wait_procs(processes, 1)
    for signum, handler in handlers.items():
        signal.signal(signum, handler)


def _is_ready(url: str) -> bool:
    try:
        health = httpx.get(f"{url}/api/v2/monitor/health", trust_env=False).json()
    except httpx.HTTPError, ValueError:
        return False
    return all(health[service]["status"] == "healthy" for service in ("scheduler", "dag_processor"))


def _poll_services(home: Path, services: dict[str, psutil.Popen]) -> None:
    time.sleep(0.5)
    for name, process in services.items():
        if process.poll() is not None:
            raise _make_service_error(home, name)


def _make_service_error(home: Path, name: str) -> ServiceError:
    return ServiceError(f"`airflow {name}` has failed. See {home / 'logs' / name}.log, and start again.")
