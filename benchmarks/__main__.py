"""`python -m benchmarks [SECTION...]`. Run it on an idle machine; inputs and outputs go to SHARDMILL_BENCH."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.commands import (
    COMMAND,
    INPUTS,
    OUTPUT,
    PEERS,
    READERS,
    ROOT,
    SCRIPTS,
    STORE,
    measure_peer,
    measure_run,
    write_corpus_file,
)
from benchmarks.corpus import prepare_input
from benchmarks.dedup import benchmark_accuracy, benchmark_dedup_scaling, benchmark_signatures
from benchmarks.features import benchmark_features
from benchmarks.formats import benchmark_formats
from benchmarks.latency import benchmark_latency
from benchmarks.memory import benchmark_memory
from benchmarks.mixtures import benchmark_mixtures, benchmark_shuffle
from benchmarks.partial_reads import benchmark_partial_reads
from benchmarks.reading import benchmark_reading
from benchmarks.steps import GOPHER
from benchmarks.timing import MEASUREMENT_HEADERS, measure_command, measure_disk_usage, print_table
from shardmill import open_release, read
from shardmill.config.environment import get_thread_count

TASK_SCRIPT = """
import sys
from shardmill.pipeline.context import open_plan
from shardmill.pipeline.runner import StageRunner
from shardmill.storage import open_store
from shardmill.storage.credentials import Credentials
for task_id in sys.argv[3:]:
    StageRunner(open_plan(open_store(sys.argv[1]), sys.argv[2], Credentials()), "benchmark").run_task(task_id)
