"""A user's project: shards, a corpus file and a store. Releases are read here without shardmill's own reader."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tests.support.data import compress_zstd, encode_jsonl
from tests.support.servers import TOOLS

COMMAND = str(Path(sys.executable).with_name("shardmill"))


class BuiltRelease:
    def __init__(self, location):
        self.path = Path(location)
        self.manifest = json.loads((self.path / "manifest.json").read_text())
        self.version, self.counts = self.manifest["version"], self.manifest["counts"]
        self.store = self.path.parents[3]

    def read_rows(self, split="train"):
        return [
            row for file in sorted(self.path.glob(f"text/{split}/*.parquet")) for row in pq.read_table(file).to_pylist()
        ]

    def read_texts(self, split="train"):
        return [row["text"] for row in self.read_rows(split)]

    def read_quarantine(self):
        files = [self.store / path for source in self.manifest["sources"] for path in source["quarantine"]]
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.raw_directory, self.store, self.corpus_file = (
            directory / "raw",
            directory / "store",
            directory / "corpus.yaml",
        )
        self.raw_directory.mkdir(parents=True, exist_ok=True)

    def write_shard(self, name, content):
        """Bytes are written unchanged; records are encoded according to the extension of `name`."""
        path = self.raw_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif name.endswith(".parquet"):
            pq.write_table(content if isinstance(content, pa.Table) else pa.Table.from_pylist(content), path)
        else:
            path.write_bytes(compress_zstd(encode_jsonl(content)) if name.endswith(".zst") else encode_jsonl(content))
        return path

    def write_corpus_file(self, **settings):
        settings = {"name": "test", "source": {"uri": "raw"}, "store": "store", **settings}
        self.corpus_file.write_text(yaml.safe_dump(settings, sort_keys=False))
        return self.corpus_file

    def run_direct(self, partition=None, **settings):
        """`run --direct` in this process; returns the release's location."""
        from shardmill.pipeline.direct import run_direct

        return run_direct(self.write_corpus_file(**settings), partition)

    def build_release(self, **settings):
        return BuiltRelease(self.run_direct(**settings))

    def build_inferred(self, uri=None, **arguments):
        """Returns what `shardmill init` proposes, and the release of that corpus file."""
        from shardmill.config.read_options import ReadOptions
        from shardmill.validation.inference import infer_corpus_file

        options = ReadOptions.from_arguments(**arguments)
        settings = yaml.safe_load(infer_corpus_file(str(uri or self.raw_directory), options))
        return settings, self.build_release(**settings)

    def run_command(self, *arguments, env=None, expected_status=0):
        environment = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        result = subprocess.run(
            [COMMAND, *map(str, arguments)], cwd=self.directory, env=environment, capture_output=True, text=True
        )
        assert result.returncode == expected_status, result.stdout + result.stderr
        return result

    def list_work_files(self):
        """Every intermediate file with its inode and modification time, which change if it is rewritten."""
        files = (path for path in (self.store / "work").rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.store / "work")): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files
        }

    def list_rewritten_kinds(self, before):
        """The artifact kinds that have been written since `list_work_files` returned `before`."""
        kinds = {
            path.partition("/")[0] for path, identity in self.list_work_files().items() if before.get(path) != identity
        }
        return kinds - {"plans", "built", "tokenizers"}


def run_reader_script(code, *arguments):
    """Runs `code` in the third-party readers' environment, and parses its last line of output as JSON."""
    result = subprocess.run(
        [TOOLS / "readers/bin/python", "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])
