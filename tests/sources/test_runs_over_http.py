"""End-to-end runs and commands on shards served over HTTP."""

import base64
import json
import os
import random
import resource
import signal
import subprocess
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.core.exceptions import ResourceNotFoundError

import shardmill
from shardmill.api.mini_shard import copy_head
from shardmill.common.errors import CorruptFileError, DataError, NotFoundError, PartitionMissingError, UsageError
from shardmill.storage.ranges import CHUNK_BYTES
from tests.support import faults
from tests.support.data import compress_zstd, corrupt_file, decompress_zstd, encode_jsonl, make_pile_records
from tests.support.http_server import make_file_reply
from tests.support.project import COMMAND, BuiltRelease
from tests.support.servers import run_process, wait_until

RECORDS = make_pile_records(300)
TEXTS = [record["text"] for record in RECORDS]


def make_incompressible_records(count, text_bytes):
    rng = random.Random(0)
    texts = [base64.b64encode(rng.randbytes(text_bytes * 3 // 4)).decode() for _ in range(count)]
    return [{"text": text, "id": index} for index, text in enumerate(texts)]


def encode_parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink, row_group_size=200)
    return sink.getvalue().to_pybytes()


def restrict_to_downloads(fault):
    """Probing a shard is a range request (206); downloading a small shard is not (200)."""
    return lambda reply: fault(reply) if reply.status == 200 else None


def test_rerun_fetches_no_shard_until_one_changes(project, server):
    urls = [
        server.add_file("a.jsonl.zst", compress_zstd(encode_jsonl(RECORDS[:100]))),
        server.add_file("b.jsonl", encode_jsonl(RECORDS[100:])),
    ]
    assert project.build_release(source={"uri": urls}).read_texts() == TEXTS
    server.requests.clear()
    assert project.build_release(source={"uri": urls}).read_texts() == TEXTS
    subset = {"method": "head", "documents": 5}
    assert project.build_release(source={"uri": urls}, subset=subset).read_texts() == TEXTS[:5]
    assert server.reads == []
    server.add_file("b.jsonl", encode_jsonl(RECORDS[200:]))
    assert project.build_release(source={"uri": urls}).read_texts() == TEXTS[:100] + TEXTS[200:]
    assert {request.path for request in server.reads} == {"/b.jsonl"}


def test_corrupt_downloaded_copy_is_fetched_again_before_it_is_read(project, server):
    source = {"uri": server.add_file("a.jsonl", encode_jsonl(RECORDS))}
    project.build_release(source=source)
    corrupt_file(next(project.store.glob("work/raw/*/*.shard")))
    assert project.build_release(source=source, schema={"fields": {"meta": "json"}}).read_texts() == TEXTS


def test_shard_with_no_version_is_fetched_by_every_run(project, server):
    server.permanent_faults += [faults.remove_etag, faults.ignore_range_and_omit_length]
    source = {"uri": server.add_file("a.jsonl", encode_jsonl([{"text": "old"}]))}
    assert project.build_release(source=source).read_texts() == ["old"]
    server.add_file("a.jsonl", encode_jsonl([{"text": "new"}]))
    assert project.build_release(source=source).read_texts() == ["new"]


def test_signed_urls_that_differ_only_in_their_query_are_all_read(project, server):
    server.handle_request = lambda request: make_file_reply(request, encode_jsonl([{"text": request.query["shard"]}]))
    release = project.build_release(
        source={"uri": [f"{server.url}/get?shard={index}&token=hush" for index in range(3)]}
    )
    assert sorted(release.read_texts()) == ["0", "1", "2"]


def test_download_over_max_bytes_is_rejected_before_it_starts(project, server):
    urls = [server.add_file(f"{index}.jsonl", encode_jsonl(RECORDS)) for index in range(2)]
    with pytest.raises(UsageError, match=r"2 shards are a download of .* source\.max_bytes"):
        project.build_release(source={"uri": urls, "max_bytes": len(encode_jsonl(RECORDS)) + 1})
    assert server.reads == []


def test_download_of_unknown_size_stops_at_max_bytes(project, server):
    server.permanent_faults += [faults.ignore_range, faults.use_chunked_encoding]
    with pytest.raises(DataError, match=r"a\.jsonl: larger than source\.max_bytes"):
        project.build_release(source={"uri": server.add_file("a.jsonl", encode_jsonl(RECORDS)), "max_bytes": 1000})
    assert not [path for path in project.store.glob("work/raw/**/*") if path.is_file()]


def test_checksum_mismatch_fails_the_run_and_the_other_shard_is_kept(project, server):
    urls = [
        server.add_file("a.jsonl", encode_jsonl(RECORDS[:100])),
        server.add_file("b.jsonl", encode_jsonl(RECORDS[100:])),
    ]
    set_invalid_checksum = faults.set_header("X-Linked-ETag", "0" * 64)
    server.permanent_faults.append(
        lambda reply: set_invalid_checksum(reply) if reply.file_content == server.files["/b.jsonl"] else None
    )
    with pytest.raises(CorruptFileError, match=r"b\.jsonl: its sha256 checksum is"):
        project.build_release(source={"uri": urls})
    assert not (project.store / "releases").exists()
    server.permanent_faults.clear()
    server.requests.clear()
    assert project.build_release(source={"uri": urls}).read_texts() == TEXTS
    assert {request.path for request in server.reads} == {"/b.jsonl"}


def test_partition_is_missing_only_if_its_parent_url_exists(project, server):
    source = {"uri": f"{server.url}/dumps/{{partition}}/a.jsonl"}
    with pytest.raises(NotFoundError) as raised:
        project.run_direct("monday", source=source)
    assert not isinstance(raised.value, PartitionMissingError)
    server.add_file("dumps/", b"<html>index</html>")
    with pytest.raises(PartitionMissingError):
        project.run_direct("monday", source=source)


def test_run_restarts_when_a_shard_changes_during_its_download(project, server):
    project.write_corpus_file(source={"uri": server.add_file("a.jsonl", encode_jsonl(RECORDS[:100]))})
    server.script += [
        faults.keep_reply,
        lambda reply: (faults.drop_connection(999)(reply), server.add_file("a.jsonl", encode_jsonl(RECORDS))),
    ]
    result = project.run_command("run", project.corpus_file, "--direct")
    assert "Starting again with a new plan" in result.stderr
    assert BuiltRelease(result.stdout.strip()).read_texts() == TEXTS


def kill_during_download(project, server, byte_count, is_saved):
    server.permanent_faults.append(restrict_to_downloads(faults.stall_response(byte_count)))
    with run_process([COMMAND, "run", project.corpus_file, "--direct"], project.directory / "log") as process:
        wait_until(is_saved, "the bytes before the stall to be stored")
        os.kill(process.pid, signal.SIGKILL)
    server.permanent_faults.clear()
    server.requests.clear()


def test_killed_run_resumes_at_the_first_missing_byte(project, server):
    records = make_incompressible_records(1000, 1000)
    source = {"uri": server.add_file("a.jsonl", encode_jsonl(records))}
    project.write_corpus_file(source=source)

    def has_partial_file():
        return [path.stat().st_size for path in project.store.glob("work/raw/*/.*.partial")] == [654_321]

    kill_during_download(project, server, 654_321, has_partial_file)
    assert project.build_release(source=source).read_texts() == [record["text"] for record in records]
    assert server.reads[-1].range == "bytes=654321-"
    assert all(request.range for request in server.reads)


def test_killed_run_on_azure_resumes_at_the_first_missing_block(project, server, container):
    records = make_incompressible_records(20, 1_000_000)
    source, store = {"uri": server.add_file("a.jsonl", encode_jsonl(records))}, f"az://{container.container_name}"
    project.write_corpus_file(source=source, store=store)

    def has_two_blocks():
        for blob in container.list_blobs("work/raw/", include=["uncommittedblobs"]):
            with suppress(ResourceNotFoundError):
                return len(container.get_blob_client(blob.name).get_block_list("uncommitted")[1]) == 2

    kill_during_download(project, server, 2 * CHUNK_BYTES + 999, has_two_blocks)
    release = shardmill.open_release(project.run_direct(source=source, store=store))
    assert [row["text"] for row in release.documents("train")] == [record["text"] for record in records]
    assert server.reads[-1].range == f"bytes={2 * CHUNK_BYTES}-"
    assert all(request.range for request in server.reads)


def test_sigint_ends_a_run_during_a_retry_delay(project, server):
    project.write_corpus_file(source={"uri": server.add_file("a.jsonl", encode_jsonl(RECORDS))})
    server.script.append(faults.set_status(429, Retry_After=500))
    log_path = project.directory / "log"
    with run_process([COMMAND, "run", project.corpus_file, "--direct"], log_path) as process:
        wait_until(lambda: "retrying in 500" in log_path.read_text(), "the run to wait")
        process.send_signal(signal.SIGINT)
        assert wait_until(process.poll, "the run to end") == 130


def test_full_disk_error_names_the_directory_and_a_rerun_resumes(project, server):
    records = make_incompressible_records(3000, 1000)
    source = {"uri": server.add_file("a.jsonl", encode_jsonl(records))}
    result = subprocess.run(
        [COMMAND, "run", project.write_corpus_file(source=source), "--direct"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000)),
    )
    assert result.returncode == 1
    assert f"{project.store}/work/raw/" in result.stderr and "the disk is full" in result.stderr
    assert "Traceback" not in result.stderr
    assert project.build_release(source=source).read_texts() == [record["text"] for record in records]
    assert server.reads[-1].range == "bytes=2000000-"


@pytest.fixture(scope="module")
def large_shards():
    records = make_incompressible_records(20_000, 1000)
    return records, {"a.parquet": encode_parquet(records), "a.jsonl.zst": compress_zstd(encode_jsonl(records))}


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.zst"])
def test_check_head_and_mini_read_a_small_fraction_of_a_large_shard(project, server, large_shards, name):
    records, files = large_shards
    url = server.add_file(name, files[name])
    project.write_corpus_file(source={"uri": url})

    def has_sent_small_fraction():
        sent_bytes, server.requests = server.sent_bytes, []
        return 0 < sent_bytes < len(files[name]) / 10

    assert "are valid" in project.run_command("check", project.corpus_file).stdout
    assert has_sent_small_fraction()
    assert list(map(json.loads, project.run_command("head", url, "-n", 3).stdout.splitlines())) == records[:3]
    assert has_sent_small_fraction()
    copy_head(url, str(project.directory / name), 250)
    assert has_sent_small_fraction()
    mini_path = project.directory / name
    if name.endswith(".zst"):
        assert decompress_zstd(mini_path.read_bytes()) == encode_jsonl(records[:250])
    else:
        assert pq.read_table(mini_path).to_pylist() == records[:250]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.zst"])
def test_reader_downloads_a_shard_once_despite_dropped_connections(server, large_shards, name):
    records, files = large_shards
    server.script += [faults.drop_connection(50_000)] * 5
    assert list(shardmill.read(server.add_file(name, files[name]))) == records
    assert server.sent_bytes < 1.5 * len(files[name])


@pytest.mark.parametrize("fault", [faults.ignore_range, faults.remove_etag], ids=["no ranges", "no etag"])
def test_parquet_is_read_from_a_server_without_ranges_or_etag(server, fault):
    server.permanent_faults.append(fault)
    assert list(shardmill.read(server.add_file("a.parquet", encode_parquet(RECORDS)))) == RECORDS


def test_parquet_of_unknown_size_is_built_but_cannot_be_streamed(project, server):
    server.permanent_faults += [faults.ignore_range, faults.use_chunked_encoding]
    url = server.add_file("a.parquet", encode_parquet(RECORDS))
    assert project.build_release(source={"uri": url}).read_texts() == TEXTS
    with pytest.raises(UsageError, match="does not report the file's size"):
        next(shardmill.read(url))
