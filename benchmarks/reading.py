"""`shardmill.read` against a plain loop over zstandard's lines."""

import sys

from benchmarks.commands import INPUTS, OUTPUT, PEERS, measure_peer
from benchmarks.corpus import prepare_input
from benchmarks.timing import measure_command, print_table

READ_SCRIPT = "import shardmill, sys; print(sum(len(record['text']) for record in shardmill.read(sys.argv[1])))"
PARSERS = ("json", "orjson")


def benchmark_reading() -> None:
    """Whole processes, imports included."""
    rows = []
    for title, name in {"the corpus": "pile", "lines of 50 bytes": "lines"}.items():
        shards = prepare_input(INPUTS, name)
        result = measure_command([sys.executable, "-c", READ_SCRIPT, shards], OUTPUT, 5)
        baselines = [measure_peer("read", PEERS, 5, shards, parser) for parser in PARSERS]
        if any(baseline.stdout != result.stdout for baseline in baselines):
            raise SystemExit("The character counts differ, so the timings are invalid.")
        speedups = (f"{baseline.seconds / result.seconds:.2f}" for baseline in baselines)
        rows.append([title, *result.format_cells()[:3], *speedups])
    headers = ["seconds", "CPU seconds", "peak MB", *(f"speed, a {parser} loop = 1" for parser in PARSERS)]
    print_table("shardmill.read", headers, rows)
