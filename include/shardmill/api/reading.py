"""Streams the records of raw shards, for `shardmill.read` and `shardmill head`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import repeat, starmap
from typing import Any

from shardmill.common.concurrency import prefetch_items
from shardmill.common.errors import DataError, format_names
from shardmill.common.locations import make_absolute
from shardmill.config.read_options import PLAIN_TEXT_KEY, UTF8, DocumentUnit, ReadOptions, TextSelector
from shardmill.formats.detection import ENCODING_HINT
from shardmill.formats.records import InvalidRecord, Records
from shardmill.formats.shard import BLOCK_BYTES
from shardmill.formats.text_fields import extract_text
from shardmill.sources import SourceResolver, create_reader
from shardmill.sources.file_groups import group_small_files

Record = dict[str, Any]
#: This many records stay in the CPU's cache, and are freed before they trigger the garbage collector.
MAX_PARSED_LINES = 256


def read(
    uri: str | os.PathLike[str],
    *,
    text: str | Sequence[str] = "text",
    template: str | None = None,
    document: DocumentUnit | None = None,
    encoding: str = UTF8,
) -> Iterator[Record]:
    """Stream the records of the shards at `uri`, as dicts with "text". The keywords are those of `schema`.

    An invalid record raises DataError with its shard and line, because this function has no quarantine.
    """
    options = ReadOptions.from_arguments(text, template, document, encoding)
    return iterate_records(make_absolute(uri), options, BLOCK_BYTES)


def iterate_records(uri: str, options: ReadOptions, block_bytes: int) -> Iterator[Record]:
    """If `options.text` is None, yield the records unchanged, including those without a text."""
    resolver, is_bulk = SourceResolver(), block_bytes == BLOCK_BYTES
    shards = resolver.find_shards(uri)
    for source in group_small_files(shards) if is_bulk else shards:
        with resolver.open_shard(source) as stream:
            shard = create_reader(stream, source, options)
            blocks = shard.read_blocks(block_bytes)
            # Other decoders release the GIL so briefly that a second thread only contends for it.
            is_slow = shard.format == "parquet" or shard.compression in ("zstd", "xz", "bzip2")
            is_prefetched = is_bulk and is_slow and shard.size is None
            with closing(prefetch_items(blocks) if is_prefetched else blocks) as prefetched_blocks:
                for block in prefetched_blocks:
                    for parsed in map(shard.parse_block, block.split(MAX_PARSED_LINES) if block.split else [block]):
                        yield from _normalize_records(parsed, options.text, source.uri)


def _normalize_records(records: Records, selector: TextSelector | None, uri: str) -> Iterable[Record]:
    def normalize_one(index: int, value: Any) -> Record:
        if isinstance(record := _normalize_record(value, selector), InvalidRecord):
            raise _make_record_error(record, records.format_location(uri, index))
        return record

    values, types = records.values, set(map(type, records.values))
    if types == {str}:
        return [{"text": text} for text in values]
    if (
        selector == TextSelector()
        and types == {dict}
        and set(map(type, map(dict.get, values, repeat("text")))) == {str}
    ):
        return values
    return starmap(normalize_one, enumerate(values))


def _normalize_record(value: Any, selector: TextSelector | None) -> Record | InvalidRecord:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        is_invalid = isinstance(value, InvalidRecord)
        return value if is_invalid else InvalidRecord("no_text", "the record is neither an object nor a string")
    if selector is None:
        return value
    if isinstance(text := extract_text(value, selector), str):
        value.pop(PLAIN_TEXT_KEY, None)
        return {**value, "text": text}
    return text._replace(detail=f"{text.detail}; the record's fields are {format_names(value)}")


def _make_record_error(error: InvalidRecord, location: str) -> DataError:
    hint = "`shardmill run` quarantines such records, up to schema.max_bad."
    if error.reason == "not_utf8" and ENCODING_HINT not in error.detail:
        hint += f" If the file is in another encoding: {ENCODING_HINT}"
    return DataError(f"{location}: {error.detail.rstrip('.')}. {hint}")
