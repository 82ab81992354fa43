"""Reads the start of shards, to detect errors before anything is downloaded."""

from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import DataError, ShardmillError
from shardmill.config.fields import iterate_leaf_fields
from shardmill.config.sections import SchemaSettings
from shardmill.formats.detection import get_format_from_name
from shardmill.formats.shard import SMALL_BLOCK_BYTES, TEXT_FORMATS, ShardReader
from shardmill.sources import Source, SourceResolver, create_reader
from shardmill.sources.members import ArchiveSelector
from shardmill.validation.conform import conform_records
from shardmill.validation.drift import (
    Drift,
    check_required_fields,
    compute_baseline,
    find_drift,
    make_drift_error,
    violates_schema,
)

#: The search for a shard's first valid record stops after this many blocks of SMALL_BLOCK_BYTES.
MAX_PROBE_BLOCKS = 256


class ProbeResult(NamedTuple):
    source: Source
    error: ShardmillError | None
    drift: list[Drift]


class _ShardFields(NamedTuple):
    seen: set[str]
    extra: set[str]
    #: False if later records may have more fields.
    is_complete: bool


def probe_shards(sources: SourceResolver, shards: list[Source], schema: SchemaSettings) -> list[ProbeResult]:
    """Read Parquet footers and first records. Without declared fields, drift is relative to `shards`."""

    def try_read_fields(source: Source) -> _ShardFields | ShardmillError:
        try:
            return _read_fields(sources, source, schema)
        except ShardmillError as error:
            return error

    probes = list(map_requests(try_read_fields, shards))
    known = [
        (source.split, probe)
        for source, probe in zip(shards, probes, strict=True)
        if isinstance(probe, _ShardFields) and probe.seen
    ]
    baseline = compute_baseline([(split, probe.extra) for split, probe in known])
    # A field that the first records lack may appear later, so only certain drift is rejected.
    is_certain = schema.fields or (len(known) == len(shards) and all(probe.is_complete for _, probe in known))
    results = []
    for source, probe in zip(shards, probes, strict=True):
        if isinstance(probe, ShardmillError):
            results.append(ProbeResult(source, probe, []))
            continue
        changes = find_drift(schema, probe.seen, probe.extra, baseline) if probe.seen or schema.fields else []
        is_rejected = schema.on_drift == "fail" and is_certain and violates_schema(schema, changes)
        results.append(ProbeResult(source, make_drift_error(source.uri, changes) if is_rejected else None, changes))
    return results


def _read_fields(sources: SourceResolver, source: Source, schema: SchemaSettings) -> _ShardFields:
    seen: set[str] = set()
    extra: set[str] = set()
    selector, source = schema.text_selector, source.files[0] if source.files else source
    unknown_fields = _ShardFields({leaf.name for leaf in schema.leaf_fields}, extra, False)
    with sources.open_shard(source) as stream:
        if source.size is None and stream.read(4) in (b"PAR1", b"PK\3\4", b"ARRO"):  # The index's offset is unknown.
            return unknown_fields
        stream.seek(0)
        shard = create_reader(stream, source, schema.read_options)
        shard.is_conformed = True
        if shard.format == "zip":
            _check_member_names(shard, source)
        elif source.member_filter and source.member_filter.patterns:  # The first of them may be far into the stream.
            return unknown_fields
        is_complete = shard.format in TEXT_FORMATS or bool(shard.table and selector.is_single_field)
        has_valid_record = not is_complete and _scan_first_records(shard, schema, seen, extra)
        if is_complete:
            seen = {selector.key}
            if shard.table:
                seen, extra = _get_footer_fields(shard.table.schema, schema.fields, "")
            seen |= shard.hive_fields.keys()
            extra |= shard.hive_fields.keys() - schema.fields.keys()
    if not has_valid_record and (error := check_required_fields(source.uri, schema, seen)):
        raise error
    return _ShardFields(seen, extra - set(selector.paths), is_complete)


def _check_member_names(archive: ShardReader, source: Source) -> None:
    selector = ArchiveSelector(source)
    members = [item for item in archive.list_members() if selector.select_member(item.name, bool(item.open_stream))]
    if not any(get_format_from_name(member.name) == "archive" for member in members):
        selector.finish_archive()


def _scan_first_records(shard: ShardReader, schema: SchemaSettings, seen: set[str], extra: set[str]) -> bool:
    """Add field names to `seen` and `extra` until a record is valid, and return whether one was."""
    error = None
    for block in islice(shard.read_blocks(SMALL_BLOCK_BYTES), MAX_PROBE_BLOCKS):
        rows = conform_records(shard.parse_block(block), schema)
        seen |= rows.seen_fields
        extra |= rows.extra_fields
        if len(rows.documents):
            return True
        error = error or next(iter(rows.invalid_records.values()), None)
    if error and error.reason == "wrong_type" and schema.max_bad < 1:
        raise DataError(f"{shard.uri}: none of its first records is valid: {error.detail}. Check `schema`.")
    return False


def _get_footer_fields(columns: pa.Schema, declared: dict[str, object], prefix: str) -> tuple[set[str], set[str]]:
    seen, extra = set(), set()
    for column in columns:
        name, field_type = prefix + column.name, declared.get(column.name)
        seen.add(name)
        if field_type is None:
            extra.add(name)
        elif isinstance(field_type, dict) and pa.types.is_struct(column.type):
            nested_seen, nested_extra = _get_footer_fields(column.type, field_type, f"{name}.")
            seen, extra = seen | nested_seen, extra | nested_extra
        elif isinstance(field_type, dict):  # A map: its keys are not in the footer.
            seen |= {leaf.name for leaf in iterate_leaf_fields(field_type, f"{name}.")}
    return seen, extra
