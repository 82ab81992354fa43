"""The bytes and shards that a head, and a pool of row groups, fetch from a local HTTP server."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from benchmarks.commands import INPUTS, measure_run
from benchmarks.corpus import prepare_input
from benchmarks.timing import print_table
from tests.support.http_server import serve_http

INPUT_NAME, GROUP_ROWS = "pile-forty", 50
POOL = {"method": "top", "by": "text_bytes", "documents": 100, "pool": "1%"}


def _measure_fetches(title: str, files: dict[str, bytes], subset: dict[str, Any]) -> list[str]:
    with serve_http() as server:
        urls = [server.add_file(name, data) for name, data in files.items()]
        measurement = measure_run(INPUT_NAME, repeats=1, source={"uri": urls}, subset=subset)
    share = server.sent_bytes / sum(map(len, files.values()))
    counts = f"{len({request.path for request in server.reads})} of {len(files)}", f"{len(server.reads):,}"
    return [title, *counts, f"{server.sent_bytes / 1e6:.1f}", f"{share:.1%}", f"{measurement.seconds:.2f}"]


def benchmark_partial_reads() -> None:
    paths, parquet_files = sorted(prepare_input(INPUTS, INPUT_NAME).iterdir()), {}
    json_files = {path.name: path.read_bytes() for path in paths}
    for index, path in enumerate(paths):
        table, sink = pa.Table.from_pylist(list(shardmill.read(path))), pa.BufferOutputStream()
        pq.write_table(table, sink, row_group_size=GROUP_ROWS, compression="zstd")
        parquet_files[f"{index:04}.parquet"] = sink.getvalue().to_pybytes()
    rows = [
        _measure_fetches("head, 6,000 documents", json_files, {"method": "head", "documents": 6000}),
        _measure_fetches("head, 10%", json_files, {"method": "head", "documents": "10%"}),
        _measure_fetches("pool of 1%, row groups", parquet_files, POOL | {"draw": "row_groups"}),
        _measure_fetches("pool of 1%, documents", parquet_files, POOL),
    ]
    print_table("partial reads", ["shards opened", "requests", "MB fetched", "of the corpus", "seconds"], rows)
