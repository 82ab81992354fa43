"""Reads, transfers and a run on SeaweedFS, beside botocore and `datasets`."""

import os
import sys
from compression import zstd
from functools import partial
from unittest.mock import patch

from benchmarks.azurite import BLOB_BYTES, MIB, download_with_store, measure_throughput, upload_with_store
from benchmarks.commands import COMMAND, INPUTS, OUTPUT, PEERS, STORE, write_corpus_file
from benchmarks.corpus import prepare_input
from benchmarks.timing import MEASUREMENT_HEADERS, measure_command, print_table
from shardmill.common.concurrency import map_requests
from shardmill.storage import open_store
from shardmill.storage.scratch import create_scratch_directory
from tests.support.seaweedfs import Bucket, run_seaweedfs

#: The default of boto3's transfers.
PART_BYTES = 8 * MIB
#: By name: an interpreter, and a program that prints the total length of the texts in the bucket argv[1] at argv[2].
READERS = {
    "`shardmill.read`": (
        sys.executable,
        """
import sys, shardmill
print(sum(len(record["text"]) for record in shardmill.read(f"s3://{sys.argv[1]}/{sys.argv[2]}")))
""",
    ),
    "botocore and orjson": (
        sys.executable,
        """
import io, sys, botocore.session, orjson, zstandard
client, bucket, total = botocore.session.Session().create_client("s3"), sys.argv[1], 0
for item in client.list_objects_v2(Bucket=bucket, Prefix=f"{sys.argv[2]}/")["Contents"]:
    stream = client.get_object(Bucket=bucket, Key=item["Key"])["Body"]
    if item["Key"].endswith(".zst"):
        stream = zstandard.ZstdDecompressor().stream_reader(stream)
    total += sum(len(orjson.loads(line)["text"]) for line in io.BufferedReader(stream, 1 << 20))
print(total)
""",
    ),
    "`datasets`, streaming with s3fs": (
        PEERS,
        """
import sys, datasets
rows = datasets.load_dataset("json", data_files=f"s3://{sys.argv[1]}/{sys.argv[2]}/*", split="train", streaming=True)
print(sum(len(text) for batch in rows.iter(1000) for text in batch["text"]))
""",
    ),
}


def upload_with_botocore(bucket: Bucket, data: bytes) -> None:
    def upload_part(offset: int) -> dict[str, object]:
        number = offset // PART_BYTES + 1
        response = bucket.client.upload_part(**upload, PartNumber=number, Body=data[offset : offset + PART_BYTES])
        return {"PartNumber": number, "ETag": response["ETag"]}

    upload = {"Bucket": bucket.name, "Key": "peer"}
    upload["UploadId"] = bucket.client.create_multipart_upload(**upload)["UploadId"]
    parts = list(map_requests(upload_part, range(0, len(data), PART_BYTES)))
    bucket.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


def download_with_botocore(bucket: Bucket) -> None:
    def download_range(offset: int) -> int:
        byte_range = f"bytes={offset}-{offset + PART_BYTES - 1}"
        return len(bucket.client.get_object(Bucket=bucket.name, Key="peer", Range=byte_range)["Body"].read())

    list(map_requests(download_range, range(0, BLOB_BYTES, PART_BYTES)))


def benchmark_transfers(bucket: Bucket) -> None:
    data, store, rows = os.urandom(BLOB_BYTES), open_store(bucket.uri), []
    transfers = {
        "upload": (partial(upload_with_store, store, data), partial(upload_with_botocore, bucket, data)),
        "download": (partial(download_with_store, store), partial(download_with_botocore, bucket)),
    }
    for direction, (with_store, with_botocore) in transfers.items():
        store_rate, peer_rate = measure_throughput({"store": with_store, "botocore": with_botocore}).values()
        rows.append([direction, f"{store_rate:.0f}", f"{peer_rate:.0f}", f"{store_rate / peer_rate:.2f}"])
    if bucket.read_object("blob") != data:
        raise SystemExit("The object differs from the uploaded data, so the timings are invalid.")
    print_table("SeaweedFS", ["store, MB/s", "botocore on 8 connections, MB/s", "store / botocore"], rows)


def benchmark_reads(bucket: Bucket) -> None:
    rows, totals = [], set()
    for suffix in ("jsonl", "jsonl.zst"):
        for name, (python, program) in READERS.items():
            # For a compressed file, datasets 5.3 passes aiohttp's options to s3fs, which raises TypeError.
            if suffix == "jsonl" or python != PEERS:
                measurement = measure_command([python, "-c", program, bucket.name, suffix], OUTPUT)
                rows.append([f"`.{suffix}`: {name}", *measurement.format_cells()])
                totals.add(measurement.stdout)
    if len(totals) != 1:
        raise SystemExit("The readers returned different texts, so the timings are invalid.")
    print_table("Reading from S3", MEASUREMENT_HEADERS, rows)


def benchmark_runs(bucket: Bucket) -> None:
    source, rows = f"{bucket.uri}/jsonl.zst", []
    cases = {
        "local source and store": {},
        "source in S3": {"source": source},
        "source and store in S3": {"source": source, "store": f"{bucket.uri}/store"},
    }
    for name, settings in cases.items():
        # A second run on the store in S3 would be cached.
        measurement = measure_command([COMMAND, "run", write_corpus_file(**settings), "--direct"], STORE, repeats=1)
        rows.append([name, *measurement.format_cells()])
    print_table("`shardmill run --direct`", MEASUREMENT_HEADERS, rows)


def benchmark_s3() -> None:
    """CPU seconds include the server's."""
    with create_scratch_directory() as directory, run_seaweedfs(directory) as server:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        variables |= server.environment | {"AWS_EC2_METADATA_DISABLED": "true", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        with patch.dict(os.environ, variables, clear=True):
            bucket = server.create_bucket()
            for shard in prepare_input(INPUTS).iterdir():
                bucket.put_object(f"jsonl.zst/{shard.name}", shard.read_bytes())
                bucket.put_object(f"jsonl/{shard.stem}", zstd.decompress(shard.read_bytes()))
            for benchmark in (benchmark_transfers, benchmark_reads, benchmark_runs):
                benchmark(bucket)


if __name__ == "__main__":
    benchmark_s3()
