"""Every Azure authentication method, configured in the environment and as an Airflow connection."""

import base64
import os
import uuid

import pytest

import shardmill
from shardmill.common.errors import AccessError
from shardmill.release.verify import verify_release
from shardmill.storage import open_store
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.credentials import Credentials
from shardmill_airflow.local.environment import make_azure_connection
from tests.support.authentication import describe_client, make_account_sas, make_container_sas
from tests.support.azurite import ACCOUNT
from tests.support.data import encode_jsonl, make_texts
from tests.support.identity import CLIENT_ID, CLIENT_SECRET, TENANT, write_mock_az

ACCOUNT_ENV, KEY_ENV, SAS_ENV = "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"
CONNECTION_STRING_ENV = "AZURE_STORAGE_CONNECTION_STRING"
PRINCIPAL_ENV = {"AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": CLIENT_ID, "AZURE_CLIENT_SECRET": CLIENT_SECRET}
FAKE_KEY = base64.b64encode(b"not the key").decode()


def install_mock_az(directory, is_logged_in=True):
    return {"PATH": f"{write_mock_az(directory / 'bin', is_logged_in)}{os.pathsep}{os.environ['PATH']}"}


def create_container_with_shard(azurite):
    container = azurite.service.create_container(f"c{uuid.uuid4().hex}")
    container.upload_blob("raw/a.jsonl", encode_jsonl({"text": text} for text in make_texts(20)))
    return container.container_name


AUTH_METHODS = {
    "connection string": lambda azurite, container, _: {CONNECTION_STRING_ENV: azurite.connection_string},
    "connection string with a SAS": lambda azurite, container, _: {
        CONNECTION_STRING_ENV: f"BlobEndpoint={azurite.url};SharedAccessSignature={make_account_sas(azurite)}"
    },
    "key": lambda azurite, container, _: {ACCOUNT_ENV: azurite.url, KEY_ENV: azurite.key},
    "account SAS": lambda azurite, container, _: {ACCOUNT_ENV: azurite.url, SAS_ENV: f"?{make_account_sas(azurite)}"},
    "container SAS": lambda azurite, container, _: {
        ACCOUNT_ENV: azurite.url,
        SAS_ENV: make_container_sas(azurite, container),
    },
    "container SAS as a URL": lambda azurite, container, _: {
        SAS_ENV: f"{azurite.url}/{container}?{make_container_sas(azurite, container)}"
    },
    "service principal": lambda azurite, container, _: {ACCOUNT_ENV: azurite.url, **PRINCIPAL_ENV},
    "service principal and an incorrect key": lambda azurite, container, _: {
        ACCOUNT_ENV: azurite.url,
        KEY_ENV: "fake",
        **PRINCIPAL_ENV,
    },
    "az login": lambda azurite, container, directory: {ACCOUNT_ENV: azurite.url, **install_mock_az(directory)},
}


@pytest.mark.parametrize("method", AUTH_METHODS)
def test_authentication_method_reads_shards_and_publishes_a_release(project, oauth_servers, set_environment, method):
    azurite, _ = oauth_servers
    container = create_container_with_shard(azurite)
    set_environment(AUTH_METHODS[method](azurite, container, project.directory))
    release = shardmill.open_release(
        project.run_direct(source={"uri": f"az://{container}/raw"}, store=f"az://{container}/store")
    )
    assert [row["text"] for row in release.documents("train")] == make_texts(20)
    assert not verify_release(release.store, release.manifest)


def test_invalid_secret_fails_without_retry_and_reports_the_authority_error(oauth_servers, set_environment):
    azurite, authority = oauth_servers
    set_environment({ACCOUNT_ENV: azurite.url, **PRINCIPAL_ENV, "AZURE_CLIENT_SECRET": "hush"})
    with pytest.raises(
        AccessError, match=r"authentication to the account testaccount failed .*AADSTS7000215"
    ) as raised:
        open_store("az://data").read_bytes("a")
    assert "hush" not in str(raised.value)
    assert [request.method for request in authority.requests].count("POST") == 1


