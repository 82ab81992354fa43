"""Reads the selected rows of parts, with the columns that a release adds to them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.slices import PartSlice
from shardmill.common.progress import ProgressCallback
from shardmill.config.corpus import Corpus
from shardmill.config.fields import PROVENANCE_COLUMN
from shardmill.curation.processor import ProcessorRunner
from shardmill.formats.parquet import ROW_GROUP_BYTES, read_masked_rows
from shardmill.selection.ledgers import read_ledger
from shardmill.selection.locations import make_provenance
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN
from shardmill.validation.results import get_text_hashes


def list_added_columns(corpus: Corpus) -> list[str]:
    return [*corpus.scorers, *([PROVENANCE_COLUMN] if corpus.publish.provenance else [])]


def _measure_rows(table: pa.Table) -> NDArray[np.int64]:
    """Return each row's approximate size in bytes."""
    sizes = np.zeros(len(table), np.int64)
    columns = table.columns
    for column in columns:
        if pa.types.is_struct(column.type):
            columns += column.flatten()
        else:
            sizes += pc.binary_length(column).fill_null(0).to_numpy() + 4 if column.type == pa.string() else 8
    return sizes


def cut_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The boundaries depend only on the rows, so two writers of the same rows write the same bytes."""
    buffered, offset = list[pa.Table](), 0
    for table in filter(len, tables):
        ends, start = offset + np.cumsum(_measure_rows(table)), 0
        for row in np.flatnonzero(np.diff(ends // ROW_GROUP_BYTES, prepend=offset // ROW_GROUP_BYTES)).tolist():
            yield pa.concat_tables([*buffered, table[start : row + 1]])
            buffered, start = [], row + 1
        buffered += [table[start:]] if start < len(table) else []
        offset = int(ends[-1])
    if buffered:
        yield pa.concat_tables(buffered)


def read_slices(
    slices: Iterable[PartSlice],
    corpus: Corpus,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    advance: ProgressCallback,
    add_hashes: Callable[[memoryview], None] = lambda hashes: None,
) -> Iterator[pa.Table]:
    for part_slice in slices:
        assert part_slice.part.text
        ledger = read_ledger(cache, part_slice.part, [HASH_COLUMN, LINE_COLUMN, "text_bytes"]).filter(part_slice.mask)
        for name in corpus.scorers:
            ledger = ledger.append_column(name, pa.array(processors.get_signal(name, part_slice)))
        if corpus.publish.provenance:
            provenance = make_provenance(part_slice, ledger[LINE_COLUMN].combine_chunks(), cache)
            ledger = ledger.append_column(PROVENANCE_COLUMN, provenance)
        add_hashes(get_text_hashes(ledger).data)
        with cache.open_file(part_slice.part.text) as stream:
            for table in read_masked_rows(stream, part_slice.mask):
                rows, ledger = ledger.slice(0, len(table)), ledger.slice(len(table))
                for name in list_added_columns(corpus):
                    table = table.add_column(table.num_columns - 1, name, rows[name])
                advance(int(rows["text_bytes"].to_numpy().sum()))
                yield table
