"""All of a run's ledgers, with an id for every document in source order."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import Part
from shardmill.artifacts.slices import PartSlice
from shardmill.common.concurrency import MAX_CONCURRENT_SMALL_REQUESTS, map_ordered
from shardmill.common.errors import ShortageError
from shardmill.curation.processor import ProcessorRunner
from shardmill.formats.parquet import open_parquet
from shardmill.formats.records import LINE_BITS
from shardmill.sources import Source
from shardmill.validation.conform import LINE_COLUMN
from shardmill.validation.results import ValidatedShard, list_source_indexes, split_by_shard, unbundle_shards

NULL_GROUP = "(none)"
MAX_PREFETCHED_ROWS = 500_000


class DropReason(IntEnum):
    """The manifest and the report show these names in lower case."""

    KEPT = 0
    WHERE = 1
    DUPLICATE = 2
    NEAR_DUPLICATE = 3
    SUBSET = 4


class Span(NamedTuple):
    """A part and the ids of its documents."""

    part: Part
    #: The shard or the bundle, and its index among the results of `validate`.
    source: Source
    shard_index: int
    #: The indexes of its shards among the plan's `sources`. None of a bundle's is excluded.
    source_indexes: range
    is_bundle: bool
    ids: slice

    def split_ledger(self, ledger: pa.Table) -> list[tuple[int, slice]]:
        """Return each shard's index among the plan's `sources`, and its rows."""
        pieces = split_by_shard(ledger) if self.is_bundle else [(0, slice(0, len(ledger)))]
        return [(self.source_indexes[index], rows) for index, rows in pieces]

    def get_lines(self, ledger: pa.Table) -> NDArray[np.int64]:
        """Return the line numbers that the rows would have if their shards were not bundled."""
        lines = ledger[LINE_COLUMN].to_numpy()
        return lines & ((1 << LINE_BITS) - 1) if self.is_bundle else lines


def read_ledger(cache: ArtifactCache, part: Part, columns: list[str] | None = None) -> pa.Table:
    assert part.ledger
    with cache.open_file(part.ledger) as stream:
        return open_parquet(stream, buffer_size=0).read(columns, use_threads=False)


def get_group_names(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.cast(column, pa.string()).fill_null(NULL_GROUP)


class Ledgers:
    def __init__(self, shards: list[ValidatedShard], cache: ArtifactCache, processors: ProcessorRunner) -> None:
        self.cache, self.processors = cache, processors
        self.spans: list[Span] = []
        self.document_count = 0
        self.shards = unbundle_shards(shards)
        for index, (shard, source_indexes) in enumerate(zip(shards, list_source_indexes(shards), strict=True)):
            for part in shard.parts:
                if part.document_count and not shard.is_excluded:
                    ids = slice(self.document_count, self.document_count + part.document_count)
                    self.spans.append(Span(part, shard.source, index, source_indexes, bool(shard.shards), ids))
                    self.document_count = ids.stop
        if not self.document_count:
            raise ShortageError("No document is left: all are empty, invalid, or in shards excluded for drift.")

    @cached_property
    def shard_identities(self) -> list[tuple[str, int]]:
        """They identify each of `shards` by its content, not by its location."""
        copy_numbers = defaultdict[str, Iterator[int]](lambda: count(1))
        return [(shard.download.sha256, next(copy_numbers[shard.download.sha256])) for shard in self.shards]

    def read_all(self) -> Iterator[tuple[Span, pa.Table]]:
        def read_span(span: Span) -> tuple[Span, pa.Table]:
            return span, read_ledger(self.cache, span.part)

        if not self.cache.store.account:
            return map(read_span, self.spans)
        worker_count = MAX_PREFETCHED_ROWS // max(span.part.document_count for span in self.spans)
        return map_ordered(read_span, self.spans, min(max(worker_count, 2), MAX_CONCURRENT_SMALL_REQUESTS), 0)

    def get_scores(self, span: Span, name: str, id_mask: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
        """Return a score for each row of `span`; NaN for the rows outside `id_mask`."""
        mask = np.ones(span.part.document_count, bool) if id_mask is None else id_mask[span.ids]
        scores = np.full(len(mask), np.nan)
        if mask.any():
            scores[mask] = self.processors.get_signal(name, PartSlice.from_rows(span.part, span.source.uri, mask))
        return scores

    def split_ids(self, ids: NDArray[np.int64]) -> Iterator[tuple[Span, NDArray[np.int64], PartSlice]]:
        """Split ascending `ids` by part."""
        chunks = np.split(ids, np.searchsorted(ids, [span.ids.start for span in self.spans[1:]]))
        for span, chunk in zip(self.spans, chunks, strict=True):
            if len(chunk):
                yield span, chunk, PartSlice.from_rows(span.part, span.source.uri, chunk - span.ids.start)
