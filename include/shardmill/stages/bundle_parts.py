"""Parses each shard of a bundle on its own, and writes their rows to shared parts."""

import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain

import numpy as np
import pyarrow as pa

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import Part, ShardParts
from shardmill.common.errors import DataError, merge_errors
from shardmill.common.progress import ProgressCallback
from shardmill.config.sections import SchemaSettings
from shardmill.formats.parquet import ROW_GROUP_BYTES
from shardmill.formats.records import LINE_BITS
from shardmill.formats.shard import BLOCK_BYTES
from shardmill.sources import Source, create_reader
from shardmill.stages.part_files import PartFiles
from shardmill.stages.parts import is_part_full
from shardmill.stages.tally import tally_records
from shardmill.validation.conform import LINE_COLUMN, ConformedRows, conform_records

#: Blocks, each with the index of its shard.
type _Batch = list[tuple[int, ConformedRows]]


def write_bundle_parts(
    contents: Iterable[bytes],
    bundle: Source,
    schema: SchemaSettings,
    cache: ArtifactCache,
    key: ArtifactKey,
    advance: ProgressCallback,
) -> ShardParts:
    """`contents` are those of `bundle.shards`. The error names every shard that cannot be parsed."""
    result, errors, options = ShardParts([]), list[DataError](), schema.read_options

    def parse_shard(index: int, source: Source, content: bytes) -> Iterator[tuple[int, ConformedRows]]:
        with ExitStack() as stack:
            summary, reader = PartFiles(stack, cache, key, index), create_reader(io.BytesIO(content), source, options)
            reader.is_conformed = True
            for block in reader.read_blocks(BLOCK_BYTES):
                if block.end >> LINE_BITS:
                    raise DataError(f"{source.uri}: has more than {2**LINE_BITS:,} lines. Decompress it.")
                records = reader.parse_block(block)
                rows = conform_records(records, schema)
                tally_records(summary, source.uri, records, rows)
                summary.part.document_count += len(rows.documents)
                yield index, rows
        result.summaries.append(summary.complete_part())

    def parse_shards() -> Generator[tuple[int, ConformedRows]]:
        for index, (source, content) in enumerate(zip(bundle.shards, contents, strict=True)):
            try:
                yield from parse_shard(index, source, content)
            except DataError as error:
                errors.append(error)
            advance(len(content))
        if errors:
            raise merge_errors(errors)

    with closing(parse_shards()) as blocks:
        batches = _batch_blocks(blocks)
        for first_batch in batches:
            result.parts.append(_write_part(chain([first_batch], batches), cache, key, len(result.parts)))
    return result


def _get_table_bytes(rows: ConformedRows) -> int:
    return rows.documents.get_total_buffer_size() + (rows.rejects.nbytes if rows.rejects else 0)


def _batch_blocks(blocks: Iterable[tuple[int, ConformedRows]]) -> Iterator[_Batch]:
    batch: _Batch = []
    batch_bytes = 0
    for block in blocks:
        batch.append(block)
        batch_bytes += _get_table_bytes(block[1])
        if batch_bytes >= ROW_GROUP_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _join_tables(tables: list[tuple[int, pa.Table]]) -> pa.Table:
    """Add each table's shard index to its line numbers."""
    table = pa.concat_tables(table for _, table in tables).combine_chunks()
    offsets = np.repeat([index << LINE_BITS for index, _ in tables], [len(item) for _, item in tables])
    lines = pa.array(table[LINE_COLUMN].to_numpy() + offsets)
    return table.set_column(table.column_names.index(LINE_COLUMN), LINE_COLUMN, lines)


def _write_part(batches: Iterator[_Batch], cache: ArtifactCache, key: ArtifactKey, part_index: int) -> Part:
    """Consume `batches` until the part is full."""
    byte_count = 0
    with ExitStack() as stack:
        files = PartFiles(stack, cache, key, part_index)
        for batch in batches:
            if len(documents := pa.concat_tables(rows.documents for _, rows in batch).combine_chunks()):
                files.append_documents(documents, _join_tables([(index, rows.ledger) for index, rows in batch]))
            if rejects := [(index, rows.rejects) for index, rows in batch if rows.rejects]:
                files.append_table("rejects", _join_tables(rejects))
            if is_part_full(byte_count := byte_count + documents.nbytes, files.part.document_count):
                break
    return files.complete_part()
