"""A release's files are verified, durable and read-only."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from shardmill.api.release import open_release
from shardmill.common.errors import CorruptArtifactError, ServiceError
from shardmill.release.verify import verify_release
from shardmill.sources.transfer import copy_file
from shardmill.stages import publish
from shardmill.storage import open_store
from shardmill.storage.azure import AzureStore
from shardmill.storage.credentials import Credentials
from shardmill.storage.ranges import CHUNK_BYTES
from tests.support.data import corrupt_file, get_small_tokenizer_directory, make_pile_records


@pytest.fixture
def settings(project):
    project.write_shard("0.jsonl", make_pile_records(50))
    return {"tokenize": {"tokenizer": get_small_tokenizer_directory()}, "publish": {"formats": ["jsonl"]}}


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def is_writable(path):
    return bool(path.stat().st_mode & 0o222)


def disable_os_function(monkeypatch, function_name):
    def raise_permission_error(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, function_name, raise_permission_error)


def call_before_publish(monkeypatch, callback):
    def copy_after_callback(*arguments, publish_copies=publish._publish_copies):
        callback()
        publish_copies(*arguments)

    monkeypatch.setattr(publish, "_publish_copies", copy_after_callback)


def assert_release_is_intact(location):
    release = open_release(location)
    assert verify_release(release.store, release.manifest) == []


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_release_files_are_read_only_and_the_release_can_be_deleted(project, settings, monkeypatch, has_hard_links):
    if not has_hard_links:
        disable_os_function(monkeypatch, "link")
    release = project.build_release(**settings)
    assert {is_writable(path) for path in list_files(release.path)} == {False}
    assert {is_writable(path) for path in release.path.rglob("*/")} == {True}
    shutil.rmtree(release.path)
    assert_release_is_intact(project.run_direct(**settings))


def test_file_system_without_links_or_modes_can_store_a_release(project, settings, monkeypatch):
    disable_os_function(monkeypatch, "link")
    disable_os_function(monkeypatch, "chmod")
    assert_release_is_intact(project.run_direct(**settings))


def test_copies_for_the_user_are_writable(project, settings):
    source = project.build_release(**settings).path / "text/train/00000.parquet"
    copy_file(str(source), str(project.directory / "copy.parquet"), Credentials(), None, None)
    open_store(str(project.directory)).copy_file("copy.parquet", "renamed.parquet")
    assert is_writable(project.directory / "copy.parquet") and is_writable(project.directory / "renamed.parquet")


def test_restoring_a_release_keeps_the_etags_of_its_intact_files(project, settings):
    release = project.build_release(**settings)
    store = open_store(str(release.path))
    entries = list(store.list_files("megatron"))
    (release.path / "text/train/00000.parquet").unlink()
    assert_release_is_intact(project.run_direct(**settings))
    assert list(store.list_files("megatron")) == entries


def test_files_are_flushed_before_the_manifest_and_the_manifest_before_latest(project, settings, monkeypatch):
    events = []

    def record_fsync(descriptor):
        events.append(("fsync", os.fstat(descriptor).st_ino))

    def record_replace(source, target, replace=os.replace):
        replace(source, target)
        events.append(("replace", Path(target)))

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "replace", record_replace)
    release = project.build_release(**settings)
    manifest, latest = release.path / "manifest.json", release.path.parent / "LATEST"
    for path in [*list_files(release.path), latest]:
        successor = {manifest: latest, latest: None}.get(path, manifest)
        index = events.index(("replace", path))
        end_index = events.index(("replace", successor)) if successor else None
        assert ("fsync", path.stat().st_ino) in events[:index], path
        assert ("fsync", path.parent.stat().st_ino) in events[index:end_index], path


def test_reused_token_file_with_corrupt_content_is_not_published(project, settings):
    project.build_release(**settings)
    corrupt_file(min(project.store.glob("work/tokens/*/*.tokens.bin")))
    with pytest.raises(CorruptArtifactError, match=r"tokens\.bin"):
        project.build_release(**settings, where="text_bytes > 0")
    assert len(list(project.store.glob("releases/*/*/*/manifest.json"))) == 1
    assert_release_is_intact(project.run_direct(**settings, where="text_bytes > 0"))


CORRUPTED_NAMES = ("tokens.bin", "tokens.idx", "text.jsonl.zst", "tokenizer.json", "tokenizer_config.json")
REMOVED_NAMES = ("manifest.json", "00000.bin", *CORRUPTED_NAMES)


@pytest.mark.parametrize("corrupt_or_delete", [corrupt_file, Path.unlink])
def test_all_corrupt_local_files_are_rebuilt_by_one_new_plan(project, settings, monkeypatch, corrupt_or_delete):
    with monkeypatch.context() as patch, pytest.raises(CorruptArtifactError) as raised:
        call_before_publish(
            patch, lambda: [corrupt_or_delete(min(project.store.rglob(f"*.{name}"))) for name in CORRUPTED_NAMES]
        )
        project.run_direct(**settings)
    assert all(name in str(raised.value) for name in CORRUPTED_NAMES)
    assert not [path for path in list_files(project.store) if path.name.endswith(REMOVED_NAMES)]
    assert_release_is_intact(project.run_direct(**settings))


def test_all_corrupt_blobs_are_rebuilt_by_one_new_plan(project, settings, container, monkeypatch):
    def overwrite_blobs():
        for blob in container.list_blobs("work/"):
            if blob.name.endswith(CORRUPTED_NAMES):
                container.upload_blob(blob.name, bytes(blob.size), overwrite=True)

    settings["store"] = f"az://{container.container_name}"
    with monkeypatch.context() as patch, pytest.raises(CorruptArtifactError):
        call_before_publish(patch, overwrite_blobs)
        project.run_direct(**settings)
    assert not [name for name in container.list_blob_names() if name.endswith(REMOVED_NAMES)]
    assert_release_is_intact(project.run_direct(**settings))


def test_corrupt_copy_of_an_intact_file_is_not_published(project, settings, monkeypatch):
    disable_os_function(monkeypatch, "link")
    monkeypatch.setattr(shutil, "copyfile", lambda source, target: target.write_bytes(source.read_bytes()[::-1]))
    with pytest.raises(ServiceError, match="differs from its intact source"):
        project.run_direct(**settings)
    assert list_files(project.store / "releases") == []


@pytest.mark.parametrize("size", [10, CHUNK_BYTES + 10])
def test_blob_is_downloaded_for_verification_only_without_its_checksum_metadata(container, monkeypatch, size):
    downloaded_paths = []

    def record_open(store, path, open_blob=AzureStore.open_file):
        downloaded_paths.append(path)
        return open_blob(store, path)

    monkeypatch.setattr(AzureStore, "open_file", record_open)
    store = open_store(f"az://{container.container_name}")
    stored_file = store.write_bytes("source", bytes(size))
    store.publish_copy(stored_file, "with metadata")
    container.get_blob_client("source").set_blob_metadata({})
    store.publish_copy(stored_file, "without metadata")
    assert downloaded_paths == ["without metadata"]
