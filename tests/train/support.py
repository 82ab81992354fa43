"""Helpers for the training and tokenization tests."""

import atexit
import json
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.servers import ROOT, TOOLS

BERT = "google-bert/bert-base-uncased"
PROGRAMS_DIRECTORY = Path(__file__).with_name("programs")


def read_published_ids(release, split="train"):
    files = sorted(release.path.glob(f"megatron/{split}/*.bin"))
    return np.concatenate([np.fromfile(file, release.manifest["tokenizer"]["dtype"]) for file in files]).tolist()


def read_published_documents(release, split="train"):
    ids = np.array(read_published_ids(release, split))
    ends = np.flatnonzero(ids == release.manifest["tokenizer"]["eos_id"]) + 1
    return [document.tolist() for document in np.split(ids, ends[:-1])]


def list_input_ids(dataset):
    return [item["input_ids"].tolist() for item in dataset]


def flip_bit(path):
    """Replace the file, because a release's files are hard links."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)


def read_docs_example(heading, language):
    """Return the first `language` block under `heading` in docs/training.md."""
    section = (ROOT / "docs/training.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.S)[1]


@cache
def start_fork_server():
    command = [TOOLS / "readers/bin/python", "-P", PROGRAMS_DIRECTORY / "fork_server.py"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def run_forked_script(code, *arguments):
    """Like `run_reader_script`, but in a process that has already imported torch, transformers and datasets."""
    server = start_fork_server()
    with tempfile.TemporaryDirectory() as directory:
        # Spawned DataLoader workers import the script, so it must be a file.
        script = Path(directory, "script.py")
        script.write_text(code)
        argv = list(map(str, [script, *arguments]))
        request = {"argv": argv, "environment": dict(os.environ), "output_directory": directory}
        print(json.dumps(request), file=server.stdin, flush=True)
        exit_code = server.stdout.readline().strip()
        assert exit_code, "the fork server exited"
        assert exit_code == "0", Path(directory, "stderr").read_text()
        return json.loads(Path(directory, "stdout").read_text().splitlines()[-1])


def run_program(name, *arguments):
    return run_forked_script((PROGRAMS_DIRECTORY / name).read_text(), *arguments)
