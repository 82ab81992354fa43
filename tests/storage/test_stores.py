"""One test suite for all storage backends."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill.common.errors import DataError, NotFoundError, SourceChangedError
from shardmill.storage import ChecksumError, FileInfo, open_store
from shardmill.storage.ranges import CHUNK_BYTES

LARGE_CONTENT = random.Random(0).randbytes(2 * CHUNK_BYTES + 12345)


@pytest.fixture(params=["local", "azure", "s3"])
def store(request, tmp_path):
    if request.param == "local":
        return open_store(str(tmp_path / "a store"))
    if request.param == "s3":
        return open_store(f"{request.getfixturevalue('bucket').uri}/a store")
    return open_store(f"az://{request.getfixturevalue('container').container_name}/a store")


@pytest.mark.parametrize("data", [b"", b"small", LARGE_CONTENT[:CHUNK_BYTES], LARGE_CONTENT], ids=len)
def test_file_reads_back_with_its_hash(store, data):
    stored_file = store.write_bytes("a/b", data)
    assert store.read_bytes("a/b") == data
    assert (stored_file.bytes, stored_file.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    assert store.compute_sha256("a/b") == stored_file.sha256


@pytest.mark.parametrize("data", [b"", b"small"])
def test_listed_version_is_read_until_the_file_changes(store, data):
    store.write_bytes("file", data)
    (entry,) = store.list_children()
    assert store.read_version("file", entry.etag, entry.size) == data
    store.write_bytes("file", b"other")
    with pytest.raises(SourceChangedError):
        store.read_version("file", entry.etag, entry.size)


def test_file_is_visible_only_once_complete(store):
    with store.create_file("file") as writer:
        writer.write(LARGE_CONTENT)
        assert store.stat_file("file") is None
    assert store.stat_file("file").size == len(LARGE_CONTENT)


def test_failed_write_leaves_the_old_file(store):
    store.write_bytes("file", b"old")
    with pytest.raises(RuntimeError), store.create_file("file") as writer:
        writer.write(LARGE_CONTENT)
        raise RuntimeError
    assert store.read_bytes("file") == b"old"
    assert [entry.path for entry in store.list_files()] == ["file"]


def test_read_returns_the_correct_bytes_at_any_offset(store):
    store.write_bytes("file", LARGE_CONTENT)
    rng = random.Random(1)
    with store.open_file("file") as stream:
        for _ in range(12):
            start, size = rng.randrange(len(LARGE_CONTENT)), rng.choice([1, 1000, CHUNK_BYTES + 5])
            stream.seek(start)
            assert stream.read(size) + stream.read(7) == LARGE_CONTENT[start : start + size + 7]
        stream.seek(-4, 2)
        assert stream.read() == LARGE_CONTENT[-4:]


def test_missing_file_raises_only_on_open(store):
    assert store.stat_file("none") is None
    assert store.read_bytes("none") is None
    assert store.list_children("none") == []
    store.delete_file("none")
    with pytest.raises(NotFoundError, match="none"):
        store.open_file("none")


def test_listing_supports_special_characters_and_excludes_sibling_directories(store):
    names = ["d/100% é #1.txt", "d/[x]/deep?", "d/a+b"]
    for name in [*names, "d2/other"]:
        store.write_bytes(name, name.encode())
    assert sorted(entry.path for entry in store.list_files("d")) == sorted(names)
    assert [child for child in store.list_children("d") if not isinstance(child, FileInfo)] == ["d/[x]"]
    assert [store.read_bytes(name) for name in names] == [name.encode() for name in names]
    assert store.stat_file("d") is None


def test_copy_is_readable_after_its_source_is_deleted(store):
    store.write_bytes("from é #1", LARGE_CONTENT)
    store.copy_file("from é #1", "to/here")
    store.delete_file("from é #1")
    assert store.read_bytes("to/here") == LARGE_CONTENT


def test_read_fails_once_the_etag_has_changed(store):
    store.write_bytes("file", b"one")
    etag = store.stat_file("file").etag
    with store.open_file("file", etag) as stream:
        assert stream.read() == b"one"
    store.write_bytes("file", b"two")
    with pytest.raises(SourceChangedError), store.open_file("file", etag) as stream:
        stream.read()


def write_prefix_and_fail(store, resume, error):
    with pytest.raises(type(error)), store.create_file("file", resume) as writer:
        writer.write(LARGE_CONTENT[: CHUNK_BYTES + 99])
        raise error


def test_interrupted_write_resumes_only_for_the_same_content(store):
    write_prefix_and_fail(store, "v1", RuntimeError())
    with pytest.raises(DataError), store.create_file("file", "v2") as writer:
        assert writer.offset == 0
        raise DataError
    with store.create_file("file", "v1") as writer:
        assert writer.offset >= CHUNK_BYTES
        writer.write(LARGE_CONTENT[writer.offset :])
    assert store.read_bytes("file") == LARGE_CONTENT


def test_two_writers_of_the_same_output_both_succeed(store):
    with store.create_file("file") as first_writer, store.create_file("file") as second_writer:
        for start in range(0, len(LARGE_CONTENT), CHUNK_BYTES):
            first_writer.write(LARGE_CONTENT[start : start + CHUNK_BYTES])
            second_writer.write(LARGE_CONTENT[start : start + CHUNK_BYTES])
    assert store.read_bytes("file") == LARGE_CONTENT


@pytest.mark.parametrize("error", [DataError(), SourceChangedError("source")], ids=["corrupt", "changed"])
def test_write_is_not_resumed_after_a_non_resumable_error(store, error):
    write_prefix_and_fail(store, "v1", error)
    new_content = LARGE_CONTENT[::-1]
    with pytest.raises(RuntimeError), store.create_file("file", "v1") as writer:
        assert writer.offset == 0
        writer.write(new_content[: CHUNK_BYTES + 99])
        raise RuntimeError
    with store.create_file("file", "v1") as writer:
        assert writer.offset >= CHUNK_BYTES
        writer.write(new_content[writer.offset :])
    assert store.read_bytes("file") == new_content


def test_writer_may_reuse_its_buffer(store):
    buffer = bytearray(b"one")
    with store.create_file("file") as writer:
        writer.write(buffer)
        buffer[:] = b"two"
        writer.write(buffer)
    assert store.read_bytes("file") == b"onetwo"


@pytest.mark.parametrize("data", [b"valid", LARGE_CONTENT], ids=len)
def test_corrupt_source_does_not_replace_a_published_file(store, data):
    stored_file = store.write_bytes("source", data)
    store.publish_copy(stored_file, "target")
    store.write_bytes("source", data[::-1])
    with pytest.raises(ChecksumError):
        store.publish_copy(stored_file, "target")
    assert store.read_bytes("target") == data


def test_concurrent_updates_are_not_lost(store):
    def append_letter(letter):
        store.update_file("file", lambda: (store.read_bytes("file") or b"") + bytes([letter]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append_letter, b"abcdefghijkl"))
    assert bytes(sorted(store.read_bytes("file"))) == b"abcdefghijkl"


def test_derived_file_follows_a_source_that_changes_during_the_update(store):
    """On S3 the ETag does not reveal another writer that rewrites `derived` with its current content."""
    store.write_bytes("derived", b"final")
    values = [b"stale"]
    store.update_derived_file("derived", lambda: values.pop() if values else b"final")
    assert store.read_bytes("derived") == b"final"
