"""The corpus in format-1-store.tar.xz. With commit 1ea1225 installed, `python -m` of this module writes that file."""

import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.data import compress_zstd, encode_jsonl
from tests.support.hub import run_hub

ARCHIVE = Path(__file__).with_name("format-1-store.tar.xz")
WORDS = ["<eos>", "<unk>", "grain", "flour", "water", "stone"]
TEXTS = [" ".join(WORDS[2 + (index >> shift) % 4] for shift in (0, 2, 4)) for index in range(40)]
INVALID_LINE = '{"text": "truncat'
SETTINGS = {
    "name": "old",
    "source": "hf://datasets/example/data/*.jsonl.zst",
    "scorers": {"length": "scores:get_lengths"},
    "schema": {"max_bad": "10%"},
    "tokenize": {"tokenizer": "example/tokenizer", "eos": "<eos>"},
    "publish": {"formats": ["jsonl", "parquet_tokens", "nanotron"]},
    "store": "store",
}
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": 0, "content": "<eos>", **FLAGS}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(WORDS)}, "unk_token": "<unk>"},
}


@contextmanager
def serve_corpus(directory):
    """Write the corpus file and its scorer, and yield the Hub that has its shards and tokenizer."""
    (directory / "corpus.yaml").write_text(yaml.safe_dump(SETTINGS))
    (directory / "scores.py").write_text("def get_lengths(texts): return [len(text) for text in texts]\n")
    shards = [encode_jsonl({"text": text} for text in texts) for texts in (TEXTS[:20], TEXTS[20:])]
    shards[1] += f"{INVALID_LINE}\n".encode()
    with run_hub() as hub:
        hub.add_commit("example/data", {f"{index}.jsonl.zst": compress_zstd(data) for index, data in enumerate(shards)})
        hub.add_commit("example/tokenizer", {"tokenizer.json": json.dumps(TOKENIZER).encode()})
        yield hub


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with serve_corpus(directory) as hub:
        command = [sys.executable, "-m", "shardmill", "run", "corpus.yaml"]
        subprocess.run(command, cwd=directory, env=os.environ | hub.make_environment(directory), check=True)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(directory / "store", "store")
