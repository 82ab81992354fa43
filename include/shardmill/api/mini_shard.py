"""Mini-shards: the first N records of a shard, copied to a new shard."""

import re
from contextlib import nullcontext
from itertools import islice

from msgspec.structs import replace

from shardmill.common.errors import DataError, UsageError
from shardmill.common.units import parse_record_count
from shardmill.config.read_options import ReadOptions
from shardmill.formats.compression import open_zstd_writer
from shardmill.formats.detection import get_format_from_name
from shardmill.formats.records import TOO_LARGE, InvalidRecord, Records
from shardmill.formats.shard import BLOCK_BYTES, CONTAINER_FORMATS, SMALL_BLOCK_BYTES, TEXT_FORMATS, ShardReader
from shardmill.formats.values import encode_json
from shardmill.sources import SourceResolver, create_reader
from shardmill.sources.source import MemberFilter
from shardmill.sources.transfer import open_target
from shardmill.storage import FileWriter
from shardmill.storage.credentials import Credentials

#: By the source's format: the format that the target's name must have, and a suffix for it. The default is JSON.
_TARGET_FORMATS = {
    "csv": ("csv", ".csv.zst"),
    **dict.fromkeys(("parquet", "feather", "arrow"), ("parquet", ".parquet")),
    **dict.fromkeys(TEXT_FORMATS, ("text", ".txt.zst")),
}
_TARGET_SUFFIX = r"\.(zstd?|jsonl?|txt|[ct]sv|parquet)$"


def copy_head(
    source: str,
    target: str,
    records: int | str,
    credentials: Credentials | None = None,
    conn_id: str | None = None,
    source_conn_id: str | None = None,
    options: ReadOptions | None = None,
    member_filter: MemberFilter | None = None,
) -> str:
    """Copy exactly the first `records` records, reading no further. Return the new shard's URI.

    `member_filter` selects the members of an archive, in place of a pattern in `source`.
    """
    if (max_records := parse_record_count(records)) < 1:
        raise UsageError("The number of records must be at least 1.")
    credentials = credentials or Credentials()
    resolver = SourceResolver(credentials, source_conn_id)
    source_file = resolver.find_single_shard(source)
    source_file = replace(source_file, member_filter=member_filter or source_file.member_filter)
    store, path = open_target(target, source_file, credentials, conn_id)
    with resolver.open_shard(source_file) as stream:
        shard = create_reader(
            stream, replace(source_file, hive_values=()), (options or ReadOptions())._replace(text=None)
        )
        name_format, suffix = _TARGET_FORMATS.get(shard.format, ("json", ".jsonl.zst"))
        is_compressed = path.lower().endswith((".zst", ".zstd"))
        actual_format = get_format_from_name(path)
        is_unnamed = is_compressed and actual_format in ("", "other") and name_format in ("json", "text")
        if not is_unnamed and (
            actual_format != name_format or not re.search(_TARGET_SUFFIX, path, re.I) or (is_compressed and shard.table)
        ):
            raise UsageError(f"{target}: the suffix does not match the format of {source_file.name}. Use {suffix}.")
        with store.create_file(path) as writer:
            copied_count = (_copy_rows if shard.table else _copy_records)(shard, writer, max_records)
            if copied_count < max_records:
                raise DataError(f"{shard.uri}: has {copied_count:,} records, fewer than the {max_records:,} requested.")
    return store.get_uri(path)


def _copy_records(shard: ShardReader, writer: FileWriter, max_records: int) -> int:
    copied_count = 0
    is_json_array = shard.format == "json" and bool(re.search(r"\.json(\.zstd?)?$", writer.path, re.I))
    is_compressed = writer.path.lower().endswith((".zst", ".zstd"))
    with open_zstd_writer(writer, threads=1) if is_compressed else nullcontext(writer) as sink:
        sink.write(shard.csv.preamble if shard.csv else b"")
        for block in shard.read_blocks(min(max(SMALL_BLOCK_BYTES, 64 * max_records), BLOCK_BYTES)):
            parsed = shard.parse_block(block)
            records = _encode_records(shard, parsed, max_records - copied_count)
            if is_json_array:
                records = [(b",\n" if index else b"[\n") + record for index, record in enumerate(records, copied_count)]
            elif shard.format == "json":
                records = [re.sub(rb"\r?\n[ \t]*", b"", record) + b"\n" for record in records]
            sink.write(b"".join(records))
            if (copied_count := copied_count + len(records)) == max_records:
                break
        if is_json_array:
            sink.write(b"\n]\n")
    return copied_count


def _encode_records(shard: ShardReader, parsed: Records, max_count: int) -> list[bytes]:
    """A WET file and an archive become JSON lines, which cannot hold an invalid record."""
    is_converted, values = shard.format in ("wet", *CONTAINER_FORMATS), parsed.values[:max_count]
    for index, value in enumerate(values):
        if value is TOO_LARGE or (is_converted and isinstance(value, InvalidRecord)):
            raise DataError(f"{parsed.format_location(shard.uri, index)}: {value.detail}. Lower the count.")
    return [encode_json(value) + b"\n" for value in values] if is_converted else list(islice(parsed.raw, len(values)))


def _copy_rows(shard: ShardReader, writer: FileWriter, max_rows: int) -> int:
    from shardmill.formats.parquet import open_parquet_writer

    assert shard.table
    copied_count = 0
    with shard, open_parquet_writer(writer, shard.table.schema) as sink:
        for _, batch in shard.table.read_batches(min(max(SMALL_BLOCK_BYTES, 1024 * max_rows), BLOCK_BYTES)):
            sink.write_table(batch.slice(0, max_rows - copied_count).cast(sink.schema))
            if (copied_count := copied_count + len(batch)) >= max_rows:
                return max_rows
    return copied_count
