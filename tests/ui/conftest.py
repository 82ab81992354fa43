"""`shardmill up` and a browser that is logged in to it.

The server starts twice with one home: once to be interrupted during a task, and then for all other tests.
"""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.browser import open_logged_in_page
from tests.support.data import make_pile_records
from tests.support.project import Project
from tests.support.servers import is_listening
from tests.ui.client import TIMEOUT_SECONDS, get_run_path, run_up_command, wait_for, write_config_overrides
from tests.ui.corpora import STORE, write_corpora

BLOCKING_SCORER = """
import pathlib, time

def block(texts):
    pathlib.Path(__file__).with_name("scoring").touch()
    time.sleep(3600)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("up")


@pytest.fixture(scope="module")
def interrupted_server(directory):
    """Observations of a server with a new home and the default configuration, which got SIGINT during a task."""
    project = Project(directory / "interrupted")
    project.write_shard("a.jsonl", make_pile_records(5))
    (project.directory / "scores.py").write_text(BLOCKING_SCORER)
    corpus = project.write_corpus_file(scorers={"block": "scores:block"})
    with run_up_command(directory, SHARDMILL_CORPORA=str(corpus)) as (server, client):
        wait_for(lambda: client.http.get("/api/v2/dags/shardmill_test").is_success, "the DAG")
        run = client.trigger_dag("shardmill_test")
        wait_for((project.directory / "scoring").exists, "the scorer")
        descendants, sockets = psutil.Process(server.pid).children(recursive=True), []
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections()
        os.killpg(server.pid, signal.SIGINT)
        exit_status = server.wait(TIMEOUT_SECONDS)
    return SimpleNamespace(
        client=client,
        run=run,
        exit_status=exit_status,
        listening_addresses={tuple(socket.laddr) for socket in sockets if socket.status == "LISTEN"},
        surviving_processes=[
            process for process in descendants if process.is_running() and process.status() != "zombie"
        ],
        is_port_open=is_listening(client.port),
    )


@pytest.fixture(scope="module")
def raw_container(azurite):
    return azurite.service.create_container("raw")


@pytest.fixture(scope="module")
def store(azurite):
    return azurite.service.create_container("datasets")


@pytest.fixture(scope="module")
def environment(directory, azurite, raw_container, store):
    write_corpora(directory, raw_container)
    return {
        "SHARDMILL_CORPORA": str(directory / "corpora"),
        "SHARDMILL_STORE": STORE,
        "AZURE_STORAGE_CONNECTION_STRING": azurite.connection_string,
    }


@pytest.fixture(scope="module")
def airflow(directory, environment, azurite, interrupted_server):
    write_config_overrides(directory)
    with run_up_command(directory, "--dags", "user_dags", **environment) as (_, client):
        # The interrupted task would otherwise occupy a pool slot until its heartbeat timeout.
        client.call_api("PATCH", get_run_path(interrupted_server.run), {"state": "failed"})
        extra = json.dumps({"connection_string": azurite.connection_string})
        connection = {"connection_id": "created_in_the_ui", "conn_type": "wasb", "extra": extra}
        client.call_api("POST", "connections", connection)
        expected_ids = {"shardmill_pile", "mini_shard", "train"}
        wait_for(lambda: expected_ids <= {dag["dag_id"] for dag in client.get_json("dags")["dags"]}, "the DAGs")
        yield client


@pytest.fixture(scope="module")
def page(airflow):
    with open_logged_in_page(airflow.url, airflow.password) as page:
        yield page


@pytest.fixture
def save_screenshot(page, tmp_path):
    yield lambda name: page.screenshot(path=Path(os.environ.get("SCREENSHOTS", tmp_path)) / name, animations="disabled")
    page.goto("about:blank")
