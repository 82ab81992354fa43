"""The S3 store's uploads, copies, listings and errors."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

import shardmill
from shardmill.common.errors import AccessError, DataError, ServiceError, SourceChangedError, UsageError
from shardmill.common.locations import normalize_uri
from shardmill.pipeline.gc.sweep import Sweep
from shardmill.sources.transfer import copy_file
from shardmill.storage import open_store
from shardmill.storage.credentials import Credentials
from shardmill.storage.outages import RETRY_TIMEOUT_SECONDS
from shardmill.storage.ranges import CHUNK_BYTES
from shardmill.storage.s3 import S3Store
from shardmill.storage.s3_client import S3Client
from shardmill.storage.s3_uploads import MAX_PARTS, get_part_bytes
from tests.support import faults
from tests.support.data import encode_jsonl, make_pile_records
from tests.support.http_server import HttpServer, Reply, serve_http
from tests.support.outage import Relay
from tests.support.servers import wait_until

CONTENT = random.Random(0).randbytes(2 * CHUNK_BYTES + 12345)
KILLED_WRITER = """
import os, random, sys, time
from shardmill.storage import open_store
with open_store(sys.argv[1]).create_file("work/file", "v1") as writer:
    writer.write(random.Random(0).randbytes(int(sys.argv[2])))
    time.sleep(600)
