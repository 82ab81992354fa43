"""Behaviour that is specific to the Azure store."""

import hashlib
import uuid

import pytest
from azure.storage.blob import BlobServiceClient, ContentSettings

import shardmill
from shardmill.common.errors import AccessError, CorruptFileError, NotFoundError, ServiceError, UsageError
from shardmill.sources.transfer import copy_file
from shardmill.storage import open_store
from shardmill.storage.azure import AzureStore
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.credentials import Credentials
from shardmill.storage.ranges import RangeReader
from tests.support.authentication import make_container_sas
from tests.support.azurite import ACCOUNT
from tests.support.data import encode_jsonl

SHARD = encode_jsonl([{"text": "a"}])


def read_texts(uri):
    return [record["text"] for record in shardmill.read(uri)]


@pytest.mark.parametrize(
    "uri_format",
    [
        "az://{}/a b",
        f"abfss://{{}}@{ACCOUNT}.dfs.core.windows.net/a b",
        f"wasbs://{{}}@{ACCOUNT}.blob.core.windows.net/a b",
        f"https://{ACCOUNT}.blob.core.windows.net/{{}}/a%20b",
    ],
)
def test_every_uri_format_works_as_source_and_store(project, container, set_environment, uri_format):
    """The URI names the connection string's account, so the connection string's endpoint is used."""
    container.upload_blob("a b/raw/0.jsonl", SHARD)
    root = uri_format.format(container.container_name)
    release = shardmill.open_release(project.run_direct(source={"uri": f"{root}/raw/*.jsonl"}, store=f"{root}/store"))
    assert [row["text"] for row in release.documents("train")] == ["a"]
    assert not list(container.list_blobs("a b/store/work/raw")), "a blob in the store's account is read in place"


def test_blob_is_downloaded_into_a_local_store(project, container):
    container.upload_blob("0.jsonl", SHARD)
    assert project.build_release(source={"uri": f"az://{container.container_name}"}).read_texts() == ["a"]
    assert [path.read_bytes() for path in project.store.glob("work/raw/*/*.shard")] == [SHARD]


def test_blob_in_another_account_is_downloaded(project, container, oauth_servers, monkeypatch):
    other_container = oauth_servers[0].service.create_container(f"c{uuid.uuid4().hex}")
    other_container.upload_blob("0.jsonl", SHARD)
    logins = {
        None: AzureLogin.from_environment(),
        "other": AzureLogin(connection_string=oauth_servers[0].connection_string),
    }
    monkeypatch.setattr(Credentials, "load_login", lambda self, login_type, conn_id: logins[conn_id])
    source = {"uri": f"az://{other_container.container_name}", "conn_id": "other"}
    with pytest.raises(UsageError, match="max_bytes"):
        project.run_direct(source={**source, "max_bytes": 1}, store=f"az://{container.container_name}")
    project.run_direct(source=source, store=f"az://{container.container_name}")
    assert [container.download_blob(blob.name).readall() for blob in container.list_blobs("work/raw/")] == [SHARD]


def test_blob_is_read_by_its_signed_url(container, azurite):
    container.upload_blob("0.jsonl", SHARD)
    assert read_texts(f"{container.url}/0.jsonl?{make_container_sas(azurite, container.container_name, 'r')}") == ["a"]


def test_blob_is_copied_only_if_its_content_md5_matches(container):
    root = f"az://{container.container_name}"
    blob = container.upload_blob("from", SHARD)
    assert copy_file(f"{root}/from", f"{root}/to", Credentials(), None, None)["uri"] == f"{root}/to"
    blob.set_http_headers(ContentSettings(content_md5=hashlib.md5(b"other").digest()))
    with pytest.raises(CorruptFileError, match="md5 checksum"):
        copy_file(f"{root}/from", f"{root}/never", Credentials(), None, None)
    assert list(container.list_blob_names()) == ["from", "to"]
    assert container.download_blob("to").readall() == SHARD


def test_blob_with_gzip_content_encoding_is_not_decompressed(container):
    container.upload_blob("a", b"not gzip", content_settings=ContentSettings(content_encoding="gzip"))
    store = open_store(f"az://{container.container_name}")
    with store.open_file("a") as stream:
        assert stream.read() == store.read_bytes("a") == b"not gzip"


def test_first_write_creates_the_container(container):
    store = open_store(f"az://new{container.container_name}/store")
    assert (store.read_bytes("a"), store.list_children()) == (None, [])
    store.write_bytes("a", b"1")
    assert store.read_bytes("a") == b"1"


def test_blobfile_uri_format_is_reported_and_creates_no_container(container, azurite, set_environment, monkeypatch):
    blobfile_uri = f"az://{ACCOUNT}/{container.container_name}/raw"
    for operation in (
        read_texts,
        lambda uri: read_texts(f"{uri}/*.zst"),
        lambda uri: open_store(uri).write_bytes("a", b""),
    ):
        with pytest.raises(UsageError, match=r"`testaccount` is the storage account.*unlike in blobfile"):
            operation(blobfile_uri)
    assert not azurite.service.get_container_client(ACCOUNT).exists()
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    with pytest.raises(AccessError, match="az://CONTAINER/path, with no account"):
        read_texts(blobfile_uri)
    set_environment({"AZURE_STORAGE_ACCOUNT": azurite.url})
    set_environment({"AZURE_STORAGE_SAS_TOKEN": make_container_sas(azurite, container.container_name)})
    with pytest.raises(AccessError, match="unlike in blobfile"):
        read_texts(blobfile_uri)


def test_missing_container_matches_nothing_and_an_invalid_name_reports_the_naming_rule(container):
    with pytest.raises(NotFoundError, match="matches nothing"):
        read_texts("az://missing/raw")
    with pytest.raises(UsageError, match="lower-case letters"):
        open_store("az://My_Data").write_bytes("a", b"")


def test_private_account_without_a_credential_reports_the_missing_credential(container, azurite):
    store = AzureStore(BlobServiceClient(azurite.url), container.container_name, "", ACCOUNT)
    with pytest.raises(AccessError, match=r"is not public.*no credential is set for it"):
        store.list_children()


def test_range_that_failed_is_fetched_again_and_not_skipped():
    data, errors = bytes(range(200)), [ServiceError("down")]

    def fetch_range(offset, length):
        if offset and errors:
            raise errors.pop()
        return data[offset : offset + length]

    with RangeReader(fetch_range, len(data)) as stream:
        assert stream.read(10) == data[:10]
        with pytest.raises(ServiceError):
            stream.read(10)
        assert stream.read() == data[10:]


def test_short_read_fetches_at_most_twice_the_requested_bytes():
    fetched_lengths = []
    with RangeReader(lambda offset, length: fetched_lengths.append(length) or bytes(length), 10**9) as stream:
        for _ in range(100):
            stream.read(1 << 16)
    assert sum(fetched_lengths) <= 2 * 100 << 16
