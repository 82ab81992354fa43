"""Splits a shard into parts. Each has a record of its own, so that an interrupted task resumes."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.members import encode_member_names
from shardmill.artifacts.records import Part
from shardmill.common.concurrency import prefetch_items
from shardmill.common.progress import ProgressCallback
from shardmill.config.sections import SchemaSettings
from shardmill.formats.head import read_head_blocks
from shardmill.formats.records import Block, Records
from shardmill.formats.shard import BLOCK_BYTES, CONTAINER_FORMATS, ShardReader
from shardmill.sources import Source, create_reader
from shardmill.sources.members import ArchiveSelector
from shardmill.stages.part_files import PartFiles
from shardmill.stages.tally import tally_records
from shardmill.validation.conform import ConformedRows, conform_records

PART_BYTES = 256_000_000
#: A ledger is read into memory, so very short documents end a part before its size does.
MAX_PART_RECORDS = 2_000_000

type ParsedBlock = tuple[int, Records, ConformedRows]


def write_parts(
    stream: BinaryIO,
    source: Source,
    schema: SchemaSettings,
    cache: ArtifactCache,
    key: ArtifactKey,
    advance: ProgressCallback,
    is_pipelined: bool,
) -> list[Part]:
    """With `is_pipelined`, decompressing, parsing and writing each get a thread."""
    parts: list[Part] = []
    is_resumable = source.size is None or source.size > BLOCK_BYTES
    while is_resumable and (part := cache.load_record(key, Part, f"{len(parts):05}")):
        parts.append(part)
    reader = create_reader(stream, source, schema.read_options)
    reader.is_conformed = True

    def read_blocks() -> Iterator[Block]:
        position, skip_count = 0, parts[-1].end if parts else 0
        if source.max_records:
            blocks = (block for block in read_head_blocks(reader, source.max_records) if block.end > skip_count)
        else:
            blocks = reader.read_blocks(BLOCK_BYTES, skip_count)
        for block in blocks:
            advance(step := max(stream.tell() - position, 0))
            position += step
            yield block

    def parse_block(block: Block) -> ParsedBlock:
        records = reader.parse_block(block)
        return block.end, records, conform_records(records, schema)

    def start_prefetch(items: Iterator[Any]) -> Iterator[Any]:
        return stack.enter_context(closing(prefetch_items(items))) if is_pipelined else items

    with ExitStack() as stack:
        blocks = start_prefetch(map(parse_block, start_prefetch(read_blocks())))
        for first_block in blocks:
            writer = _PartWriter(cache, key, len(parts), reader, schema)
            parts.append(writer.write_blocks(chain([first_block], blocks)))
            if writer.is_full:
                cache.save_record(key, parts[-1], f"{len(parts) - 1:05}")
    if parts and isinstance(reader.selector, ArchiveSelector):
        parts[-1].skipped_members = [(file.uri, file.reason) for file in reader.selector.skipped]
        parts[-1].member_splits = [(sorted(splits), name) for splits, name in reader.selector.names_by_splits.items()]
    return parts


def is_part_full(byte_count: int, record_count: int) -> bool:
    return byte_count >= PART_BYTES or record_count >= MAX_PART_RECORDS


class _PartWriter:
    def __init__(
        self, cache: ArtifactCache, key: ArtifactKey, index: int, reader: ShardReader, schema: SchemaSettings
    ) -> None:
        self._uri, self._stack = reader.uri, ExitStack()
        self._files = PartFiles(self._stack, cache, key, index)
        self._files.part.is_whole_file = schema.document == "file" and reader.format in ("file", *CONTAINER_FORMATS)
        self._write_names = partial(cache.write_file, key, f"{index:05}.members")
        self._member_names: dict[int, str] = {}
        self._size = self._record_count = 0

    @property
    def is_full(self) -> bool:
        return is_part_full(self._size, self._record_count)

    def write_blocks(self, blocks: Iterator[ParsedBlock]) -> Part:
        """Consume `blocks` until the part is full."""
        part = self._files.part
        with self._stack:
            for part.end, records, rows in blocks:
                if len(rows.documents):
                    self._files.append_documents(rows.documents, rows.ledger)
                if rows.rejects:
                    self._files.append_table("rejects", rows.rejects)
                tally_records(self._files, self._uri, records, rows)
                self._member_names |= records.member_names
                self._size += rows.documents.nbytes
                self._record_count += len(records.values)
                if self.is_full:
                    break
        part.member_names = self._write_names(encode_member_names(self._member_names)) if self._member_names else None
        return self._files.complete_part()
