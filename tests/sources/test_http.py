"""Downloads from an HTTP server with injected faults."""

import base64
import hashlib
import random
import threading
import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.common.errors import (
    AccessError,
    CorruptFileError,
    NotFoundError,
    ServiceError,
    ShardmillError,
    SourceChangedError,
    UsageError,
)
from shardmill.sources import SourceResolver, retry, transfer
from shardmill.sources.http import RemoteFile
from shardmill.storage.credentials import Credentials
from shardmill.storage.ranges import MAX_CONNECTIONS
from shardmill.storage.retry import INITIAL_BACKOFF_SECONDS
from tests.support import faults
from tests.support.faults import RANGE_FAULTS, drop_connection, remove_etag, set_status
from tests.support.http_server import Reply, serve_http

DATA, OTHER_DATA = (random.Random(seed).randbytes(300_000) for seed in range(2))


def encode_digest(algorithm, data=DATA):
    return base64.b64encode(hashlib.new(algorithm, data).digest()).decode()


def copy_url(url, target):
    result = transfer.copy_file(url, str(target), Credentials(), None, None)
    data = target.read_bytes()
    assert (result["bytes"], result["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
    return data


def read_url(url):
    sources = SourceResolver()
    with sources.open_shard(sources.find_single_shard(url)) as stream:
        return stream.read()


@pytest.fixture
def url(server):
    return server.add_file("a.bin", DATA)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "copy"


@pytest.fixture
def small_multipart_threshold(monkeypatch):
    monkeypatch.setattr(transfer, "MULTIPART_THRESHOLD_BYTES", 1)
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 20_000)


@pytest.mark.parametrize("data", [b"", b"1", b"12", DATA], ids=len)
def test_file_of_any_size_is_copied(server, target, data):
    assert copy_url(server.add_file("100% é #1 [x].bin", data), target) == data


@pytest.mark.parametrize("fault", [drop_connection, faults.stall_response, faults.truncate_body])
def test_interrupted_response_resumes_at_the_first_missing_byte(server, url, target, fault, short_timeout):
    server.script += [fault(70_001), fault(5)]
    assert copy_url(url, target) == DATA
    assert [request.range for request in server.reads] == [None, "bytes=70001-", "bytes=70006-"]


def test_dropped_connections_consume_no_attempts_while_bytes_arrive(server, url, target, delays):
    server.permanent_faults.append(drop_connection(10_000))
    assert copy_url(url, target) == DATA
    assert (server.sent_bytes, delays) == (len(DATA), [])


def test_download_that_exhausted_its_attempts_resumes_in_the_next_run(server, url, target):
    server.script += [drop_connection(1234), *[drop_connection(0)] * retry.MAX_ATTEMPTS]
    with pytest.raises(ServiceError, match=r"a\.bin: attempt 9 failed.*Run again"):
        copy_url(url, target)
    assert not target.exists()
    assert copy_url(url, target) == DATA
    assert server.sent_bytes == len(DATA)
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("is_permanent", [True, False])
@pytest.mark.parametrize("range_fault", RANGE_FAULTS.values(), ids=RANGE_FAULTS)
def test_invalid_range_response_still_yields_the_correct_bytes(server, url, target, range_fault, is_permanent):
    if is_permanent:
        server.permanent_faults.append(range_fault)
    server.script += [drop_connection(70_001), range_fault]
    assert copy_url(url, target) == DATA
    server.script += [drop_connection(70_001), range_fault]
    assert read_url(url) == DATA


@pytest.mark.parametrize("range_fault", RANGE_FAULTS.values(), ids=RANGE_FAULTS)
def test_multipart_download_falls_back_to_one_stream_on_invalid_ranges(
    server, url, target, range_fault, small_multipart_threshold
):
    server.script += [range_fault] * 200
    assert copy_url(url, target) == DATA
    assert len(server.reads) < 2 * len(DATA) // transfer.CHUNK_BYTES


def test_body_longer_than_its_content_range_is_discarded(server, url, target):
    def send_oversized_body(reply):
        faults.send_full_file_with_requested_content_range(reply)
        faults.use_chunked_encoding(reply)

    server.script += [drop_connection(70_001), send_oversized_body]
    assert copy_url(url, target) == DATA


def test_large_file_is_downloaded_over_concurrent_connections(server, target):
    data = DATA * (transfer.MULTIPART_THRESHOLD_BYTES // len(DATA) + 1)
    barrier = threading.Barrier(MAX_CONNECTIONS, timeout=20)
    server.script += [lambda reply: barrier.wait()] * MAX_CONNECTIONS + [drop_connection(999)]
    assert copy_url(server.add_file("large.bin", data), target) == data
    assert not barrier.broken
    assert server.sent_bytes == len(data)


def use_last_modified(reply):
    reply.headers["Last-Modified"] = formatdate(int(reply.headers.pop("ETag").strip('"')) % 10**9, usegmt=True)


@pytest.mark.parametrize(
    "new_content", [OTHER_DATA, OTHER_DATA[:1000], DATA + b"more"], ids=["same size", "shorter", "longer"]
)
@pytest.mark.parametrize("server_faults", [[], [use_last_modified], [remove_etag]], ids=["etag", "date", "neither"])
def test_download_restarts_if_the_file_changes_between_attempts(server, url, target, new_content, server_faults):
    server.permanent_faults += server_faults
    server.script.append(lambda reply: (drop_connection(70_001)(reply), server.add_file("a.bin", new_content)))
    assert copy_url(url, target) == new_content
    assert list(target.parent.iterdir()) == [target]


def test_download_restarts_if_the_file_changes_between_runs(server, url, target):
    server.script += [drop_connection(1234), set_status(403)]
    with pytest.raises(AccessError):
        copy_url(url, target)
    assert copy_url(server.add_file("a.bin", OTHER_DATA), target) == OTHER_DATA


def test_file_that_grew_is_not_truncated_to_its_planned_size(server, url):
    server.permanent_faults += [remove_etag, faults.use_chunked_encoding]
    sources = SourceResolver()
    source = sources.find_single_shard(url)
    server.add_file("a.bin", DATA + b"more")
    with pytest.raises(SourceChangedError):
        list(sources.get_remote(source).stream_bytes(source))


def test_last_modified_of_the_current_second_is_probed_again(server, url, monkeypatch):
    dates = [formatdate(time.time() + 5, usegmt=True), formatdate(1e9, usegmt=True)]
    monkeypatch.setattr("http.server.BaseHTTPRequestHandler.date_time_string", lambda self: dates[0])
    server.permanent_faults += [
        remove_etag,
        lambda reply: reply.headers.update({"Last-Modified": dates[len(server.requests) > 2]}),
    ]
    assert SourceResolver().find_single_shard(url).etag == dates[1]


@pytest.mark.parametrize(
    "server_faults",
    [[remove_etag], [faults.ignore_range_and_omit_length], [remove_etag, faults.ignore_range_and_omit_length]],
    ids=["no etag", "no length", "neither"],
)
def test_server_without_etag_or_length_still_yields_the_correct_bytes(server, url, target, server_faults):
    server.permanent_faults += server_faults
    server.script += map(faults.drop_chunked_connection, (70_001, 5, 200_000))
    assert copy_url(url, target) == DATA


@pytest.mark.parametrize(
    ("fault", "expected_delay"),
    [
        (set_status(429, Retry_After=17), 17),
        (set_status(503, Retry_After=120), 120),
        (set_status(503, Retry_After=formatdate(1e9 + 40, usegmt=True)), 40),
        (set_status(429, RateLimit='"resolvers";r=0;t=55'), 55),
        (set_status(503, Retry_After="soon"), INITIAL_BACKOFF_SECONDS),
    ],
)
def test_retry_delay_follows_the_response_headers(server, url, target, delays, fault, expected_delay, monkeypatch):
    monkeypatch.setattr(
        "http.server.BaseHTTPRequestHandler.date_time_string", lambda self: formatdate(1e9, usegmt=True)
    )
    server.script.append(fault)
    assert copy_url(url, target) == DATA
    assert delays == [expected_delay]


@pytest.mark.parametrize("code", [408, 429, 500, 502, 503, 504])
def test_retry_delay_doubles_until_max_attempts(server, url, target, delays, code):
    server.permanent_faults.append(set_status(code))
    with pytest.raises(ServiceError, match=rf"a\.bin: attempt 9 failed \({code}"):
        copy_url(url, target)
    assert delays == [0.5, 1, 2, 4, 8, 16, 32, 64]


def test_signed_url_of_an_archived_blob_reports_the_rehydration_hint(server, url, target):
    server.permanent_faults.append(set_status(409, x_ms_error_code="BlobArchived"))
    with pytest.raises(AccessError, match="Rehydrate it"):
        copy_url(url, target)


def test_excessive_retry_after_fails_without_sleeping(server, url, target, delays):
    server.permanent_faults.append(set_status(429, Retry_After=7200))
    with pytest.raises(ServiceError, match="a delay of 7200 s"):
        copy_url(url, target)
    assert delays == []


@pytest.mark.parametrize(("code", "error_type"), [(401, AccessError), (403, AccessError), (404, NotFoundError)])
def test_client_error_fails_without_retry_and_names_the_redacted_url(server, url, target, code, error_type):
    server.permanent_faults.append(set_status(code))
    with pytest.raises(error_type) as raised:
        copy_url(url.replace("://", "://me:hush@") + "?sv=1&sig=hush", target)
    assert str(raised.value).startswith(f"{url}: {code} ")
    assert "hush" not in str(raised.value)
    assert len(server.requests) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("user_info", ["", "me:hush@"])
def test_redirect_to_another_host_omits_the_token(server, url, host, user_info):
    with serve_http() as redirector:
        redirector.handle_request = lambda request: Reply(302, headers={"Location": url.replace("127.0.0.1", host)})
        remote = RemoteFile(
            f"http://{user_info}{redirector.url[7:]}/a?token=hush", "a", token=None if user_info else "hush"
        )
        assert b"".join(remote.stream_bytes(remote.probe_source())) == DATA
    assert all("authorization" in request.headers for request in redirector.requests)
    assert not any("authorization" in request.headers or "hush" in str(request) for request in server.requests)


@pytest.mark.parametrize("code", [400, 403, 410])
def test_expired_redirect_target_is_resolved_again(server, url, target, code):
    with serve_http() as redirector:
        redirector.handle_request = lambda request: Reply(
            302, headers={"Location": f"{url}?Signature={len(redirector.requests)}"}
        )
        server.script += [set_status(code), drop_connection(70_001)]
        assert copy_url(f"{redirector.url}/a", target) == DATA
    assert len({request.query["Signature"] for request in server.reads}) == len(server.reads) == 3
    assert server.reads[-1].range == "bytes=70001-"


def test_redirect_loop_is_rejected(server, url, target):
    server.permanent_faults.append(set_status(302, Location=url))
    with pytest.raises(UsageError, match="TooManyRedirects"):
        copy_url(url, target)


def test_renewed_signature_resumes_the_same_download(server, url, target):
    server.script += [drop_connection(1234), set_status(403)]
    with pytest.raises(AccessError):
        copy_url(f"{url}?se=monday&sig=old", target)
    assert copy_url(f"{url}?se=friday&sig=new", target) == DATA
    assert server.reads[-1].range == "bytes=1234-"


CHECKSUMS = {
    "Repr-Digest": f"sha-256=:{encode_digest('sha256')}:",
    "Digest": f"SHA-256={encode_digest('sha256')}",
    "X-Linked-ETag": f'"{hashlib.sha256(DATA).hexdigest()}"',
    "Content-MD5": encode_digest("md5"),
    "x-ms-blob-content-md5": encode_digest("md5"),
}


@pytest.mark.parametrize("name", CHECKSUMS)
def test_file_is_stored_only_if_it_matches_the_checksum_header(server, url, target, name):
    server.permanent_faults.append(faults.set_header(name, CHECKSUMS[name]))
    server.script.append(faults.flip_bit)
    with pytest.raises(CorruptFileError, match=r"a\.bin: its \w+ checksum is \w+, not \w+ as the source reports"):
        copy_url(url, target)
    assert list(target.parent.iterdir()) == []
    assert copy_url(url, target) == DATA
    assert list(target.parent.iterdir()) == [target]


def test_resumed_copy_with_a_checksum_mismatch_keeps_the_old_target(server, url, target):
    target.write_bytes(b"old")
    server.permanent_faults.append(faults.set_header("Digest", CHECKSUMS["Digest"]))
    server.script += [lambda reply: (faults.flip_bit(reply), drop_connection(1234)(reply)), set_status(403)]
    with pytest.raises(AccessError):
        copy_url(url, target)
    with pytest.raises(CorruptFileError):
        copy_url(url, target)
    assert target.read_bytes() == b"old"
    assert copy_url(url, target) == DATA


def test_file_shorter_than_its_reported_size_is_not_stored(server, url, target):
    server.permanent_faults += [faults.ignore_range, drop_connection(len(DATA) - 1)]
    with pytest.raises(ServiceError):
        copy_url(url, target)
    assert not target.exists()


def test_read_after_a_failure_neither_reports_eof_nor_skips_bytes(server, url):
    sources = SourceResolver()
    with sources.open_shard(sources.find_single_shard(url)) as stream:
        server.script += [drop_connection(10), set_status(403)]
        with pytest.raises(AccessError):
            stream.read(100)
        assert stream.read() == DATA


def test_copy_onto_the_source_or_a_directory_is_rejected(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="the source itself"):
        copy_url(str(tmp_path / "a"), tmp_path / "link/a")
    with pytest.raises(UsageError, match="is a directory"):
        transfer.copy_file(str(tmp_path / "a"), f"{tmp_path}/new/", Credentials(), None, None)


byte_counts = st.integers(0, len(DATA))
transient_faults = st.one_of(
    byte_counts.map(drop_connection),
    byte_counts.map(faults.drop_chunked_connection),
    st.sampled_from(list(RANGE_FAULTS.values())),
    st.sampled_from([429, 500, 503]).map(set_status),
)


@settings(max_examples=120)
@given(
    permanent_faults=st.lists(st.sampled_from([remove_etag, use_last_modified, *RANGE_FAULTS.values()]), max_size=1),
    script=st.lists(transient_faults, max_size=retry.MAX_ATTEMPTS - 1),
    change_index=st.none() | st.integers(0, 5),
    is_multipart=st.booleans(),
)
def test_any_fault_sequence_yields_one_complete_version_of_the_file(
    tmp_path_factory, permanent_faults, script, change_index, is_multipart
):
    target = tmp_path_factory.mktemp("any") / "copy"
    with serve_http() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer, "MULTIPART_THRESHOLD_BYTES", 1 if is_multipart else 10**9)
        patch.setattr(transfer, "CHUNK_BYTES", 50_000)
        server.permanent_faults += permanent_faults
        server.script += script
        if change_index is not None:
            server.script.insert(
                change_index, lambda reply: (drop_connection(999)(reply), server.add_file("a.bin", OTHER_DATA))
            )
        try:
            assert copy_url(server.add_file("a.bin", DATA), target) in (
                [DATA] if change_index is None else [DATA, OTHER_DATA]
            )
        except ShardmillError:
            assert change_index is not None
            assert not target.exists()