def test_logged_out_azure_cli_fails_without_retry(oauth_servers, set_environment, tmp_path):
    set_environment({ACCOUNT_ENV: oauth_servers[0].url, **install_mock_az(tmp_path, is_logged_in=False)})
    with pytest.raises(AccessError, match="az login"):
        open_store("az://data").read_bytes("a")
    assert len((tmp_path / "bin/calls").read_text().splitlines()) == 1


@pytest.mark.parametrize("case", ["incorrect key", "malformed key", "expired", "read only", "another container"])
def test_rejected_credential_is_reported_without_its_secret(azurite, set_environment, case):
    container = create_container_with_shard(azurite)
    variable, secret = {
        "incorrect key": (KEY_ENV, FAKE_KEY),
        "malformed key": (KEY_ENV, "hush!"),
        "expired": (SAS_ENV, make_container_sas(azurite, container, hours=-1)),
        "read only": (SAS_ENV, make_container_sas(azurite, container, "rl")),
        "another container": (SAS_ENV, make_container_sas(azurite, "other")),
    }[case]
    set_environment({ACCOUNT_ENV: azurite.url, variable: secret})
    with pytest.raises(AccessError, match=f"az://{container}/a: .*the account {ACCOUNT}.*Check") as raised:
        open_store(f"az://{container}").write_bytes("a", b"")
    assert secret.rpartition("sig=")[2] not in str(raised.value)


ACME_URL, EMULATOR_URL, SAS_TOKEN = "https://acme.blob.core.windows.net/", "http://azurite:10000/dev", "sv=1&sig=hush"
KEY_CREDENTIAL = ["SharedKeyCredentialPolicy", "acme", FAKE_KEY]
SAS_CLIENT = [f"{ACME_URL}?{SAS_TOKEN}", "NoneType"]
EMULATOR_CLIENT = [f"{EMULATOR_URL}/", "SharedKeyCredentialPolicy", "dev", FAKE_KEY]
#: These clients are only constructed: no test sends a request with them.
VALID_ENVIRONMENTS = {
    "string": (
        {CONNECTION_STRING_ENV: f'"AccountName=acme;AccountKey={FAKE_KEY}"', ACCOUNT_ENV: "other"},
        [ACME_URL, *KEY_CREDENTIAL],
    ),
    "key": ({ACCOUNT_ENV: "Acme", KEY_ENV: f"{FAKE_KEY}\n"}, [ACME_URL, *KEY_CREDENTIAL]),
    "host": ({ACCOUNT_ENV: "acme.dfs.core.windows.net/data", KEY_ENV: FAKE_KEY}, [ACME_URL, *KEY_CREDENTIAL]),
    "emulator": ({ACCOUNT_ENV: EMULATOR_URL, KEY_ENV: FAKE_KEY}, EMULATOR_CLIENT),
    "sas_before_key": ({ACCOUNT_ENV: "acme", SAS_ENV: SAS_TOKEN, KEY_ENV: FAKE_KEY}, SAS_CLIENT),
    "sas_url": ({SAS_ENV: f"{ACME_URL}data?{SAS_TOKEN}"}, SAS_CLIENT),
    "sas_as_account": ({ACCOUNT_ENV: f"{ACME_URL}?{SAS_TOKEN}"}, SAS_CLIENT),
    "sas_as_key": ({ACCOUNT_ENV: "acme", KEY_ENV: SAS_TOKEN}, SAS_CLIENT),
    "principal_first": (
        {ACCOUNT_ENV: "acme", SAS_ENV: SAS_TOKEN, KEY_ENV: "fake", **PRINCIPAL_ENV},
        [ACME_URL, "ClientSecretCredential"],
    ),
    "cli": ({ACCOUNT_ENV: "acme"}, [ACME_URL, "AzureCliCredential"]),
    "cli_with_ids": (
        {ACCOUNT_ENV: "acme", **PRINCIPAL_ENV, "AZURE_CLIENT_SECRET": ""},
        [ACME_URL, "AzureCliCredential"],
    ),
    "identity": (
        {ACCOUNT_ENV: "acme", "SHARDMILL_MANAGED_IDENTITY": CLIENT_ID},
        [ACME_URL, "ManagedIdentityCredential"],
    ),
    "system_identity": (
        {ACCOUNT_ENV: "acme", "SHARDMILL_MANAGED_IDENTITY": "system"},
        [ACME_URL, "ManagedIdentityCredential"],
    ),
}
INCOMPLETE_ENVIRONMENTS = {
    "nothing": ({}, "no credential is set"),
    "no_account": (PRINCIPAL_ENV, "no account is named"),
    "no_tenant": (
        {ACCOUNT_ENV: "acme", **PRINCIPAL_ENV, "AZURE_TENANT_ID": ""},
        "needs a tenant, a client id and a secret",
    ),
    "sas_truncated_by_the_shell": ({ACCOUNT_ENV: "acme", SAS_ENV: "sv=1"}, "put it in quotes"),
    "string_truncated_by_the_shell": ({CONNECTION_STRING_ENV: "DefaultEndpointsProtocol=https"}, "malformed"),
    "string_without_a_key": ({CONNECTION_STRING_ENV: "AccountName=acme"}, "no key or SAS token"),
    "principal_without_tls": ({ACCOUNT_ENV: EMULATOR_URL, **PRINCIPAL_ENV}, "without https"),
}