"""


def hash_token_ids(directory: Path) -> str:
    """Hashes all token ids under `directory`, in any of the compared layouts."""
    digest = hashlib.sha256()
    for file in sorted(path for pattern in ("*.bin", "*.ds", "ids*.arrow") for path in directory.rglob(pattern)):
        if file.suffix == ".arrow":
            for batch in pa.ipc.open_stream(pa.memory_map(str(file))):
                digest.update(batch["ids"].flatten().to_numpy())
        else:
            digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def count_text_bytes(name: str) -> int:
    return sum(len(record["text"].encode()) for record in read(prepare_input(INPUTS, name)))


def benchmark_end_to_end() -> None:
    """A complete run from an empty store, against the peers."""
    results, digests = {}, set()
    for name, options in {"shardmill run": (), "shardmill run --direct": ("--direct",)}.items():
        results[name] = measure_run(options=options, repeats=5)
        digests.add(hash_token_ids(Path(results[name].stdout)))
    for title, python in {"datatrove": PEERS, "datasets.map": PEERS, "bare script": sys.executable}.items():
        results[title] = measure_peer(title, python, 1 if python == PEERS else 5, prepare_input(INPUTS))
        digests.add(hash_token_ids(OUTPUT))
    if len(digests) != 1:
        raise SystemExit("The token ids differ, so the timings are invalid.")
    baselines = [results[name].seconds for name in ("datatrove", "datasets.map")]
    rows = [
        [name, *result.format_cells(), *(f"{seconds / result.seconds:.1f}" for seconds in baselines)]
        for name, result in results.items()
    ]
    print_table("end to end", [*MEASUREMENT_HEADERS, "speed, datatrove = 1", "speed, datasets.map = 1"], rows)


def benchmark_components() -> None:
    """One stage or command at a time, against a baseline script."""
    shards, release = prepare_input(INPUTS), measure_run(repeats=1).stdout
    shard = prepare_input(INPUTS, "pile-one") / "0000.jsonl.zst"
    disk_ratio = measure_disk_usage(STORE, shards) / measure_disk_usage(Path(release), shards)
    task_command = [sys.executable, "-c", TASK_SCRIPT, STORE, next((STORE / "work/plans").iterdir()).name]
    measure_command([*task_command, "select", "subset"], OUTPUT, 1)
    pairs = {
        "tokenize stage, vs. the bare script": (
            measure_command([*task_command, "tokenize"], OUTPUT, 5, STORE / "work/tokens"),
            measure_peer("bare script", sys.executable, 5, shards),
        ),
        "mini of 50,000 records, vs. jsonlines with orjson": (
            measure_command([COMMAND, "mini", shard, OUTPUT / "mini.jsonl.zst", "-n", 50_000], OUTPUT, 5),
            measure_peer("mini", PEERS, 5, shard, 50_000),
        ),
    }
    rows = [
        [name, f"{result.seconds:.2f}", f"{baseline.seconds:.2f}", f"{baseline.seconds / result.seconds:.2f}"]
        for name, (result, baseline) in pairs.items()
    ]
    print_table("component", ["seconds", "baseline seconds", "speedup"], rows)
    commands = {
        "rerun, --direct": ["run", write_corpus_file(), "--direct"],
        "rerun, through Airflow": ["run", write_corpus_file()],
        "--help": ["--help"],
        "show": ["show", release],
        "head of a shard": ["head", shard],
        "head of a release": ["head", release],
    }
    rows = [[name, f"{measure_command([COMMAND, *argv], OUTPUT).seconds:.2f}"] for name, argv in commands.items()]
    print_table("command", ["seconds"], rows)
    print(f"\nThe store and the raw shards take {disk_ratio:.3f} times the release and the raw shards.")


def benchmark_scaling() -> None:
    """Ten times the input. The largest input repeats its text, so it is valid for memory but not for speed."""
    rows = []
    for small_name, large_name in [
        ("tenth-one", "pile-one"),
        ("tenth", "pile-forty"),
        ("pile-one", "tenfold-one"),
        ("pile", "tenfold-forty"),
    ]:
        small, large = measure_run(small_name), measure_run(large_name, repeats=1)
        shards = "one shard" if small_name.endswith("one") else "4, then 40 shards"
        ratios = f"{large.seconds / small.seconds:.2f}", f"{large.memory_bytes / small.memory_bytes:.2f}"
        rows.append([f"from {count_text_bytes(small_name) / 1e6:.0f} MB, {shards}", *ratios, large.format_cells()[2]])
    print_table("ten times the input", ["time ratio", "memory ratio", "peak MB"], rows)


def benchmark_variants() -> None:
    """Other inputs, tokenizers and subsets."""
    stratified = {"method": "stratified", "by": "meta.pile_set_name"}
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "4 shards of jsonl.zst": ("pile", {}),
        "one shard": ("pile-one", {}),
        "5,000 shards": ("pile-tiny", {}),
        "5,000 shards, through Airflow": ("pile-tiny", {"options": ()}),
        "Parquet": ("pile-parquet", {}),
        "gzip": ("pile-gzip", {}),
        "lines of 50 bytes, .txt": ("lines-txt", {}),
        "lines of 50 bytes, JSON": ("lines", {}),
        "documents of 10 MB": ("large", {}),
        "Chinese, Japanese and Russian": ("foreign", {}),
        "a 1 MB corpus": ("megabyte", {}),
        "Pythia": ("pile", {"tokenize": "EleutherAI/pythia-70m"}),
        "SmolLM2": ("pile", {"tokenize": "HuggingFaceTB/SmolLM2-135M-Instruct"}),
        "BERT": ("pile", {"tokenize": "google-bert/bert-base-uncased"}),
        "XLM-R": ("pile", {"tokenize": "FacebookAI/xlm-roberta-base"}),
        "dedup and splits": ("pile", {"dedup": "exact", "splits": {"validation": "5%"}}),
        "head, 6,000 documents": ("pile", {"subset": {"method": "head", "documents": 6000}}),
        "sample, 40 MB": ("pile", {"subset": {"bytes": "40MB"}}),
        "stratified, 20M tokens": ("pile", {"subset": {**stratified, "tokens": "20M"}}),
        "top, 100 documents": ("pile", {"subset": {"method": "top", "by": "text_bytes", "documents": 100}}),
    }
    rows = []
    for title, (name, settings) in cases.items():
        result, megabytes = measure_run(name, repeats=1, **settings), count_text_bytes(name) / 1e6
        rows.append([title, f"{megabytes:.0f}", f"{megabytes / result.seconds:.0f}", *result.format_cells()[:3]])
    print_table("input or setting", ["MB of text", "MB/s", *MEASUREMENT_HEADERS[:3]], rows)


def benchmark_recipe() -> None:
    """FineWeb's four filters, redaction, MinHash and tokenizing. datatrove would take an hour, so it reads a tenth."""
    steps = ["gopher_repetition", "gopher_quality", {"c4": {"terminal_punctuation": False}}, "fineweb", "redact"]
    measure_recipe = partial(measure_run, steps=steps, dedup="minhash")
    small_result = measure_recipe("tenth")
    kept_count = open_release(small_result.stdout).manifest["counts"]["published"]
    peer_result = measure_peer("datatrove recipe", PEERS, 1, prepare_input(INPUTS, "tenth"))
    peer_kept_count = sum(file.stat().st_size // 8 for file in OUTPUT.rglob("*.ds.index"))
    cases = {
        "shardmill run": ("pile", measure_recipe(options=())),
        "shardmill run --direct": ("pile", measure_recipe()),
        "the same, with `language`": ("pile", measure_recipe(steps=[{"language": "en"}, *steps])),
        "--direct, 5,000 shards": ("pile-tiny", measure_recipe("pile-tiny", 1)),
        "--direct, ten times the input": ("tenfold-forty", measure_recipe("tenfold-forty", 1)),
        "--direct, a tenth": ("tenth", small_result),
        "datatrove, a tenth": ("tenth", peer_result),
    }
    peer_rate, rows = count_text_bytes("tenth") / peer_result.cpu_seconds, []
    for title, (name, result) in cases.items():
        ratio = count_text_bytes(name) / result.cpu_seconds / peer_rate
        rows.append([title, f"{count_text_bytes(name) / 1e6:,.0f}", *result.format_cells()[:3], f"{ratio:.0f}"])
    print_table("recipe", ["MB of text", *MEASUREMENT_HEADERS[:3], "per CPU second, datatrove = 1"], rows)
    trial = measure_recipe(options=("--trial", "2000"))
    print(f"\nOf the tenth, shardmill keeps {kept_count:,} documents and datatrove {peer_kept_count:,}.")
    print(f"`--trial 2000` takes {trial.seconds:.1f} s.")


def benchmark_steps() -> None:
    """Each step alone. The first run compiles the kernels."""
    shards, megabytes = prepare_input(INPUTS), count_text_bytes("pile") / 1e6
    for source in (prepare_input(INPUTS, "tenth"), shards):
        times = json.loads(measure_command([sys.executable, "-m", "benchmarks.steps", source], OUTPUT, 1).stdout)
    rates = {name: megabytes / seconds for name, (_, seconds) in times.items()}
    rows = [[name, f"{rates[name]:,.0f}", f"{load_seconds:.1f}"] for name, (load_seconds, _) in times.items()]
    print_table("step", ["MB per CPU second", "CPU seconds to load"], rows)
    peer_rate = float(measure_peer("datatrove gopher", PEERS, 1, shards, 20).stdout)
    print(f"\ndatatrove's Gopher filters: {peer_rate:.2f} MB per CPU second; ratio {rates[GOPHER] / peer_rate:.0f}.")


def benchmark_selection() -> None:
    """`dedup: exact` and the select stage on 50 million ledger rows, with strata."""
    command, store = [sys.executable, "-m", "benchmarks.selection"], ROOT / "selection"
    subprocess.run([*command, "prepare", store], check=True)
    for kind in ("signatures", "edges", "duplicates", "selections"):
        shutil.rmtree(store / "work" / kind, ignore_errors=True)
    result = measure_command([*command, "select", store], OUTPUT, 1)
    print_table("select", MEASUREMENT_HEADERS[:3], [[result.stdout, *result.format_cells()[:3]]])


SECTIONS = {
    "whole": benchmark_end_to_end,
    "pieces": benchmark_components,
    "read": benchmark_reading,
    "scaling": benchmark_scaling,
    "wide": benchmark_variants,
    "recipe": benchmark_recipe,
    "steps": benchmark_steps,
    "signatures": benchmark_signatures,
    "accuracy": benchmark_accuracy,
    "dedup": benchmark_dedup_scaling,
    "selection": benchmark_selection,
    "partial": benchmark_partial_reads,
    "shuffle": benchmark_shuffle,
    "mixtures": benchmark_mixtures,
    "memory": benchmark_memory,
    "formats": benchmark_formats,
    "features": benchmark_features,
    "latency": benchmark_latency,
    "airflow": lambda: subprocess.run([sys.executable, "-m", "benchmarks.scheduler"], check=True),
    "azure": lambda: subprocess.run([sys.executable, "-m", "benchmarks.azurite"], check=True),
    "s3": lambda: subprocess.run([sys.executable, "-m", "benchmarks.s3"], check=True),
    "catalog": lambda: subprocess.run([sys.executable, "-m", "benchmarks.catalog"], check=True),
    "training": lambda: subprocess.run([READERS, SCRIPTS / "training.py", prepare_input(INPUTS), ROOT], check=True),
}

if __name__ == "__main__":
    ROOT.mkdir(parents=True, exist_ok=True)
    os.environ.update(HF_DATASETS_DISABLE_PROGRESS_BARS="1", DO_NOT_TRACK="1")
    print(f"{get_thread_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
