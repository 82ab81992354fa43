"""The peak resident memory of `shardmill run --direct` and its subprocesses."""

import os
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.data import get_small_tokenizer_directory, get_tokenizer_directory, make_texts
from tests.support.project import COMMAND

pytestmark = pytest.mark.slow


def measure_peak_bytes(corpus_file, **variables):
    peak_bytes = 0
    with psutil.Popen([COMMAND, "run", corpus_file, "--direct"], env=os.environ | variables) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                members = (process, *process.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
            time.sleep(0.1)
    assert process.returncode == 0
    return peak_bytes


def test_document_takes_less_than_six_times_its_size(project):
    project.write_shard("a.jsonl.zst", ["🙂" + " the mill turns grain" * 3_000_000])
    peak_bytes = measure_peak_bytes(project.write_corpus_file(tokenize=get_small_tokenizer_directory()))
    assert peak_bytes < 400e6 + 6 * 63e6


def test_limit_holds_with_long_documents_and_16_threads(project):
    text = " ".join(make_texts(45_000))
    for shard in range(4):
        project.write_shard(f"{shard}.jsonl.zst", [f"{shard} {index} {text}" for index in range(2)])
    corpus_file = project.write_corpus_file(tokenize=get_tokenizer_directory(), shuffle=True)
    assert measure_peak_bytes(corpus_file, SHARDMILL_MEMORY="600MB", SHARDMILL_THREADS="16") < 720e6


def test_limit_below_the_minimum_is_reported(project):
    project.write_shard("a.jsonl", ["a"])
    result = project.run_command("run", project.write_corpus_file(), "--direct", env={"SHARDMILL_MEMORY": "100MB"})
    assert result.stderr.count("The memory limit is 100 MB, but a run may need 500 MB") == 1
