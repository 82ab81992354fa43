"""Every supported type of secret is configured, and none appears in what a run prints, logs or stores."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from tests.support import faults
from tests.support.authentication import make_account_sas, make_container_sas
from tests.support.azurite import ACCOUNT
from tests.support.data import compress_zstd, decompress_zstd, encode_jsonl, make_pile_records
from tests.support.http_server import serve_http
from tests.support.hub import run_hub
from tests.support.identity import restrict_to_loopback
from tests.support.project import COMMAND
from tests.support.servers import ROOT, find_free_port

RECORDS = make_pile_records(30)
SHARD = compress_zstd(encode_jsonl(RECORDS))
HUB_TOKEN, PASSWORD, QUERY = "hf_hushHubToken", "hush-password", "hush-query"

CUSTOM_DAG = """
import json, os
from airflow.sdk import DAG
from shardmill_airflow.operators import BlobTransferOperator, ZstdHeadOperator

uris = json.loads(os.environ["TEST_URIS"])
make_arguments = lambda name: {"task_id": name, "destination": f"{uris['root']}/{name}.zst"}
with DAG("custom"):
    BlobTransferOperator(source=uris["blob"], **make_arguments("literal"))
    BlobTransferOperator(source=uris["http"].replace("/a.", "/{{ 'a' }}."), **make_arguments("half_templated"))
    BlobTransferOperator(source="{{ var.value.source_url }}", conn_id="by_key", **make_arguments("templated"))
    BlobTransferOperator.partial(**make_arguments("mapped")).expand(source=["{{ var.value.source_url }}"])
    ZstdHeadOperator(source=uris["hub"], source_conn_id="hub", records=30, **make_arguments("head"))
    BlobTransferOperator(source=uris["http"].replace("/a.", "/none."), **make_arguments("missing"))
    BlobTransferOperator(source=uris["blob"], conn_id="expired", **make_arguments("rejected"))
    BlobTransferOperator(task_id="signed_target", source=uris["hub"], destination="{{ var.value.signed_target }}")
