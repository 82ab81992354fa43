"""The catalog's cache of parsed manifests."""

import base64
import json
import uuid

import pytest

from shardmill.common.errors import AccessError, CorruptFileError
from shardmill.storage import open_store
from shardmill_airflow.catalog.manifests import read_cached_manifest
from tests.support.data import make_pile_records


@pytest.fixture
def manifest(project):
    project.write_shard("a.jsonl", make_pile_records(3))
    return project.build_release().manifest


@pytest.fixture
def azure_location(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
    return f"az://{azurite.service.create_container(f'c{uuid.uuid4().hex}').container_name}/release"


@pytest.mark.parametrize("is_local", [True, False])
def test_manifest_is_parsed_once_until_it_is_replaced_or_deleted(manifest, tmp_path, azure_location, is_local):
    release = open_store(str(tmp_path / "release") if is_local else azure_location)
    assert read_cached_manifest(release) is None
    for name in ("first", "other"):
        release.write_bytes("manifest.json", json.dumps(manifest | {"name": name}).encode())
        assert read_cached_manifest(release) == manifest | {"name": name}
        assert read_cached_manifest(release) is read_cached_manifest(release)
    release.write_bytes("manifest.json", b"{}")
    with pytest.raises(CorruptFileError, match="it has no key 'format'"):
        read_cached_manifest(release)
    release.delete_file("manifest.json")
    assert read_cached_manifest(release) is None


def test_cached_manifest_is_not_returned_to_a_refused_credential(manifest, azurite, azure_location, monkeypatch):
    release = open_store(azure_location)
    release.write_bytes("manifest.json", json.dumps(manifest).encode())
    assert read_cached_manifest(release) == manifest
    wrong_key = base64.b64encode(b"wrong").decode()
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string.replace(azurite.key, wrong_key))
    with pytest.raises(AccessError):
        read_cached_manifest(open_store(azure_location))
