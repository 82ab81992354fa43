"""Runs shardmill and its peers on the benchmarks' inputs."""

import sys
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import hf_hub_download

from benchmarks.corpus import prepare_input
from benchmarks.timing import Measurement, measure_command
from shardmill.config.environment import get_cache_directory, get_path_setting

ROOT = get_path_setting("SHARDMILL_BENCH", get_cache_directory() / "bench")
INPUTS, OUTPUT, STORE = ROOT / "inputs", ROOT / "out", ROOT / "store"
SCRIPTS = Path(__file__).parent
COMMAND = Path(sys.executable).with_name("shardmill")
PEERS, READERS = (Path(sys.prefix) / name / "bin/python" for name in ("peers", "readers"))
GPT2 = "openai-community/gpt2"


def write_corpus_file(name: str = "pile", **settings: Any) -> Path:
    fields = {} if name.endswith(("txt", "parquet")) else {"meta": {"pile_set_name": "string"}}
    source = str(prepare_input(INPUTS, name))
    defaults = {"name": "bench", "source": source, "schema": {"fields": fields}, "tokenize": GPT2, "store": str(STORE)}
    (ROOT / "corpus.yaml").write_text(yaml.safe_dump(defaults | settings))
    return ROOT / "corpus.yaml"


def measure_run(
    name: str = "pile", repeats: int = 3, options: tuple[str, ...] = ("--direct",), **settings: Any
) -> Measurement:
    return measure_command([COMMAND, "run", write_corpus_file(name, **settings), *options], STORE, repeats)


def measure_peer(name: str, python: object, repeats: int, source: Path, argument: object = None) -> Measurement:
    argument = argument or hf_hub_download(GPT2, "tokenizer.json")
    return measure_command([python, SCRIPTS / "peers.py", name, source, OUTPUT, argument], OUTPUT, repeats)
