"""Writes a group's text hashes and MinHash bands to the exchanges."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.common.concurrency import map_ordered
from shardmill.curation.memory import reserve_batch_memory
from shardmill.curation.processor import BATCH_BYTES
from shardmill.dedup.exchanges import BANDS, HASHES, SignedGroup, make_hash_rows
from shardmill.dedup.groups import CorpusFile, ReferenceFile
from shardmill.formats.parquet import read_masked_rows, regroup_tables
from shardmill.release.reader import ReleaseReader
from shardmill.validation.conform import HASH_COLUMN, hash_texts
from shardmill.validation.results import get_text_hashes

#: A document's band rows take about a kilobyte, however short it is.
MAX_BATCH_ROWS = 8192


class DocumentBatch(NamedTuple):
    ranks: NDArray[np.int64]
    text_hashes: NDArray[np.uint64]
    #: None if they are not needed.
    texts: pa.ChunkedArray | None


def _read_batches(tables: Iterable[pa.Table]) -> Iterator[pa.ChunkedArray]:
    for table in regroup_tables(tables, BATCH_BYTES):
        yield from (table["text"].slice(start, MAX_BATCH_ROWS) for start in range(0, len(table), MAX_BATCH_ROWS))


def read_corpus_file(
    file: CorpusFile, ledger: pa.Table, mask: NDArray[np.bool_], cache: ArtifactCache, needs_text: bool
) -> Iterator[DocumentBatch]:
    """Yield the documents where `mask` is true."""
    ranks, text_hashes = np.flatnonzero(mask) + file.start_rank, get_text_hashes(ledger)[mask]
    if not needs_text:
        yield DocumentBatch(ranks, text_hashes, None)
        return
    assert file.part.text
    with cache.open_file(file.part.text) as stream:
        for texts in _read_batches(read_masked_rows(stream, mask, ["text"])):
            yield DocumentBatch(ranks[: len(texts)], text_hashes[: len(texts)], texts)
            ranks, text_hashes = ranks[len(texts) :], text_hashes[len(texts) :]


def read_reference_file(file: ReferenceFile, release: ReleaseReader) -> Iterator[DocumentBatch]:
    """A release has no ledgers, so its texts are hashed again."""
    with release.open_verified(file.entry) as stream:
        rank = file.start_rank
        for texts in _read_batches(release.read_tables(file.entry, stream, ["text"])):
            digests = hash_texts(texts.cast(pa.binary()).to_pylist())
            ranks = np.arange(rank, rank := rank + len(texts))
            yield DocumentBatch(ranks, get_text_hashes(pa.table({HASH_COLUMN: digests})), texts)


def _make_rows(start_rank: int, bands: tuple[int, int] | None, batch: DocumentBatch) -> tuple[pa.Table, pa.Table]:
    ranks = batch.ranks - start_rank
    if not bands:
        return make_hash_rows(ranks, batch.text_hashes), BANDS.schema.empty_table()
    from shardmill.dedup.minhash import compute_signatures  # numba takes a second to import.

    with reserve_batch_memory(batch.texts):
        (rows, sketches, band_keys), band_count = compute_signatures(batch.texts, *bands), bands[0]
    buffers = [None, pa.py_buffer(sketches.repeat(band_count, axis=0).ravel())]
    sketch_array = pa.Array.from_buffers(BANDS.schema.field("sketch").type, band_keys.size, buffers)
    band_rows = BANDS.make_table(band_keys.ravel(), ranks[rows].repeat(band_count), sketch_array)
    return make_hash_rows(ranks, batch.text_hashes), band_rows


def write_signatures(
    batches: Iterable[DocumentBatch],
    start_rank: int,
    bands: tuple[int, int] | None,
    thread_count: int,
    cache: ArtifactCache,
    key: ArtifactKey,
) -> SignedGroup:
    with ExitStack() as stack:
        hash_writer, band_writer = HASHES.create_writer(stack), BANDS.create_writer(stack)
        make_rows = partial(_make_rows, start_rank, bands)
        rows: Iterator[tuple[pa.Table, pa.Table]] = map(make_rows, batches)
        if thread_count > 1:
            rows = stack.enter_context(closing(map_ordered(make_rows, batches, thread_count)))
        for hash_rows, band_rows in rows:
            hash_writer.add_table(hash_rows)
            band_writer.add_table(band_rows)
        hash_file = HASHES.write_file(hash_writer, cache, key)
        return SignedGroup(key.digest, hash_file, BANDS.write_file(band_writer, cache, key) if bands else None)
