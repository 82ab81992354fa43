"""Azure outages. Delays are recorded instead of slept, and an outage lasts until they add up to its duration."""

import socket
import threading
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

import shardmill
from shardmill.common.errors import ServiceError
from shardmill.release.verify import verify_release
from shardmill.stages import download
from shardmill.storage import open_store
from shardmill.storage.azure import AzureStore
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.local import LocalStore
from shardmill.storage.outages import RETRY_TIMEOUT_SECONDS
from tests.support import faults
from tests.support.azurite import ACCOUNT
from tests.support.data import encode_jsonl
from tests.support.identity import CLIENT_ID, CLIENT_SECRET, TENANT
from tests.support.outage import Relay
from tests.support.pipeline import Run
from tests.support.servers import find_free_port

FAULTS = ["refused", "unavailable", "reset"]
CONTENT = bytes(range(256)) * 10


@pytest.fixture
def relay(azurite, container, set_environment, monkeypatch):
    # The SDK sleeps between its own attempts at a response body.
    monkeypatch.setattr("azure.storage.blob._download.time", SimpleNamespace(sleep=lambda seconds: None))
    upstream_port = urlsplit(azurite.url).port
    with closing(Relay(upstream_port)) as relay:
        connection_string = azurite.connection_string.replace(f":{upstream_port}/", f":{relay.port}/")
        set_environment({"AZURE_STORAGE_CONNECTION_STRING": connection_string})
        yield relay


@pytest.fixture
def start_outage(relay, monkeypatch):
    def inject_fault(fault, duration_seconds):
        delays = []

        def record_delay(seconds):
            delays.append(seconds)
            if sum(delays) >= duration_seconds:
                relay.set_fault(None)

        monkeypatch.setattr("shardmill.storage.retry.interrupted", SimpleNamespace(wait=record_delay))
        relay.set_fault(fault)
        return delays

    return inject_fault


def read_stream(store):
    with store.open_file("file") as stream:
        return stream.read()