"""


class Scenario:
    """Sources that each require a secret, and an environment with the other secrets."""

    def __init__(self, project, azurite, container, server, hub, proxy_variables):
        self.project, self.container, self.server, self.hub = project, container, server, hub
        name = container.container_name
        self.root = f"az://{name}"
        self.tokens = {
            "url": make_container_sas(azurite, name, "r"),
            "store": make_account_sas(azurite),
            "expired": make_container_sas(azurite, name, hours=-1),
        }
        signatures = [unquote(token.rpartition("sig=")[2].partition("&")[0]) for token in self.tokens.values()]
        self.secrets = [HUB_TOKEN, PASSWORD, QUERY, "cdn-signature", azurite.key, *signatures]
        container.upload_blob("raw/a.jsonl.zst", SHARD)
        hub.add_commit("me/data", {"a.jsonl.zst": SHARD})
        hub.token = HUB_TOKEN
        self.sources = {
            "blob": f"{container.url}/raw/a.jsonl.zst?{self.tokens['url']}",
            "http": server.add_file("a.jsonl.zst", SHARD).replace("://", f"://me:{PASSWORD}@") + f"?key={QUERY}",
            "hub": "hf://datasets/me/data/a.jsonl.zst",
        }
        self.env = {**os.environ, **proxy_variables, **hub.make_environment(project.directory), "HF_TOKEN": HUB_TOKEN}
        del self.env["AZURE_STORAGE_CONNECTION_STRING"]
        self.env |= {"AZURE_STORAGE_ACCOUNT": azurite.url, "AZURE_STORAGE_KEY": azurite.key}
        self.env |= {"AZURE_STORAGE_SAS_TOKEN": self.tokens["store"]}
        connections = {
            "WASB_DEFAULT": {"extra": {"connection_string": azurite.connection_string}},
            "BY_KEY": {"host": azurite.url, "login": ACCOUNT, "password": azurite.key},
            "EXPIRED": {"host": azurite.url, "extra": {"sas_token": self.tokens["expired"]}},
            "HUB": {"conn_type": "generic", "password": HUB_TOKEN},
        }
        self.connections = {
            f"AIRFLOW_CONN_{name}": json.dumps({"conn_type": "wasb", **fields}) for name, fields in connections.items()
        }
        self.output = ""

    def write_corpus_file(self):
        uris = [*self.sources.values(), f"{self.root}/raw/*.zst"]
        source = {"uri": uris, "exclude": [f"{self.server.url}/old.zst?key={QUERY}"]}
        return self.project.write_corpus_file(source=source, store=f"{self.root}/store")

    def run_command(self, *command, expected_status=0, **env):
        result = subprocess.run(
            list(map(str, command)), env=self.env | env, cwd=self.project.directory, capture_output=True, text=True
        )
        assert result.returncode == expected_status, (result.stdout + result.stderr)[-4000:]
        self.output += result.stdout + result.stderr
        return result.stdout + result.stderr

    def find_leaks(self, *directories):
        """Return each location that contains a secret, with the 300 preceding bytes."""
        contents = {"output": self.output.encode()}
        contents |= {name: self.container.download_blob(name).readall() for name in self.container.list_blob_names()}
        files = [
            path
            for directory in (self.project.directory, *directories)
            for path in directory.rglob("*")
            if path.is_file()
        ]
        contents |= {str(path): path.read_bytes() for path in files if path != self.project.corpus_file}
        encoded_secrets = {
            form.encode() for secret in self.secrets for form in (secret, quote(secret), quote(secret, ""))
        }
        return [
            (location, data[max(offset - 300, 0) : offset])
            for location, data in contents.items()
            for secret in encoded_secrets
            if (offset := data.find(secret)) >= 0
        ]


@pytest.fixture
def scenario(project, azurite, container):
    with serve_http() as server, run_hub() as hub, restrict_to_loopback() as proxy_variables:
        yield Scenario(project, azurite, container, server, hub, proxy_variables)


@pytest.fixture(scope="module")
def airflow_home(create_airflow_home):
    return create_airflow_home()


def run_dag(scenario, home, dag_id, directory, expected_status=0, **env):
    """Unlike `shardmill run`, this keeps Airflow's database, with its XComs and rendered fields."""
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__DAGS_FOLDER": str(directory), "SHARDMILL_RETRIES": "0"}
    settings |= {"AIRFLOW__CORE__LOAD_EXAMPLES": "False", "SHARDMILL_CORPORA": str(scenario.project.corpus_file)}
    command = [sys.executable, "-m", "airflow", "dags", "test", dag_id]
    return scenario.run_command(*command, expected_status=expected_status, **settings, **scenario.connections, **env)


def dump_tables(home, prefix):
    """Return the rows of the tables whose names start with `prefix`: some names have a version suffix."""
    with closing(sqlite3.connect(home / "airflow.db")) as database:
        return "".join(row for row in database.iterdump() if row.removeprefix('INSERT INTO "').startswith(prefix))


def test_search_finds_a_planted_secret(scenario):
    scenario.container.upload_blob("leak", scenario.sources["blob"].encode())
    (scenario.project.directory / "log").write_text(scenario.env["AZURE_STORAGE_KEY"])
    assert {location for location, _ in scenario.find_leaks()} == {"leak", str(scenario.project.directory / "log")}


def test_run_leaks_no_secret_on_failure_or_success(scenario):
    corpus = scenario.write_corpus_file()
    # The plan's probe succeeds; the download gets a dropped connection, a 503, then a 403.
    scenario.server.script += [
        faults.keep_reply,
        faults.drop_connection(99),
        faults.set_status(503),
        faults.set_status(403),
    ]
    assert "a.jsonl.zst: 403" in scenario.run_command(COMMAND, "run", corpus, expected_status=1)
    scenario.run_command(COMMAND, "run", corpus, "--direct")
    published_names = {name.rpartition("/")[2] for name in scenario.container.list_blob_names()}
    assert published_names >= {"plan.json", "manifest.json", "README.md", "report.html"}
    log_directory = Path(os.environ["XDG_CACHE_HOME"]) / "shardmill/logs"
    assert any("a.jsonl.zst: 403" in log.read_text() for log in log_directory.iterdir())
    assert scenario.find_leaks(log_directory) == []


