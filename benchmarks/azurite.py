"""Upload and download through the Azure store, against the SDK at the best of several settings."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from azure.storage.blob import BlobClient

from benchmarks.timing import print_table
from shardmill.storage import ObjectStore
from shardmill.storage.azure import AzureStore
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.scratch import create_scratch_directory
from tests.support.azurite import run_azurite

MIB = 1 << 20
#: The default size of a part or mini-shard.
BLOB_BYTES = 256 * MIB
ROUND_COUNT = 3
#: Each is a block size in bytes and a connection count.
SDK_SETTINGS = [(8 * MIB, 4), (8 * MIB, 8), (32 * MIB, 4)]


def upload_with_store(store: ObjectStore, data: bytes) -> None:
    with store.create_file("blob") as writer:
        for offset in range(0, len(data), MIB):
            writer.write(memoryview(data)[offset : offset + MIB])


def download_with_store(store: ObjectStore) -> None:
    with store.open_file("blob") as stream, Path(os.devnull).open("wb") as sink:
        while chunk := stream.read(MIB):
            sink.write(chunk)


def download_with_sdk(blob: BlobClient, connection_count: int) -> None:
    with Path(os.devnull).open("wb") as sink:
        blob.download_blob(max_concurrency=connection_count).readinto(sink)


def measure_throughput(candidates: dict[str, Callable[[], object]]) -> dict[str, float]:
    """MB/s in the best round. The candidates are interleaved, so that a change in system load affects them all."""
    seconds: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(ROUND_COUNT):
        for name, transfer in candidates.items():
            start_time = time.perf_counter()
            transfer()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: BLOB_BYTES / 1e6 / min(times) for name, times in seconds.items()}


def main() -> None:
    data = os.urandom(BLOB_BYTES)
    with create_scratch_directory() as directory, run_azurite(directory) as azurite:
        store = AzureStore(AzureLogin(connection_string=azurite.connection_string).create_client(), "bench", "", None)
        uploads: dict[str, Callable[[], object]] = {"store": partial(upload_with_store, store, data)}
        downloads: dict[str, Callable[[], object]] = {"store": partial(download_with_store, store)}
        for block_bytes, connection_count in SDK_SETTINGS:
            size_keys = ("max_block_size", "max_single_put_size", "max_chunk_get_size", "max_single_get_size")
            options: dict[str, Any] = dict.fromkeys(size_keys, block_bytes)
            blob = BlobClient.from_connection_string(azurite.connection_string, "bench", "blob", **options)
            name = f"{block_bytes // MIB} MiB on {connection_count} connections"
            uploads[name] = partial(blob.upload_blob, data, overwrite=True, max_concurrency=connection_count)
            downloads[name] = partial(download_with_sdk, blob, connection_count)
        rows = []
        for direction, candidates in {"upload": uploads, "download": downloads}.items():
            uploads["store"]()
            if store.read_bytes("blob") != data:
                raise SystemExit("The blob differs from the uploaded data, so the timings are invalid.")
            rates = measure_throughput(candidates)
            rate, best = rates.pop("store"), max(rates, key=rates.__getitem__)
            rows.append([direction, f"{rate:.0f}", f"{rates[best]:.0f}", best, f"{rate / rates[best]:.2f}"])
    print_table("Azurite", ["store, MB/s", "SDK, MB/s", "the SDK's best settings", "store / SDK"], rows)


if __name__ == "__main__":
    main()