OPERATIONS = {
    "get": lambda store: store.read_bytes("file"),
    "open": read_stream,
    "list": lambda store: store.read_bytes(store.list_children()[0].path),
    "put": lambda store: store.read_bytes(store.write_bytes("new", CONTENT).path),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_request_survives_a_two_minute_outage(container, start_outage, caplog, fault, operation):
    container.upload_blob("file", CONTENT)
    store = open_store(f"az://{container.container_name}")
    delays = start_outage(fault, 120)
    assert OPERATIONS[operation](store) == CONTENT
    assert sum(delays) >= 120
    assert "retrying in 0.5 s" in caplog.text


@pytest.fixture
def run_with_outage(project, container, start_outage, monkeypatch):
    """Runs a corpus on Azure, with an outage that starts during `download`."""

    def run_corpus(fault, duration_seconds):
        def hash_during_outage(*arguments, hash_in_place=download.hash_in_place):
            run_corpus.delays = start_outage(fault, duration_seconds)
            return hash_in_place(*arguments)

        container.upload_blob("raw/0.jsonl", encode_jsonl([{"text": "a"}]))
        monkeypatch.setattr(download, "hash_in_place", hash_during_outage)
        root = f"az://{container.container_name}"
        return project.run_direct(source={"uri": f"{root}/raw"}, store=f"{root}/store")

    return run_corpus


@pytest.mark.parametrize("fault", FAULTS)
def test_run_survives_a_two_minute_outage(run_with_outage, fault):
    release = shardmill.open_release(run_with_outage(fault, 120))
    assert sum(run_with_outage.delays) >= 120
    assert verify_release(release.store, release.manifest) == []


def test_longer_outage_fails_the_run_after_one_timeout_and_names_the_first_error(run_with_outage):
    with pytest.raises(ServiceError, match=r"^az://\w+/raw/0\.jsonl: Azure failed \(.*refused"):
        run_with_outage("refused", 3600)
    assert sum(run_with_outage.delays) < 2 * RETRY_TIMEOUT_SECONDS


def test_task_reports_its_own_error_first_if_the_store_cannot_record_it(project, monkeypatch):
    def raise_secondary_error(*arguments):
        raise ServiceError("the secondary error")

    def break_store(*arguments):
        monkeypatch.setattr(LocalStore, "write_bytes", raise_secondary_error)
        raise ServiceError("the original error")

    project.write_shard("0.jsonl", [{"text": "a"}])
    monkeypatch.setattr(download, "hash_in_place", break_store)
    with pytest.raises(ServiceError, match=r"^the original error\nthe secondary error"):
        Run(project).run_task("download")


def test_retries_resume_once_azure_has_responded_again(container, relay, start_outage):
    store = open_store(f"az://{container.container_name}")
    start_outage("refused", 3600)
    with pytest.raises(ServiceError):
        store.write_bytes("file", CONTENT)
    relay.set_fault(None)
    store.write_bytes("file", CONTENT)
    start_outage("refused", 120)
    assert store.read_bytes("file") == CONTENT


def test_delay_follows_retry_after_and_otherwise_doubles_up_to_a_maximum(mock_azure, delays):
    mock_azure.script += [
        *[faults.set_status(500)] * 7,
        faults.set_status(503, Retry_After=110),
        faults.set_status(500),
    ]
    with pytest.raises(ServiceError, match="az://data/a: Azure failed"):
        open_store("az://data").read_bytes("a")
    assert delays == [0.5, 1, 2, 4, 8, 10, 10, 110]


@pytest.fixture
def unreachable_store(set_environment):
    url = f"http://127.0.0.1:{find_free_port()}/{ACCOUNT}"
    set_environment({"AZURE_STORAGE_ACCOUNT": url, "AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=hush"})
    return open_store("az://data")


def test_wrong_port_is_logged_at_the_first_failure_without_the_token(unreachable_store, delays, caplog):
    with pytest.raises(ServiceError, match=r"az://data/a: Azure failed \(.*refused") as raised:
        unreachable_store.read_bytes("a")
    assert "retrying in 0.5 s. The endpoint has not responded yet. Check the account name" in caplog.messages[0]
    assert "hush" not in str(raised.value) + caplog.text


def test_unknown_host_name_is_not_retried_like_an_outage(unreachable_store, delays, monkeypatch):
    def fail_to_resolve(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    with pytest.raises(ServiceError, match=r"not known.*Check the account name"):
        unreachable_store.read_bytes("a")
    assert delays == [0.5, 1, 2]


def test_interrupt_ends_the_retries(unreachable_store, monkeypatch):
    interrupted = threading.Event()
    interrupted.set()
    monkeypatch.setattr("shardmill.storage.retry.interrupted", interrupted)
    with pytest.raises(KeyboardInterrupt):
        unreachable_store.read_bytes("a")


def test_signed_url_is_retried_for_two_minutes(mock_azure, delays):
    url = mock_azure.add_file("0.jsonl", encode_jsonl([{"text": "a"}]))
    mock_azure.permanent_faults.append(lambda reply: faults.set_status(503)(reply) if sum(delays) < 120 else None)
    assert [record["text"] for record in shardmill.read(f"{url}?sv=1&sig=hush")] == ["a"]


def test_token_request_is_retried_and_its_outage_is_not_reported_as_an_invalid_credential(oauth_servers, delays):
    options = {"authority": f"https://127.0.0.1:{find_free_port()}", "retry_total": 0}
    login = AzureLogin(
        oauth_servers[0].url,
        tenant_id=TENANT,
        client_id=CLIENT_ID,
        client_secret=CLIENT_SECRET,
        principal_options=options,
    )
    with pytest.raises(ServiceError, match=r"Azure failed \(.*refused"):
        AzureStore(login.create_client(), "data", "", None).read_bytes("a")
    assert sum(delays) >= 120
