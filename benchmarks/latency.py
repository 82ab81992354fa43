"""Small shards and their store in Azurite, behind a relay that delays and counts the requests."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.commands import COMMAND, INPUTS, OUTPUT, write_corpus_file
from benchmarks.corpus import prepare_input
from benchmarks.timing import measure_command, print_table
from shardmill.storage.scratch import create_scratch_directory
from tests.support.azurite import run_azurite
from tests.support.latency import delay_azurite

SHARD_COUNT, DELAY_SECONDS = 1000, 0.02


def benchmark_latency() -> None:
    *shards, added_shard = sorted(prepare_input(INPUTS, "pile-tiny").iterdir())[: SHARD_COUNT + 1]
    rows = []

    def upload_shard(path: Path, name: str = "") -> None:
        container.upload_blob(f"raw/{name or path.name}", path.read_bytes())

    def measure_case(title: str, store: str, **settings: Any) -> None:
        settings |= {"source": "az://bench/raw", "store": f"az://bench/{store}", "publish": {"shard_size": "2MB"}}
        relay.reset_counts()
        result = measure_command([COMMAND, "run", write_corpus_file(**settings), "--direct"], OUTPUT, 1)
        copy_count = sum("/releases/" in target.partition("?")[0] for _, target in relay.requests)
        uploads = [target for method, target in relay.requests if method == "PUT" and target.endswith(".bin")]
        new_count = sum("/work/" in target for target in uploads)
        counts = (f"{count / SHARD_COUNT:.2f}" for count in (len(relay.requests) - copy_count, copy_count))
        in_flight = f"{relay.total_seconds_in_flight / result.seconds:.0f}", str(relay.peak_in_flight)
        rows.append([title, f"{result.seconds:.1f}", *counts, *in_flight, f"{new_count} of {len(uploads) - new_count}"])

    with (
        create_scratch_directory() as directory,
        run_azurite(directory) as azurite,
        delay_azurite(azurite, DELAY_SECONDS) as (relay, os.environ["AZURE_STORAGE_CONNECTION_STRING"]),
        ThreadPoolExecutor(4) as pool,
    ):
        container = azurite.service.create_container("bench")
        list(pool.map(upload_shard, shards))
        measure_case("a first run", "plain")
        upload_shard(added_shard, "0500-added.jsonl.zst")
        measure_case("one shard added", "plain")
        measure_case(
            "a first run, with `normalize` and `dedup: minhash`", "steps", steps=["normalize"], dedup="minhash"
        )
        measure_case("a first run, with `splits`", "splits", splits={"test": "5%"})
        sizes = Counter[str]()
        for blob in container.list_blobs(name_starts_with="splits/"):
            sizes["text" if "/text/" in blob.name else blob.name.split("/")[1]] += blob.size
    del os.environ["AZURE_STORAGE_CONNECTION_STRING"]
    headers = ["seconds", "requests per shard", "and to publish", "mean in flight", "peak in flight", "outputs made"]
    print_table(f"{SHARD_COUNT:,} shards", headers, rows)
    print(f"\nWith `splits`, `work/` takes {sizes['work'] / sizes['text']:.2f} times the release's text files.")
