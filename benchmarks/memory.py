"""Peak memory with one very long document, and under a low SHARDMILL_MEMORY."""

import os
import shutil
from typing import Any
from unittest.mock import patch

from benchmarks.commands import measure_run
from benchmarks.mixtures import SOURCE_STORE, build_source, measure_mixture
from benchmarks.timing import MEASUREMENT_HEADERS, print_table

RECIPE = {"steps": ["gopher_repetition", "gopher_quality", "c4", "fineweb", "redact"], "dedup": "minhash"}
SUBSET = {"method": "stratified", "by": "meta.pile_set_name", "tokens": "10M"}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "lines of 50 bytes": ("lines", {}),
    "documents of 10 MB": ("large", {}),
    "Parquet": ("pile-parquet", {}),
    "`shuffle`": ("pile", {"shuffle": True}),
    "four filters, `redact` and MinHash": ("pile", RECIPE),
    "a stratified token budget, on lines": ("lines", {"subset": SUBSET, "splits": {"validation": "1%"}}),
}


def benchmark_memory() -> None:
    rows = [["a document of 200 MB", *measure_run("huge-one", 1).format_cells()[:3]]]
    print_table("default settings", MEASUREMENT_HEADERS[:3], rows)
    source = build_source("pile")
    with patch.dict(os.environ, SHARDMILL_MEMORY="600MB", SHARDMILL_THREADS="16"):
        cases = {"437 MB": ("pile", {}), **CASES}
        rows = [[title, *measure_run(name, 1, **keys).format_cells()[:3]] for title, (name, keys) in cases.items()]
        title, _, *cells, _ = measure_mixture("a mixture", source, 1, "--direct", repeats=1)
    shutil.rmtree(SOURCE_STORE)
    print_table("SHARDMILL_MEMORY=600MB, 16 threads", MEASUREMENT_HEADERS[:3], [*rows, [title, *cells]])
