"""The catalog's pages on a small and a 100 GB release in Azurite, through Airflow's API server."""

import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

import httpx

from benchmarks.commands import write_corpus_file
from benchmarks.timing import print_table
from shardmill.pipeline.direct import run_direct
from shardmill.release.lookup import require_release
from shardmill.storage import open_store
from shardmill.storage.scratch import create_scratch_directory
from tests.support.api_server import run_api_server
from tests.support.azurite import run_azurite

LARGE_TEXT_BYTES = 100 * 10**9
#: By version. SlimPajama has the most shards of the common corpora.
SHARD_COUNTS = {"00000000000a": 400, "00000000000b": 59_000}
ROUND_COUNT = 5


def write_large_releases(location: str) -> dict[str, int]:
    """Return the documents by PARTITION/VERSION. A manifest lists real files many times: a page reads only one."""
    release, manifest = require_release(open_store(location))
    corpus, train = open_store(location.rsplit("/", 2)[0]), manifest["splits"]["train"]
    repeats = -(-LARGE_TEXT_BYTES // train["text_bytes"])
    counts = {f"all/{manifest['version']}": train["documents"]}
    for version, shard_count in SHARD_COUNTS.items():
        directory = f"{shard_count}/{version}"
        counts[directory] = train["documents"] * repeats
        for file in manifest["files"]:
            corpus.write_bytes(f"{directory}/{file['path']}", release.read_bytes(file["path"]) or b"")
        sources = [manifest["sources"][0] | {"uri": f"{index:05}.jsonl.zst"} for index in range(shard_count)]
        changes: dict[str, Any] = {"version": version, "sources": sources, "files": manifest["files"] * repeats}
        corpus.write_bytes(f"{directory}/manifest.json", json.dumps(manifest | changes, indent=1).encode())
    return counts


def measure_page(client: httpx.Client, url: str, round_count: int = ROUND_COUNT) -> str:
    """Return the median seconds."""
    times = []
    for _ in range(round_count):
        start_time = time.perf_counter()
        client.get(url).raise_for_status()
        times.append(time.perf_counter() - start_time)
    return f"{statistics.median(times):.2f}"


def main() -> None:
    with create_scratch_directory() as directory, run_azurite(directory) as azurite:
        os.environ.update(AZURE_STORAGE_CONNECTION_STRING=azurite.connection_string, AIRFLOW_HOME=str(directory))
        steps = ["normalize", {"gopher_quality": {"min_alphabetic_token_fraction": None}}, "redact"]
        corpus_file = write_corpus_file(store="az://bench", steps=steps, dedup="minhash", tokenize=None)
        document_counts = write_large_releases(run_direct(corpus_file))
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, capture_output=True)
        env = {"SHARDMILL_CORPORA": str(corpus_file), "AIRFLOW_CONN_WASB_DEFAULT": azurite.airflow_connection}
        pages = {
            "first documents": "documents",
            "documents in the middle": "documents?first={middle}",
            "dropped samples": "samples?reason=gopher_quality.min_words",
            "near-duplicates": "samples?reason=near_duplicate",
            "the release's page": "",
        }
        with run_api_server(directory, **env) as server:
            urls = {f"shardmill/shardmill_bench/{name}/": count // 2 for name, count in document_counts.items()}
            first_seconds = measure_page(server.admin, f"{next(iter(urls))}documents", 1)
            rows = [
                [title, *(measure_page(server.admin, url + page.format(middle=urls[url])) for url in urls)]
                for title, page in pages.items()
            ]
    print_table(
        "seconds", ["the benchmark's input", *(f"100 GB, {count:,} shards" for count in SHARD_COUNTS.values())], rows
    )
    print(f"\nThe server's first page, which imports the catalog, takes {first_seconds} s.")


if __name__ == "__main__":
    main()
