import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.authentication import RESPONSE_PREFIX
from tests.support.azurite import ACCOUNT
from tests.support.http_server import serve_http
from tests.support.identity import restrict_to_loopback, run_oauth_azurite
from tests.support.servers import ROOT


@pytest.fixture
def set_environment(monkeypatch):
    """A function that sets environment variables. During the test, a proxy blocks every non-loopback request."""

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    with restrict_to_loopback() as variables:
        set_variables(variables)
        yield set_variables


@pytest.fixture(scope="package")
def shared_oauth_servers(tmp_path_factory):
    with run_oauth_azurite(tmp_path_factory.mktemp("oauth")) as servers:
        yield servers


@pytest.fixture
def oauth_servers(shared_oauth_servers, set_environment):
    """Azurite over HTTPS, and the authority whose tokens it accepts."""
    azurite, authority, variables = shared_oauth_servers
    set_environment(variables)
    authority.requests.clear()
    return azurite, authority


@pytest.fixture
def delays(monkeypatch):
    """Records the retry delays instead of sleeping."""
    recorded_delays = []
    monkeypatch.setattr("shardmill.storage.retry.interrupted", SimpleNamespace(wait=recorded_delays.append))
    return recorded_delays


@pytest.fixture
def mock_azure(set_environment):
    """A scriptable server, which the environment names as the Azure account."""
    with serve_http() as server:
        set_environment(
            {"AZURE_STORAGE_ACCOUNT": f"{server.url}/{ACCOUNT}", "AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=hush"}
        )
        yield server


@pytest.fixture(scope="package")
def airflow_process():
    """Importing Airflow takes seconds and reconfigures logging, so all tests share one subprocess."""
    command = [sys.executable, "-m", "tests.support.authentication"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        restrict_to_loopback() as variables,
        subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, **pipes) as process,
    ):
        yield process


@pytest.fixture
def query_airflow(airflow_process):
    """A function that runs `queries` with the current environment and with `connections` defined."""

    def run_queries(connections, queries):
        environment = dict(os.environ)
        for conn_id, value in connections.items():
            serialized = value if isinstance(value, str) else json.dumps({"conn_type": "wasb", **value})
            environment[f"AIRFLOW_CONN_{conn_id.upper()}"] = serialized
        print(json.dumps({"environment": environment, "queries": queries}), file=airflow_process.stdin, flush=True)
        line = next((line for line in airflow_process.stdout if line.startswith(RESPONSE_PREFIX)), None)
        assert line, f"the Airflow subprocess exited with status {airflow_process.wait()}"
        response = json.loads(line.removeprefix(RESPONSE_PREFIX))
        assert "traceback" not in response, response["traceback"]
        return response["results"]

    return run_queries