def test_other_commands_leak_no_secret(scenario):
    http_url, hub_uri = scenario.sources["http"], scenario.sources["hub"]
    signed_root = f"{scenario.root}/a.zst?{scenario.tokens['url']}"
    scenario.run_command(COMMAND, "check", scenario.write_corpus_file())
    scenario.run_command(COMMAND, "init", http_url)
    scenario.run_command(
        COMMAND, "mini", scenario.sources["blob"], f"{scenario.root}/mini.zst", "-n", 31, expected_status=1
    )
    scenario.run_command(COMMAND, "mini", hub_uri, signed_root, "-n", 1, expected_status=2)
    scenario.run_command(COMMAND, "show", scenario.sources["blob"], expected_status=2)
    scenario.run_command(COMMAND, "head", hub_uri, expected_status=1, HF_TOKEN=f"{HUB_TOKEN}Revoked")
    scenario.run_command(
        COMMAND, "head", scenario.root, expected_status=1, AZURE_STORAGE_SAS_TOKEN=scenario.tokens["expired"]
    )
    scenario.run_command(COMMAND, "head", scenario.sources["blob"].removeprefix("http://"), expected_status=1)
    unreachable_url = f"http://127.0.0.1:{find_free_port()}/{ACCOUNT}"
    script = "from shardmill import cli; from shardmill.storage import outages; "
    script += "outages.RETRY_TIMEOUT_SECONDS = 1; cli.main()"
    scenario.run_command(
        sys.executable, "-c", script, "head", scenario.root, expected_status=1, AZURE_STORAGE_ACCOUNT=unreachable_url
    )
    for invalid_line in (
        f"store: {signed_root}",
        f"stor: {http_url}",
        f"store: [{http_url}",
        f"dedup: {http_url}",
        f"store: {http_url}",
    ):
        scenario.project.corpus_file.write_text(f"name: test\nsource: {http_url}\n{invalid_line}\n")
        scenario.run_command(COMMAND, "check", scenario.project.corpus_file, expected_status=2)
    assert scenario.find_leaks() == []


def test_corpus_dag_leaves_no_secret_in_the_airflow_database(scenario, airflow_home):
    uris = list(scenario.sources.values())
    scenario.project.write_corpus_file(
        source={"uri": uris, "conn_id": "hub"}, store=f"{scenario.root}/store", conn_id="by_key"
    )
    run_dag(scenario, airflow_home, "shardmill_test", ROOT / "dags", HF_TOKEN="")
    assert f"{scenario.root}/store/releases" in dump_tables(airflow_home, "xcom")
    assert scenario.find_leaks(airflow_home) == []


def test_copy_operators_leave_no_secret_in_the_airflow_database(scenario, airflow_home):
    (scenario.project.directory / "dags").mkdir()
    (scenario.project.directory / "dags/custom.py").write_text(CUSTOM_DAG)
    env = {
        "TEST_URIS": json.dumps({**scenario.sources, "root": scenario.root}),
        "AIRFLOW_VAR_SOURCE_URL": scenario.sources["http"],
        "AIRFLOW_VAR_SIGNED_TARGET": f"{scenario.root}/a.zst?{scenario.tokens['url']}",
    }
    output = run_dag(scenario, airflow_home, "custom", scenario.project.directory / "dags", expected_status=1, **env)
    for name in ("literal", "half_templated", "templated", "mapped", "head"):
        assert decompress_zstd(scenario.container.download_blob(f"{name}.zst").readall()) == encode_jsonl(RECORDS)
    for message in ("none.jsonl.zst: 404", "rejected the credential", "a SAS token does not belong"):
        assert message in output
    assert f"{scenario.root}/mapped.zst" in dump_tables(airflow_home, "rtif")
    assert all(
        request.query == {"key": QUERY} and "authorization" in request.headers for request in scenario.server.requests
    )
    assert scenario.find_leaks(airflow_home) == []
