import json
import random

import pyarrow.parquet as pq
import pytest
import zstandard

import shardmill
from shardmill.api.mini_shard import copy_head
from shardmill.common.errors import DataError, UsageError
from tests.support.data import compress_zstd, decompress_zstd, encode_jsonl, make_pile_records

RECORDS = make_pile_records(3000)


@pytest.mark.parametrize("record_count", [1, 2, 1234, 3002])
def test_first_records_are_copied_byte_for_byte(project, record_count):
    lines = [b'{ "text" : "\\u00e9", "n": 1.10 }\r\n', b"not JSON\n", *encode_jsonl(RECORDS).splitlines(keepends=True)]
    shard = project.write_shard("a.jsonl.zst", compress_zstd(b"\n".join([b"", lines[0], b"".join(lines[1:])])))
    process = project.run_command("mini", shard, "small.jsonl.zst", "-n", record_count)
    data = (project.directory / "small.jsonl.zst").read_bytes()
    assert process.stdout == f"{project.directory}/small.jsonl.zst\n"
    assert decompress_zstd(data) == b"".join(lines[:record_count])
    assert zstandard.get_frame_parameters(data).has_checksum


def test_parquet_and_json_array_shards_keep_their_format(project):
    copy_head(str(project.write_shard("a.parquet", RECORDS)), str(project.directory / "b.parquet"), 1500)
    assert pq.read_table(project.directory / "b.parquet").equals(
        pq.read_table(project.raw_directory / "a.parquet")[:1500]
    )
    array_shard = project.write_shard("a.json", json.dumps(RECORDS, indent=1).encode())
    copy_head(str(array_shard), str(project.directory / "b.json.zst"), 1500)
    assert json.loads(decompress_zstd((project.directory / "b.json.zst").read_bytes())) == RECORDS[:1500]


def test_only_the_required_prefix_of_a_blob_is_downloaded(container, monkeypatch):
    from azure.storage.blob import BlobClient

    rng = random.Random(0)
    records = [{"text": rng.randbytes(500).hex()} for _ in range(20_000)]
    container.upload_blob("large.jsonl.zst", compress_zstd(encode_jsonl(records)))
    requested_sizes, download_blob = [], BlobClient.download_blob

    def record_download(self, offset, size, **options):
        requested_sizes.append(size)
        return download_blob(self, offset, size, **options)

    monkeypatch.setattr(BlobClient, "download_blob", record_download)
    prefix = f"az://{container.container_name}"
    location = copy_head(f"{prefix}/large.jsonl.zst", f"{prefix}/b.zst", 10)
    assert sum(requested_sizes) < 500_000
    assert list(shardmill.read(location)) == records[:10]


@pytest.mark.parametrize(
    ("target", "record_count", "error_type", "cause"),
    [
        ("b.jsonl.zst", 3001, DataError, "has 3,000 records, fewer than the 3,001"),
        ("b.jsonl.zst", 0, UsageError, "at least 1"),
        ("b.parquet", 1, UsageError, r"Use \.jsonl\.zst"),
        ("../raw/a.jsonl.zst", 1, UsageError, "the source itself"),
    ],
)
def test_invalid_request_writes_nothing(project, target, record_count, error_type, cause):
    shard = project.write_shard("a.jsonl.zst", RECORDS)
    with pytest.raises(error_type, match=cause):
        copy_head(str(shard), f"{project.raw_directory}/{target}", record_count)
    assert list(project.raw_directory.iterdir()) == [shard]
    assert list(shardmill.read(shard)) == RECORDS


def test_json_array_is_converted_to_lines_for_a_jsonl_target(project):
    array_shard = project.write_shard("a.json", json.dumps(RECORDS, indent=1).encode())
    copy_head(str(array_shard), str(project.directory / "b.jsonl"), 3)
    assert list(map(json.loads, (project.directory / "b.jsonl").read_bytes().splitlines())) == RECORDS[:3]
