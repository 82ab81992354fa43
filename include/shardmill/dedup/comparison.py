"""Reads a range of the exchanges, and writes the edges between its duplicates."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.exchange import Exchange, ExchangeFile
from shardmill.artifacts.layout import ArtifactKey
from shardmill.common.progress import ProgressCallback
from shardmill.dedup.exact import find_exact_edges
from shardmill.dedup.exchanges import BANDS, EXACT_EDGES, HASHES, SIMILAR_EDGES, Edges, SignedGroup


def write_edges(
    signed: list[SignedGroup],
    buckets: range,
    threshold: float,
    reference_count: int,
    cache: ArtifactCache,
    key: ArtifactKey,
    advance: ProgressCallback,
) -> Edges:
    def read_rows(exchange: Exchange, files: list[ExchangeFile]) -> Iterator[pa.Table]:
        for index, table in exchange.read_files(files, cache, buckets):
            advance(table.nbytes)
            yield table.set_column(1, "rank", pc.add(table["rank"], signed[index].start_rank))

    def write_file(exchange: Exchange, tables: Iterator[pa.Table]) -> ExchangeFile:
        with ExitStack() as stack:
            writer = exchange.create_writer(stack)
            for table in tables:
                writer.add_table(table)
            return exchange.write_file(writer, cache, key)

    hash_rows = HASHES.sort_tables(read_rows(HASHES, [group.hashes for group in signed]))
    exact_file = write_file(EXACT_EDGES, find_exact_edges(hash_rows, reference_count))
    if not (band_files := [group.bands for group in signed if group.bands]):
        return Edges(key.digest, exact_file, None, 0)
    from shardmill.dedup.buckets import MAX_ROWS, BucketComparator  # numba takes a second to import.

    comparator = BucketComparator(threshold, reference_count)
    band_rows = BANDS.sort_tables(read_rows(BANDS, band_files))
    batches = (pa.table(batch) for table in band_rows for batch in table.to_batches(MAX_ROWS))
    similar_file = write_file(SIMILAR_EDGES, map(comparator.find_edges, batches))
    return Edges(key.digest, exact_file, similar_file, comparator.truncated_count)
