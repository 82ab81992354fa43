"""Credentials for S3, from the environment and from Airflow's connections. A mock replaces the metadata service."""

import json
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

import shardmill
from shardmill.common.errors import AccessError, UsageError
from shardmill.storage import open_store
from shardmill.storage.s3_login import S3Login
from shardmill_airflow.local.environment import make_aws_connection
from shardmill_airflow.provider import get_provider_info
from tests.support.data import encode_jsonl, make_pile_records
from tests.support.http_server import serve_http
from tests.support.seaweedfs import PUBLIC_BUCKET

pytestmark = pytest.mark.usefixtures("set_environment")


@pytest.fixture
def keyless_bucket(bucket, monkeypatch):
    """A private bucket, with only its endpoint in the environment."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return bucket


@pytest.fixture
def metadata_service(seaweedfs, set_environment):
    """Offers the bucket's access key as an instance role and as a container role."""
    keys = {"AccessKeyId": seaweedfs.access_key_id, "SecretAccessKey": seaweedfs.secret_access_key, "Token": ""}
    credential = json.dumps(keys | {"Expiration": (datetime.now(UTC) + timedelta(hours=6)).isoformat()}).encode()
    with serve_http() as server:
        server.add_file("latest/api/token", b"token")
        server.add_file("latest/meta-data/iam/security-credentials/", b"role")
        credential_url = server.add_file("latest/meta-data/iam/security-credentials/role", credential)
        set_environment(
            {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url,
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": credential_url,
                "AWS_EC2_METADATA_DISABLED": "false",
                "AWS_DEFAULTS_MODE": "auto",
            }
        )
        yield server


@pytest.fixture
def profiles(seaweedfs, tmp_path, set_environment):
    keys = f"aws_access_key_id={seaweedfs.access_key_id}\naws_secret_access_key={seaweedfs.secret_access_key}\n"
    (tmp_path / "credentials").write_text(f"[default]\n{keys}[work]\n{keys}[empty]\nregion=eu-west-1\n")
    set_environment({"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")})


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "denies anonymous access.*AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "id"}, "needs both its id and its secret"),
        ({"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush"}, r"rejected the credential.*InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "a", "AWS_SESSION_TOKEN": "hush\nb"}, "line break"),
        ({"AWS_PROFILE": "empty"}, "the profile empty has no credentials"),
        ({"AWS_PROFILE": "missing"}, "missing.*could not be found"),
        ({"SHARDMILL_AWS_ROLE": "web_identity"}, "the web_identity role has no credentials"),
        ({"SHARDMILL_AWS_ROLE": "true"}, "must be one of instance, container, web_identity"),
        ({"AWS_ENDPOINT_URL": "http://me:hush@127.0.0.1:1"}, "with no password"),
    ],
)
def test_missing_or_invalid_credential_never_falls_back_to_another_identity(
    keyless_bucket, metadata_service, profiles, set_environment, variables, message
):
    set_environment(variables)
    with pytest.raises(AccessError, match=message) as raised:
        open_store(keyless_bucket.uri).stat_file("file")
    assert metadata_service.requests == [] and "hush" not in str(raised.value)


@pytest.mark.parametrize("role", ["instance", "container"])
def test_role_is_used_when_it_is_named(keyless_bucket, metadata_service, set_environment, role):
    set_environment({"SHARDMILL_AWS_ROLE": role})
    open_store(keyless_bucket.uri).write_bytes("file", b"content")
    assert keyless_bucket.read_object("file") == b"content"
    assert ("/latest/api/token" in [request.path for request in metadata_service.requests]) == (role == "instance")


def test_profile_is_used_when_it_is_named(keyless_bucket, profiles, set_environment):
    set_environment({"AWS_PROFILE": "work"})
    open_store(keyless_bucket.uri).write_bytes("file", b"content")
    assert keyless_bucket.read_object("file") == b"content"


def test_public_bucket_is_readable_without_a_credential(seaweedfs, keyless_bucket, metadata_service):
    records = make_pile_records(5)
    seaweedfs.create_bucket(PUBLIC_BUCKET).put_object("raw/a.jsonl", encode_jsonl(records))
    assert list(shardmill.read(f"s3://{PUBLIC_BUCKET}/raw/*.jsonl")) == records
    assert metadata_service.requests == []