@pytest.mark.parametrize("name", VALID_ENVIRONMENTS)
def test_environment_creates_exactly_the_configured_credential(set_environment, name):
    set_environment(VALID_ENVIRONMENTS[name][0])
    assert describe_client(Credentials()) == VALID_ENVIRONMENTS[name][1]


@pytest.mark.parametrize("name", INCOMPLETE_ENVIRONMENTS)
def test_incomplete_credential_is_rejected_with_a_recovery_hint(set_environment, name):
    set_environment(INCOMPLETE_ENVIRONMENTS[name][0])
    with pytest.raises(AccessError, match=INCOMPLETE_ENVIRONMENTS[name][1]):
        Credentials().get_client(AzureLogin, None, None)


@pytest.mark.parametrize(
    ("name", "credential_type"),
    [("key", "NoneType"), ("sas_url", "NoneType"), ("principal_first", "ClientSecretCredential")],
)
def test_only_an_identity_is_sent_to_another_account(set_environment, name, credential_type):
    set_environment(VALID_ENVIRONMENTS[name][0])
    assert describe_client(Credentials(), None, "other") == ["https://other.blob.core.windows.net/", credential_type]


def test_environment_creates_the_same_client_through_an_airflow_connection(set_environment, query_airflow):
    connections = {}
    for name, (variables, _) in (VALID_ENVIRONMENTS | INCOMPLETE_ENVIRONMENTS).items():
        with pytest.MonkeyPatch.context() as patch:
            for variable in variables.items():
                patch.setenv(*variable)
            connections[name] = make_azure_connection(AzureLogin.from_environment()) or {}
    clients = query_airflow(connections, {name: ["client", name] for name in connections})
    assert {name: clients[name] for name in VALID_ENVIRONMENTS} == {
        name: case[1] for name, case in VALID_ENVIRONMENTS.items()
    }
    assert {clients[name][0] for name in INCOMPLETE_ENVIRONMENTS} == {"error"}


