"""URI formats, and the redaction of secrets in them."""

import pytest

from shardmill.common.errors import UsageError
from shardmill.common.locations import find_secrets, get_scheme, make_absolute, parse_blob_uri, redact_secrets


@pytest.mark.parametrize(
    ("uri", "account"),
    [
        ("az://data/a b/c.jsonl", None),
        ("AZ://data/a b/c.jsonl/", None),
        ("abfs://data/a b/c.jsonl", None),
        ("abfss://data@acme.dfs.core.windows.net/a b/c.jsonl", "acme"),
        ("wasbs://data@acme.blob.core.windows.net/a b/c.jsonl", "acme"),
        ("https://acme.blob.core.windows.net/data/a%20b/c.jsonl", "acme"),
        ("https://Acme.dfs.core.windows.net/data/a b/c.jsonl", "acme"),
    ],
)
def test_every_azure_uri_format_names_the_same_blob(uri, account):
    assert parse_blob_uri(uri) == (account, "data", "a b/c.jsonl")


@pytest.mark.parametrize(
    "uri",
    [
        "https://acme.blob.core.windows.net/data/a?sv=1&sig=hush",
        "https://acme.blob.core.windows.net.example.org/data/a",
    ],
)
def test_signed_or_lookalike_url_gets_no_azure_credential(uri):
    assert get_scheme(uri) == "http"


def test_every_local_path_format_resolves_to_the_same_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for uri in ("a b", "./a b", "x/../a b", "~/a b", f"file://{tmp_path}/a%20b"):
        assert make_absolute(uri, tmp_path) == f"{tmp_path}/a b"


@pytest.mark.parametrize(
    ("uri", "recovery_hint"),
    [
        ("az://data/a?sv=1&sig=hush", "AZURE_STORAGE_SAS_TOKEN"),
        ("abfss://data@acme.dfs.core.windows.net/a?sig=hush", "AZURE_STORAGE_SAS_TOKEN"),
        ("az://acme:hu/sh+hush==@data/a", "az://container/path"),
        ("wasbs://acme:hush@acme.blob.core.windows.net/a", "az://container/path"),
        ("AccountName=acme;AccountKey=hush==", "AZURE_STORAGE_CONNECTION_STRING"),
        ("BlobEndpoint=https://a.example;SharedAccessSignature=sv=1&sig=hush", "AZURE_STORAGE_CONNECTION_STRING"),
        ("hf://datasets/me/data/a?token=hush", "HF_TOKEN"),
        ("hf://me:hush@datasets/me/data/a", "HF_TOKEN"),
        ("s3://id:hush@bucket/a", "AWS_ACCESS_KEY_ID"),
    ],
)
def test_secret_in_an_unsupported_uri_is_rejected_and_redacted(uri, recovery_hint):
    with pytest.raises(UsageError, match=recovery_hint) as raised:
        get_scheme(uri)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://host/a?sv=1&sig=hush", "https://host/a"),
        ("see https://host/a b?key=hush and go on", "see https://host/a b and go on"),
        ("https://hush@host:8/a", "https://host:8/a"),
        ("https://me:hu/sh+hush==@host/a", "https://host/a"),
        ("failed with url: /acme/data/a?comp=list&sig=hush (refused)", "failed with url: /acme/data/a (refused)"),
        ("AccountKey=hush==;Suffix=x", "AccountKey=;Suffix=x"),
    ],
)
def test_secrets_are_redacted(text, expected):
    assert redact_secrets(text) == expected
    assert any("hush" in secret for secret in find_secrets(text))


@pytest.mark.parametrize(
    "text", ["az://data@acme.blob.core.windows.net/0?.zst", "http://host:80/a@b", "hf://datasets/a/b@main/c", "/a/b?"]
)
def test_location_without_a_secret_is_unchanged(text):
    assert (redact_secrets(text), find_secrets(text)) == (text, [])
