"""The cost of `shuffle`, and the speed of mixtures."""

import os
import shutil
from typing import Any
from unittest.mock import patch

import yaml

from benchmarks.commands import COMMAND, GPT2, ROOT, STORE, measure_run
from benchmarks.timing import MEASUREMENT_HEADERS, measure_command, print_table
from shardmill import open_release

SOURCE_STORE = ROOT / "mixture-sources"


def benchmark_shuffle() -> None:
    cases: dict[str, tuple[str, str, dict[str, Any]]] = {
        "437 MB": ("pile", "", {}),
        "through Airflow": ("pile", "", {"options": ()}),
        "without `tokenize`": ("pile", "", {"tokenize": None}),
        "lines of 50 bytes": ("lines", "", {"repeats": 1}),
        "4.4 GB, SHARDMILL_MEMORY=400MB": ("tenfold-forty", "400MB", {"repeats": 1}),
    }
    rows = []
    for title, (name, memory, settings) in cases.items():
        with patch.dict(os.environ, SHARDMILL_MEMORY=memory):
            plain, shuffled = (measure_run(name, **settings, shuffle=value) for value in (False, True))
        ratios = shuffled.seconds / plain.seconds, shuffled.cpu_seconds / plain.cpu_seconds
        rows.append([title, *(f"{ratio:.2f}" for ratio in ratios), plain.format_cells()[2], shuffled.format_cells()[2]])
    print_table("shuffle", ["time ratio", "CPU ratio", "peak MB without", "peak MB with"], rows)


def build_source(name: str, **settings: Any) -> str:
    shutil.rmtree(SOURCE_STORE, ignore_errors=True)
    return measure_run(name, 1, store=str(SOURCE_STORE), **settings).stdout


def measure_mixture(
    title: str, source: str, fraction: float, *options: str, tokenizer: str = GPT2, repeats: int = 3
) -> list[str]:
    """The mixture has `fraction` of the source's tokens."""
    totals = open_release(source).manifest["splits"]["train"]
    mix = {
        "tokens": int(fraction * totals["tokens"]),
        "sources": {"a": {"release": source, "weight": 1, "max_repeats": 9}},
    }
    corpus_file = ROOT / "mixture.yaml"
    corpus_file.write_text(yaml.safe_dump({"name": "mixture", "mix": mix, "tokenize": tokenizer, "store": str(STORE)}))
    result = measure_command(
        [COMMAND, "run", corpus_file, *options], STORE, repeats if totals["text_bytes"] < 1e9 else 1
    )
    megabytes = sum(split["text_bytes"] for split in open_release(result.stdout).manifest["splits"].values()) / 1e6
    return [title, f"{megabytes:,.0f}", *result.format_cells()[:3], f"{megabytes / result.cpu_seconds:.0f}"]


def benchmark_mixtures() -> None:
    source = build_source("pile")
    rows = [
        measure_mixture("one pass, ids copied", source, 1, "--direct"),
        measure_mixture("through Airflow", source, 1),
        measure_mixture("four passes", source, 4, "--direct"),
        measure_mixture("ids re-tokenized", source, 1, "--direct", tokenizer="EleutherAI/pythia-70m"),
        measure_mixture("with a held-out split", build_source("pile", splits={"test": "1%"}), 1, "--direct"),
        measure_mixture("lines of 50 bytes", build_source("lines"), 1, "--direct"),
        measure_mixture("ten times the input", source := build_source("tenfold-forty"), 1, "--direct"),
        measure_mixture("a tenth of that", source, 0.1, "--direct"),
    ]
    shutil.rmtree(SOURCE_STORE)
    print_table("mixture", ["MB of text", *MEASUREMENT_HEADERS[:3], "MB per CPU second"], rows)