"""
pytestmark = pytest.mark.usefixtures("set_environment")


@pytest.fixture
def store(bucket):
    return open_store(bucket.uri)


@pytest.fixture
def mock_s3(set_environment):
    with serve_http() as server:
        set_environment({"AWS_ENDPOINT_URL": server.url, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush"})
        yield server


def make_error_fault(status, code):
    body = f"<Error><Code>{code}</Code><Message>x-amz-security-token:hush</Message></Error>".encode()
    return lambda reply: vars(reply).update(status=status, body=body, headers={})


def kill_writer(bucket):
    """Leave an upload with two parts."""

    def count_parts():
        uploads = bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
        pages = [
            bucket.client.list_parts(Bucket=bucket.name, Key=item["Key"], UploadId=item["UploadId"]) for item in uploads
        ]
        return sum(len(page.get("Parts", [])) for page in pages)

    with subprocess.Popen([sys.executable, "-c", KILLED_WRITER, bucket.uri, str(len(CONTENT))]) as process:
        try:
            wait_until(lambda: count_parts() == 2, "two parts")
        finally:
            os.kill(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(("resume_key", "error"), [(None, RuntimeError), (None, KeyboardInterrupt), ("v1", DataError)])
def test_failed_write_leaves_no_upload_or_object(store, bucket, resume_key, error):
    with pytest.raises(error), store.create_file("file", resume_key) as writer:
        writer.write(CONTENT)
        assert bucket.list_uploads() == ["file"]
        raise error
    assert bucket.list_uploads() == bucket.list_keys() == []


def test_upload_of_a_killed_writer_is_resumed(store, bucket):
    kill_writer(bucket)
    with store.create_file("work/file", "v1") as writer:
        assert writer.offset == 2 * CHUNK_BYTES
        writer.write(CONTENT[writer.offset :])
    assert bucket.read_object("work/file") == CONTENT
    assert (bucket.list_keys(), bucket.list_uploads()) == (["work/file"], [])


def test_only_idle_uploads_in_the_directory_are_aborted(store, bucket):
    kill_writer(bucket)
    assert store.abort_uploads("work", time.time() - 3600, dry_run=False) == []
    assert store.abort_uploads("releases", time.time(), dry_run=False) == []
    assert store.abort_uploads("work", time.time(), dry_run=True) == [2 * CHUNK_BYTES]
    assert store.abort_uploads("work", time.time(), dry_run=False) == [2 * CHUNK_BYTES]
    assert bucket.list_uploads() == []
    with store.create_file("work/file", "v1") as writer:
        assert writer.offset == 0


def test_gc_aborts_the_upload_of_a_killed_writer_after_an_hour(store, bucket, monkeypatch):
    kill_writer(bucket)
    assert Sweep(store, timedelta(0), False, ()).remove_garbage().freed_bytes == 0
    monkeypatch.setattr("shardmill.pipeline.gc.sweep.MIN_PARTIAL_AGE_SECONDS", 0)
    assert Sweep(store, timedelta(0), False, ()).remove_garbage().freed_bytes >= 2 * CHUNK_BYTES
    assert bucket.list_uploads() == bucket.list_keys() == []


def test_writers_that_share_a_resumable_upload_both_succeed(store, bucket):
    with store.create_file("file", "v1") as first_writer:
        first_writer.write(CONTENT[:CHUNK_BYTES])
        with store.create_file("file", "v1") as second_writer:
            second_writer.write(CONTENT[second_writer.offset :])
        first_writer.write(CONTENT[CHUNK_BYTES:])
    assert bucket.read_object("file") == CONTENT
    assert (bucket.list_keys(), bucket.list_uploads()) == (["file"], [])


def test_write_fails_if_its_upload_is_aborted(store, bucket):
    store.write_bytes("file", CONTENT[::-1])
    with pytest.raises(ServiceError, match="aborted"), store.create_file("file") as writer:
        writer.write(CONTENT[:CHUNK_BYTES])
        wait_until(lambda: store.abort_uploads("", time.time(), dry_run=False), "the first part")
        writer.write(CONTENT[CHUNK_BYTES:])
    assert bucket.read_object("file") == CONTENT[::-1]


def test_parts_grow_up_to_the_part_limit(store, bucket, monkeypatch):
    assert sum(map(get_part_bytes, range(MAX_PARTS))) > 500e9
    monkeypatch.setattr("shardmill.storage.s3_uploads.PARTS_PER_DOUBLING", 1)
    monkeypatch.setattr("shardmill.storage.s3_uploads.MAX_PARTS", 2)
    store.write_bytes("file", CONTENT)
    assert bucket.read_object("file") == CONTENT
    with pytest.raises(DataError, match="Split the file"):
        store.write_bytes("too large", bytes(3 * CHUNK_BYTES + 1))
    assert bucket.list_uploads() == []


def test_large_object_is_copied_in_parts(store, bucket, monkeypatch):
    monkeypatch.setattr("shardmill.storage.s3.COPY_PART_BYTES", 6 << 20)
    store.publish_copy(store.write_bytes("a+b é", CONTENT), "copy")
    assert bucket.read_object("copy") == CONTENT
    assert bucket.client.head_object(Bucket=bucket.name, Key="copy")["ETag"].endswith('-3"')


@pytest.mark.parametrize("size", [10, len(CONTENT)])
def test_object_is_downloaded_for_verification_only_if_another_client_wrote_it(store, bucket, monkeypatch, size):
    downloaded_paths = []

    def record_open(store, path, open_object=S3Store.open_file):
        downloaded_paths.append(path)
        return open_object(store, path)

    monkeypatch.setattr(S3Store, "open_file", record_open)
    stored_file = store.write_bytes("source", CONTENT[:size])
    store.publish_copy(stored_file, "first")
    assert downloaded_paths == []
    bucket.put_object("source", CONTENT[:size])
    store.publish_copy(stored_file, "second")
    assert downloaded_paths == ["source"]
    assert bucket.read_object("first") == bucket.read_object("second") == CONTENT[:size]


def test_object_that_is_replaced_during_a_read_fails_the_read(store, bucket):
    bucket.put_object("file", CONTENT)
    with store.open_file("file", store.stat_file("file").etag) as stream:
        assert stream.read(10) == CONTENT[:10]
        bucket.put_object("file", CONTENT[::-1])
        with pytest.raises(SourceChangedError):
            stream.read()


def test_listing_spans_pages(store, bucket, monkeypatch):
    def limit_page(client, operation, *arguments, send_request=S3Client.send_request, **parameters):
        return send_request(client, operation, *arguments, MaxKeys=2, **parameters)

    keys = [*(f"d/{index} +%20" for index in range(5)), "d/e/a", "d/f/a"]
    for key in keys:
        bucket.put_object(key, b"x")
    monkeypatch.setattr(S3Client, "send_request", limit_page)
    assert sorted(entry.path for entry in store.list_files("d")) == keys
    assert sorted(getattr(child, "path", child) for child in store.list_children("d")) == [*keys[:5], "d/e", "d/f"]


def test_directory_markers_are_not_shards(bucket):
    records = make_pile_records(3)
    for key in ("raw/", "raw/empty/", "raw/a_$folder$"):
        bucket.put_object(key, b"")
    bucket.put_object("raw/a/100% é #1+[x].jsonl", encode_jsonl(records))
    assert list(shardmill.read(f"{bucket.uri}/raw")) == list(shardmill.read(f"s3a://{bucket.name}/raw/")) == records


def test_transfer_can_be_repeated_but_not_onto_its_source(bucket):
    bucket.put_object("a.jsonl", b'{"text": "a"}\n')
    for _ in range(2):  # The second time, the target has the source's ETag.
        copy_file(f"{bucket.uri}/a.jsonl", f"{bucket.uri}/b.jsonl", Credentials(), None, None)
    assert bucket.read_object("b.jsonl") == b'{"text": "a"}\n'
    with pytest.raises(UsageError, match="the source itself"):
        copy_file(f"{bucket.uri}/a.jsonl", f"s3a://{bucket.name}/a.jsonl", Credentials(), None, None)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://id:hu/sh+hush@bucket/a", "cannot contain a credential"),
        ("s3://bucket/a?X-Amz-Signature=hush", "cannot contain a credential"),
        ("s3://localhost:9000/bucket/a", "AWS_ENDPOINT_URL"),
        ("s3:///a", "bucket name is invalid"),
    ],
)
def test_invalid_location_is_rejected_without_its_secret(uri, message):
    with pytest.raises(UsageError, match=message) as raised:
        normalize_uri(uri)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("fault", ["refused", "unavailable", "reset"])
def test_requests_outlast_a_two_minute_outage(seaweedfs, bucket, monkeypatch, fault):
    def record_delay(seconds):
        delays.append(seconds)
        if sum(delays) >= 120:
            relay.set_fault(None)

    bucket.put_object("file", CONTENT[:5000])
    monkeypatch.setattr("shardmill.storage.retry.interrupted", SimpleNamespace(wait=record_delay))
    with closing(Relay(urlsplit(seaweedfs.url).port)) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.port}")
        store = open_store(bucket.uri)
        for read_file in (
            lambda: store.read_bytes("file"),
            lambda: store.read_range(store.list_children()[0].path, 0, 5000),
        ):
            delays = []
            relay.set_fault(fault)
            assert read_file() == CONTENT[:5000]
            assert sum(delays) >= 120


def test_longer_outage_fails_with_a_retryable_error_and_later_requests_fail_fast(mock_s3, delays):
    mock_s3.permanent_faults.append(make_error_fault(503, "SlowDown"))
    store = open_store("s3://bucket")
    for _ in range(2):
        with pytest.raises(ServiceError, match=r"s3://bucket/file: S3 failed \(SlowDown\)"):
            store.write_bytes("file", b"content")
    assert RETRY_TIMEOUT_SECONDS <= sum(delays) < RETRY_TIMEOUT_SECONDS + 10
    assert {request.body for request in mock_s3.requests} == {b"content"}


@pytest.mark.parametrize("fault", [faults.drop_connection(100), faults.ignore_range], ids=["truncated", "no_ranges"])
def test_faulty_response_does_not_corrupt_a_read(mock_s3, delays, fault):
    mock_s3.add_file("bucket/file", CONTENT[:5000])
    mock_s3.script.append(fault)
    assert open_store("s3://bucket").read_range("file", 1000, 2000) == CONTENT[1000:3000]


@pytest.mark.parametrize(
    ("status", "code", "error_type", "message"),
    [
        (400, "ExpiredToken", AccessError, r"rejected the credential .*\(ExpiredToken\)"),
        (403, "InvalidObjectState", AccessError, "restore-object"),
        (403, "RequestTimeTooSkewed", AccessError, "clock"),
        (501, "NotImplemented", UsageError, "does not implement"),
    ],
)
def test_permanent_error_names_its_fix_and_is_not_retried(mock_s3, status, code, error_type, message):
    mock_s3.permanent_faults.append(make_error_fault(status, code))
    with pytest.raises(error_type, match=message) as raised:
        open_store("s3://bucket").read_bytes("file")
    assert "hush" not in str(raised.value) and len(mock_s3.requests) == 1


def test_bucket_in_another_region_is_redirected_once(mock_s3, monkeypatch):
    class RegionalServer(HttpServer):
        def handle_request(self, request):
            if "/eu-west-1/s3/" in request.headers["authorization"]:
                return Reply(200, b"content")
            return Reply(301, b"<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": "eu-west-1"})

    with serve_http(RegionalServer()) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        store = open_store("s3://bucket")
        assert store.read_bytes("a") == store.read_bytes("b") == b"content"
    assert len(server.requests) == 3
