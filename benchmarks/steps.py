"""`python -m benchmarks.steps SHARDS`: each step alone, on one thread, over batches that are already in memory."""

import json
import sys
import tempfile
import time
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import read
from shardmill.config.corpus import Corpus
from shardmill.curation.chain import StepChain
from shardmill.curation.step import create_steps, get_step_class
from shardmill.curation.step_files import StepEnvironment
from shardmill.formats.parquet import regroup_tables
from shardmill.stages.curate import BATCH_BYTES
from shardmill.storage.credentials import Credentials
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN

LIST_ENTRY_COUNT = 5_000_000
#: Each item of 62 words has 50 13-grams.
ITEM_WORD_COUNT, ITEM_COUNT = 62, 20_000
GOPHER = "both Gopher filters"
CASES: dict[str, list[Any]] = {
    GOPHER: ["gopher_repetition", "gopher_quality"],
    **{f"`{name}`": [name] for name in ("gopher_repetition", "gopher_quality", "c4", "fineweb", "normalize", "redact")},
    "`language`": [{"language": "en"}],
    "`decontaminate`, a million 13-grams": [{"decontaminate": {"against": "evaluation.jsonl", "text": "text"}}],
    "`blocklist`, 5 million domains": [{"blocklist": {"field": "url", "domains": "domains.txt"}}],
    "`blocklist`, 5 million words": [{"blocklist": {"words": "words.txt"}}],
}


def _write_step_files(texts: list[str], directory: Path) -> None:
    """The evaluation items are the corpus's words in random order, so that almost no document's scan ends early."""
    words = [word for text in texts[:6000] for word in text.split() if word.isalpha()]
    np.random.default_rng(0).shuffle(words)
    items = islice(batched(words, ITEM_WORD_COUNT, strict=False), ITEM_COUNT)
    lines = [json.dumps({"text": " ".join(item)}) for item in items]
    assert len(lines) == ITEM_COUNT
    (directory / "evaluation.jsonl").write_text("\n".join(lines))
    (directory / "domains.txt").write_text("".join(f"site-{index}.example\n" for index in range(LIST_ENTRY_COUNT)))
    (directory / "words.txt").write_text("".join(f"blocked{index}\n" for index in range(LIST_ENTRY_COUNT)))


def _make_batches(texts: list[str]) -> list[pa.Table]:
    columns = {
        "text": texts,
        "url": [f"https://www.host-{index}.example/page" for index in range(len(texts))],
        "extra": pa.nulls(len(texts), pa.string()),
        LINE_COLUMN: np.arange(len(texts)),
        HASH_COLUMN: pa.repeat(pa.scalar(bytes(16), pa.binary(16)), len(texts)),
    }
    slices = map(pa.table, pa.table(columns).to_batches(16))
    return [table.combine_chunks() for table in regroup_tables(slices, BATCH_BYTES)]


def _measure_steps(entries: list[Any], batches: list[pa.Table], directory: Path) -> tuple[float, float]:
    """Returns the CPU seconds of loading the steps' files, and of processing `batches`."""
    values = {"name": "bench", "source": ".", "schema": {"fields": {"url": "string"}}, "steps": entries}
    corpus = Corpus.model_validate(values, context={"directory": directory})
    environment = StepEnvironment(corpus, directory, Credentials())
    inputs = {
        entry.name: get_step_class(entry).resolve_inputs(entry.name, entry.settings, environment)
        for entry in corpus.steps
    }
    start_time = time.process_time()
    chain = StepChain(create_steps(corpus.steps, inputs, environment).load_steps(slice(None)), is_held_out=False)
    chain.process_rows(batches[0].slice(0, 1))
    loaded_time = time.process_time()
    for batch in batches:
        chain.collect_batch(chain.process_rows(batch))
    return loaded_time - start_time, time.process_time() - loaded_time


if __name__ == "__main__":
    corpus_texts = [record["text"] for record in read(sys.argv[1])]
    corpus_batches = _make_batches(corpus_texts)
    with tempfile.TemporaryDirectory() as temporary:
        _write_step_files(corpus_texts, Path(temporary))
        print(json.dumps({name: _measure_steps(case, corpus_batches, Path(temporary)) for name, case in CASES.items()}))
