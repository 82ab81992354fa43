"""docker-compose.yaml as resolved by `docker-compose config`, which needs no Docker engine."""

import json
import os
import re
from pathlib import Path

import pytest

from shardmill_airflow.policy import get_dag_defaults
from tests.cluster.compose import load_services, run_compose_config, write_env_file
from tests.support.data import get_tokenizer_directory
from tests.support.hub import run_hub
from tests.support.servers import ROOT


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return load_services(write_env_file(tmp_path_factory.mktemp("compose")))


def test_file_is_valid_without_a_warning(tmp_path):
    result = run_compose_config(write_env_file(tmp_path))
    assert (result.returncode, result.stderr) == (0, "")


def test_error_for_missing_secrets_names_the_make_target(tmp_path):
    (tmp_path / ".env").touch()
    result = run_compose_config(tmp_path / ".env")
    assert result.returncode and "run make .env" in result.stderr


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_total_thread_count_does_not_exceed_the_cpu_count(services):
    settings, worker_count = services["worker"]["environment"], services["worker"]["deploy"]["replicas"]
    task_count = worker_count * int(settings["AIRFLOW__CELERY__WORKER_CONCURRENCY"])
    assert task_count == int(settings["AIRFLOW__CORE__PARALLELISM"])
    assert task_count * int(settings["SHARDMILL_THREADS"]) <= max(os.cpu_count(), worker_count)


def test_visibility_timeout_exceeds_the_execution_timeout(services):
    timeout = int(services["worker"]["environment"]["AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT"])
    assert timeout > get_dag_defaults()["default_args"]["execution_timeout"].total_seconds()


def test_user_connection_string_overrides_azurite(tmp_path):
    connection_string = "AccountName=mine;AccountKey=a2V5;BlobEndpoint=http://127.0.0.1:1/mine"
    overrides = {"AZURE_STORAGE_CONNECTION_STRING": connection_string, "SHARDMILL_STORE": "az://corpora/built"}
    settings = load_services(write_env_file(tmp_path, **overrides))["worker"]["environment"]
    assert json.loads(settings["AIRFLOW_CONN_WASB_DEFAULT"])["extra"] == {"connection_string": connection_string}
    assert settings["SHARDMILL_STORE"] == "az://corpora/built"


def test_image_copies_only_existing_files_and_no_secrets():
    lines = re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    copied = {name for line in lines for name in line.split()}
    first_rule, *rules = (ROOT / ".dockerignore").read_text().split()
    assert first_rule == "*" and copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in copied) and ".env" not in copied


def test_hub_token_reaches_every_airflow_service_and_no_other(tmp_path):
    services = load_services(write_env_file(tmp_path, HF_TOKEN="hf_madeUp"))
    recipients = {name for name, service in services.items() if "hf_madeUp" in service.get("environment", {}).values()}
    assert recipients == {name for name, service in services.items() if service["image"] == "shardmill"}
    assert services["worker"]["environment"]["HF_TOKEN"] == "hf_madeUp"


def test_without_a_hub_token_the_hub_is_read_anonymously(services, project):
    """Compose passes an unset HF_TOKEN as an empty string, which must not become a header."""
    token = services["worker"]["environment"]["HF_TOKEN"]
    with run_hub() as hub:
        hub.add_commit("me/data", {"a.jsonl": b'{"text": "a"}\n'})
        hub.add_commit(
            "me/model", {path.name: path.read_bytes() for path in Path(get_tokenizer_directory()).glob("*.json")}
        )
        corpus = project.write_corpus_file(source="hf://datasets/me/data", tokenize="me/model")
        project.run_command(
            "run", corpus, "--direct", env={**hub.make_environment(project.directory), "HF_TOKEN": token}
        )
    assert token == ""
    assert {request.headers.get("authorization") for request in hub.requests} == {None}