def test_error_for_a_missing_library_names_the_extra(bucket, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("botocore", "shardmill.storage.s3"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "botocore", None)
    monkeypatch.setattr("shardmill.storage.s3", None, raising=False)
    with pytest.raises(UsageError, match=r"shardmill\[s3\]"):
        open_store(bucket.uri)


def test_each_form_of_an_aws_connection_authenticates(
    seaweedfs, keyless_bucket, metadata_service, profiles, query_airflow
):
    keys = {"aws_access_key_id": seaweedfs.access_key_id, "aws_secret_access_key": seaweedfs.secret_access_key}
    config = {"s3": {"addressing_style": "path"}, "read_timeout": 30, "retries": {"mode": "standard"}}
    query = urlencode({"endpoint_url": seaweedfs.url, "config_kwargs": json.dumps(config)})
    connections = {
        "fields": seaweedfs.make_connection(region_name="eu-west-1", verify=True, config_kwargs=config, role_arn=""),
        "extras": {"conn_type": "aws", "extra": keys | {"service_config": {"s3": {"endpoint_url": seaweedfs.url}}}},
        "uri": f"aws://{seaweedfs.access_key_id}:{seaweedfs.secret_access_key}@/?{query}",
        "profile": make_aws_connection(S3Login(profile="work")),
        "role": make_aws_connection(S3Login(role="container")),
    }
    results = query_airflow(connections, {name: ["write", name, keyless_bucket.uri] for name in connections})
    assert results == dict.fromkeys(connections, len(b"written"))
    assert keyless_bucket.list_keys() == sorted(connections) and len(metadata_service.requests) == 1


def test_connection_sends_its_session_token_and_region_to_its_endpoint(seaweedfs, bucket, query_airflow):
    with serve_http() as server:
        server.add_file("bucket/temporary", b"")
        extra = {"endpoint_url": server.url, "aws_session_token": "hush-token", "region_name": "eu-north-1"}
        queries = {
            "write": ["write", "temporary", "s3://bucket"],
            "mask": ["mask_s3", "temporary", f"hush-token {seaweedfs.secret_access_key}"],
        }
        results = query_airflow({"temporary": seaweedfs.make_connection(**extra)}, queries)
    headers = server.requests[0].headers
    assert headers["x-amz-security-token"] == "hush-token" and "/eu-north-1/s3/" in headers["authorization"]
    assert results["mask"] == "*** ***"


def test_unusable_connection_is_rejected_and_never_replaced(seaweedfs, bucket, metadata_service, query_airflow):
    """The environment has a valid access key, which no connection may fall back to."""
    cases = {
        "assumed": (seaweedfs.make_connection(role_arn="arn:aws:iam::1:role/a"), "does not support: role_arn"),
        "nested": (seaweedfs.make_connection(config_kwargs={"signature_version": "s3"}), "support: signature_version"),
        "malformed": (seaweedfs.make_connection(config_kwargs="hush"), "no JSON object"),
        "bundle": (seaweedfs.make_connection(verify="/missing.pem"), "`verify` in the Airflow connection bundle"),
        "hosted": ({"conn_type": "aws", "host": "127.0.0.1"}, "Move it to the extra `endpoint_url`"),
        "empty": ({"conn_type": "aws"}, "Give the Airflow connection empty an access key"),
        "other": ({"conn_type": "generic", "password": "hush"}, "has the type generic"),
        "missing": (None, "Airflow has no connection missing"),
        "aws_default": (None, "denies anonymous access"),
    }
    connections = {name: connection for name, (connection, _) in cases.items() if connection}
    results = query_airflow(connections, {name: ["write", name, bucket.uri] for name in cases})
    for name, (_, message) in cases.items():
        assert message in results[name][1] and "hush" not in results[name][1]
    assert bucket.list_keys() == metadata_service.requests == []


def test_each_service_receives_only_a_connection_of_its_own_type(seaweedfs, bucket, azurite, container, query_airflow):
    connections = dict.fromkeys(["aws_default", "amazon"], seaweedfs.make_connection())
    connections |= dict.fromkeys(["wasb_default", "microsoft"], azurite.airflow_connection)
    queries = {
        "s3": ["write", "microsoft", bucket.uri],
        "azure": ["write", "amazon", f"az://{container.container_name}"],
        "hub": ["hub", "amazon"],
    }
    results = query_airflow(connections, queries)
    assert (bucket.list_keys(), list(container.list_blob_names())) == (["microsoft"], ["amazon"])
    assert results["hub"] != seaweedfs.secret_access_key


def test_web_ui_offers_the_aws_connection_type(query_airflow):
    forms = query_airflow({}, {"forms": ["connection_form", "aws"]})["forms"]
    assert forms == [["shardmill_airflow.s3_hook.S3ClientHook", "AWS Secret Access Key"]]


def test_connection_type_is_left_to_the_amazon_provider_if_that_is_installed(tmp_path, monkeypatch):
    (directory := tmp_path / "apache_airflow_providers_amazon-9.0.dist-info").mkdir()
    (directory / "METADATA").write_text("Name: apache-airflow-providers-amazon\nVersion: 9.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert get_provider_info()["connection-types"] == []