def test_connection_variants_create_the_expected_client_or_error(set_environment, query_airflow):
    principal = {"login": CLIENT_ID, "password": CLIENT_SECRET}
    valid_cases = {
        "password": ({"login": "acme", "password": FAKE_KEY}, [ACME_URL, *KEY_CREDENTIAL]),
        "shared": ({"host": ACME_URL, "extra": {"shared_access_key": FAKE_KEY}}, [ACME_URL, *KEY_CREDENTIAL]),
        "prefixed": ({"login": "acme", "extra": {"extra__wasb__sas_token": SAS_TOKEN}}, SAS_CLIENT),
        "sas_password": ({"login": "acme", "password": f"?{SAS_TOKEN}"}, SAS_CLIENT),
        "bare_name": (
            {"host": "acme", **principal, "extra": {"tenant_id": TENANT}},
            [ACME_URL, "ClientSecretCredential"],
        ),
        "named": (
            {"login": "acme", "extra": {"managed_identity_client_id": "1"}},
            [ACME_URL, "ManagedIdentityCredential"],
        ),
        "uri": (f"wasb://dev:{FAKE_KEY.replace('=', '%3D')}@azurite:10000", EMULATOR_CLIENT),
        "origin": ({"host": "http://azurite:10000", "login": "dev", "password": FAKE_KEY}, EMULATOR_CLIENT),
    }
    invalid_cases = {
        "empty": ({}, "Give the Airflow connection empty a connection string"),
        "account_only": ({"login": "acme"}, "no credential is set"),
        "no_secret": ({"host": "acme", "login": CLIENT_ID, "extra": {"tenant_id": TENANT}}, "no credential is set"),
        "no_tenant": ({"host": "acme", **principal}, "needs its tenant id"),
        "dotless": ({"host": "azurite", "login": "dev", "password": FAKE_KEY}, "the account's full URL"),
    }
    connections = {name: case[0] for name, case in (valid_cases | invalid_cases).items()}
    connections |= {"hub": {"conn_type": "http", "password": "hf_x"}, "blank": {"conn_type": "generic"}}
    queries = {name: ["client", name] for name in [*valid_cases, *invalid_cases, "absent"]}
    queries |= {f"hub {name}": ["hub", name] for name in ("hub", "blank", "password", "absent")}
    set_environment({CONNECTION_STRING_ENV: f"AccountName=ignored;AccountKey={FAKE_KEY}", "HF_TOKEN": "hf_own"})

    results = query_airflow(connections, {**queries, "default": ["client", None], "public": ["client", None, "acme"]})

    assert {name: results[name] for name in valid_cases} == {name: case[1] for name, case in valid_cases.items()}
    expected_errors = {name: case[1] for name, case in invalid_cases.items()}
    expected_errors |= {"absent": "AIRFLOW_CONN_ABSENT", "default": "no connection wasb_default"}
    for name, message in (expected_errors | {"hub blank": "is empty", "hub absent": "no connection absent"}).items():
        assert results[name][0] == "error" and message in results[name][1], name
    assert results["public"] == [ACME_URL, "NoneType"]
    assert (results["hub hub"], results["hub password"]) == ("hf_x", "hf_own"), "an Azure key is never sent to the Hub"


def test_each_connection_credential_type_writes_a_blob(oauth_servers, query_airflow, set_environment, tmp_path):
    azurite, _ = oauth_servers
    container, host = create_container_with_shard(azurite), {"host": azurite.url}
    set_environment(install_mock_az(tmp_path))
    connections = {
        "string": azurite.airflow_connection,
        "key": {**host, "login": ACCOUNT, "password": azurite.key},
        "account_sas": {**host, "extra": {"sas_token": make_account_sas(azurite)}},
        "container_sas": {**host, "extra": {"sas_token": make_container_sas(azurite, container)}},
        "principal": {**host, "login": CLIENT_ID, "password": CLIENT_SECRET, "extra": {"tenant_id": TENANT}},
        "cli": {**host, "extra": {"use_azure_cli": True}},
    }
    results = query_airflow(
        connections, {conn_id: ["write", conn_id, f"az://{container}/out"] for conn_id in connections}
    )
    assert results == dict.fromkeys(connections, len(b"written"))
    assert list(azurite.service.get_container_client(container).list_blob_names(name_starts_with="out/")) == sorted(
        f"out/{conn_id}" for conn_id in connections
    )
