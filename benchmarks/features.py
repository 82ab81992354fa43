"""Each feature through the DAG, the command and Python, on text that no other benchmark uses."""

import json
import os
import random
import shutil
import sys
import sysconfig
from compression import zstd
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.commands import COMMAND, GPT2, INPUTS, ROOT, STORE
from benchmarks.formats import CASES
from benchmarks.timing import measure_command, print_table
from shardmill.storage.scratch import create_scratch_directory
from tests.support.seaweedfs import run_seaweedfs

SIZES = {"1 MB": 10**6, "100 MB": 10**8}
CORPUS_FILE, MIX_SOURCE_STORE = ROOT / "features.yaml", ROOT / "features-source"
INTERFACES = {
    "DAG": [COMMAND, "run", CORPUS_FILE],
    "command": [COMMAND, "run", CORPUS_FILE, "--direct"],
    "Python": [sys.executable, "-c", "import shardmill, sys; shardmill.build(sys.argv[1])", CORPUS_FILE],
}
STEPS = ["normalize", {"language": {"keep": ["en"], "action": "tag"}}, "gopher_repetition", "redact"]
SETTINGS: dict[str, dict[str, Any]] = {
    "the plain job": {},
    "four steps": {"steps": STEPS},
    "`dedup: minhash`": {"dedup": "minhash"},
    "`shuffle`": {"shuffle": True},
}
FORMATS = ["CSV", "WET", "save_to_disk", "zip of JSON lines", "paragraphs"]


def _load_texts(byte_count: int) -> list[str]:
    """The Python files of this environment's libraries, in a seeded order."""
    paths, texts = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")), []
    random.Random(0).shuffle(paths)
    for path in paths:
        if byte_count > 0 and (text := path.read_text(errors="replace")).strip():
            texts.append(text)
            byte_count -= len(text)
    return texts


def _write_inputs(directory: Path, texts: list[str]) -> None:
    for name in ("jsonl", "Parquet", "files", *FORMATS):
        (directory / name).mkdir(parents=True)
    for index in range(3):
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts[index::3])
        (directory / f"jsonl/{index}.jsonl.zst").write_bytes(zstd.compress(lines.encode()))
    pq.write_table(pa.table({"text": texts}), directory / "Parquet/0.parquet")
    for index, text in enumerate(texts):
        (directory / f"files/{index}.txt").write_text(text)
    for name in FORMATS:
        CASES[name].write_input(texts, directory / name)


def _measure_interfaces(settings: dict[str, Any]) -> list[str]:
    cells = []
    for interface, command in INTERFACES.items():
        store = settings.get("store", str(STORE)).format(interface=interface)
        CORPUS_FILE.write_text(yaml.safe_dump({"name": "features", "tokenize": GPT2, **settings, "store": store}))
        cells.append(f"{measure_command(command, STORE, 1).seconds:.1f}")
    return cells


def _list_cases(directory: Path, bucket: Any) -> dict[str, dict[str, Any]]:
    source = {"source": str(directory / "jsonl")}
    CORPUS_FILE.write_text(
        yaml.safe_dump({"name": "source", "tokenize": GPT2, "store": str(MIX_SOURCE_STORE), **source})
    )
    release = Path(measure_command(INTERFACES["command"], MIX_SOURCE_STORE, 1).stdout)
    token_count = json.loads((release / "manifest.json").read_text())["splits"]["train"]["tokens"]
    for path in (directory / "jsonl").iterdir():
        bucket.put_object(f"raw/{path.name}", path.read_bytes())
    return {
        **{name: source | settings for name, settings in SETTINGS.items()},
        "a mixture": {"mix": {"tokens": token_count, "sources": {"a": {"release": str(release), "weight": 1}}}},
        "source and store in S3": {"source": f"{bucket.uri}/raw", "store": f"{bucket.uri}/{{interface}}"},
        "Parquet": {"source": str(directory / "Parquet")},
        "a file per document": {"source": str(directory / "files"), "schema": {"document": "file"}},
        **{name: {"source": str(directory / name), "schema": dict(CASES[name].schema)} for name in FORMATS},
    }


def benchmark_features() -> None:
    rows: dict[str, list[str]] = {}
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        create_scratch_directory() as scratch,
        run_seaweedfs(scratch) as server,
        patch.dict(os.environ, variables | server.environment | {"AWS_EC2_METADATA_DISABLED": "true"}, clear=True),
    ):
        for byte_count in SIZES.values():
            shutil.rmtree(directory := INPUTS / f"features-{byte_count}", ignore_errors=True)
            _write_inputs(directory, _load_texts(byte_count))
            for name, settings in _list_cases(directory, server.create_bucket()).items():
                rows.setdefault(name, [name]).extend(_measure_interfaces(settings))
                print(*rows[name], file=sys.stderr, flush=True)
    print_table("seconds", [f"{size}, {name}" for size in SIZES for name in INTERFACES], list(rows.values()))
