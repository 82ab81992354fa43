"""`dedup: minhash`: its signatures against other libraries, its accuracy, and how it scales."""

import random
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.commands import INPUTS, PEERS, STORE, measure_peer, measure_run
from benchmarks.corpus import prepare_input
from benchmarks.timing import MEASUREMENT_HEADERS, Measurement, measure_disk_usage, print_table
from shardmill import open_release, read
from shardmill.config.dedup import DedupSettings
from shardmill.curation.processor import BATCH_BYTES
from shardmill.dedup.minhash import compute_signatures
from shardmill.formats.parquet import regroup_tables
from tests.support.similarity import edit_words, measure_accuracy

SHARD_DOCUMENTS = 100_000
PASSAGE_WORDS, PASSAGE_COUNT, VERSION_COUNT = 150, 90_000, 8


def _read_texts(name: str = "pile") -> Iterator[str]:
    return (record["text"] for record in read(prepare_input(INPUTS, name)))


def _list_passages(word_count: int) -> Iterator[list[str]]:
    return (
        list(words)
        for text in _read_texts()
        for words in batched(text.split(), word_count, strict=False)
        if len(words) == word_count
    )


def _measure_texts(name: str, make_texts: Callable[[], Iterable[str]], method: str = "minhash") -> Measurement:
    directory, partial_directory = INPUTS / name, INPUTS / f".{name}"
    if not directory.exists():
        partial_directory.mkdir(exist_ok=True)
        for shard, texts in enumerate(batched(make_texts(), SHARD_DOCUMENTS, strict=False)):
            indexes = np.arange(len(texts)) + shard * SHARD_DOCUMENTS
            table = pa.table({"text": texts, "index": indexes})
            pq.write_table(table, partial_directory / f"{shard:04}.parquet", 1000, compression="zstd")
        partial_directory.rename(directory)
    return measure_run(name, 1, schema={"fields": {"index": "int"}}, tokenize=None, dedup=method)


def benchmark_signatures() -> None:
    """From text in memory to signatures, lower-casing and splitting included."""
    shards, bands = prepare_input(INPUTS, "tenth"), DedupSettings(method="minhash").bands
    table = pa.table({"text": list(_read_texts("tenth"))})
    batches = [
        item["text"].combine_chunks() for item in regroup_tables(map(pa.table, table.to_batches(16)), BATCH_BYTES)
    ]
    compute_signatures(batches[0], *bands)
    start_time = time.process_time()
    for texts in batches:
        compute_signatures(texts, *bands)
    rates = {"shardmill": table.nbytes / 1e6 / (time.process_time() - start_time)}
    for name, stride in {"daft": 1, "rensa": 1, "datatrove": 4}.items():
        rates[name] = float(measure_peer(f"{name} signatures", PEERS, 1, shards, stride).stdout)
    rows = [[name, f"{rate:.3g}", f"{rates['shardmill'] / rate:,.1f}"] for name, rate in rates.items()]
    print_table("signatures", ["MB per CPU second", "shardmill's speed ratio"], rows)


def _make_versions() -> list[str]:
    """Each version edits a random earlier one, so that there are chains, and pairs of every similarity."""
    rng, texts = random.Random(0), []
    for passage in islice(_list_passages(PASSAGE_WORDS), 0, 2 * PASSAGE_COUNT, 2):
        versions = [passage]
        while len(versions) < VERSION_COUNT:
            versions.append(edit_words(rng.choice(versions), rng.choice([1, 1, 1, 1, 2, 2, 3, 9]), rng))
        texts += map(" ".join, versions)
    rng.shuffle(texts)
    return texts


def benchmark_accuracy() -> None:
    rows = []
    for title, name, texts in [
        ("the corpus", "indexed", list(_read_texts())),
        (f"{VERSION_COUNT} versions each of its passages", "versions", _make_versions()),
    ]:
        release = Path(_measure_texts(name, texts.copy).stdout)
        is_kept = np.zeros(len(texts), bool)
        is_kept[pq.read_table(release / "text/train", columns=["index"])["index"].to_numpy()] = True
        pair_count, missed_count, false_count = measure_accuracy(texts, is_kept)
        rows.append([title, *map("{:,}".format, (len(texts), pair_count, missed_count, (~is_kept).sum(), false_count))])
    headers = ["documents", "pairs at 0.9 or more", "with both kept", "removed", "with no kept match at 0.6"]
    print_table("accuracy", headers, rows)


def _make_copies(count: int) -> Iterator[str]:
    rng, page = random.Random(0), next(_list_passages(300))
    return (" ".join(edit_words(page, 1, rng)) for _ in range(count))


def _make_documents(count: int) -> Iterator[str]:
    """Each joins two random passages. Every tenth is a copy of the one before, with another ending."""
    rng, passages, text = random.Random(0), list(map(" ".join, _list_passages(20))), ""
    for index in range(count):
        yield (text := f"{text} end" if index % 10 == 9 else " ".join(rng.choices(passages, k=2)))


def benchmark_dedup_scaling() -> None:
    """The whole command with --direct, without a tokenizer."""
    rows = []
    for title, make_texts, methods, counts in [
        ("one page with small changes", _make_copies, ["minhash"], (10**5, 10**6)),
        ("short documents", _make_documents, ["minhash", "exact"], (10**6, 10**7)),
    ]:
        for method in methods:
            for count in counts:
                result = _measure_texts(f"{title.split()[0]}-{count}", lambda: make_texts(count), method)  # noqa: B023
                kept_count = open_release(result.stdout).manifest["counts"]["published"]
                exchange_bytes = measure_disk_usage(STORE / "work/signatures", STORE / "work/edges")
                cells = [f"{count:,}", f"{kept_count:,}", *result.format_cells()[:3], f"{exchange_bytes / 1e6:,.0f}"]
                rows.append([f"{title}, {method}", *cells])
    shutil.rmtree(STORE)
    print_table("dedup", ["documents", "kept", *MEASUREMENT_HEADERS[:3], "exchange MB"], rows)
