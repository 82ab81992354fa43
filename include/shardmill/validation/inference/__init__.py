"""Infers a corpus file from the first records of the data."""

import math
import re
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import DataError
from shardmill.common.locations import make_absolute, redact_secrets
from shardmill.common.progress import log
from shardmill.config.fields import RESERVED_COLUMNS, omit_fields
from shardmill.config.read_options import UTF8, ReadOptions, TextSelector
from shardmill.formats.detection import ENCODING_HINT, UnknownFormatError
from shardmill.formats.hive import add_hive_fields, cast_hive_values
from shardmill.formats.records import InvalidRecord, Records
from shardmill.formats.shard import SMALL_BLOCK_BYTES
from shardmill.formats.text_fields import get_value
from shardmill.sources import Source, SourceResolver, create_reader
from shardmill.sources.skip_rules import log_skipped
from shardmill.sources.source import sample_evenly
from shardmill.sources.split_names import get_named_splits
from shardmill.validation.inference.fields import convert_csv_records, infer_fields, infer_hive_types
from shardmill.validation.inference.splits import infer_splits
from shardmill.validation.inference.text import ShardSample, find_tab_header, infer_document_unit, infer_text_paths

MAX_SAMPLED_SHARDS = 200
MAX_BLOCKS_PER_SHARD = 8
MAX_TOTAL_BLOCKS = 200


def infer_corpus_file(uri: str, options: ReadOptions | None = None) -> str:
    sources, uri, options = (
        SourceResolver(),
        make_absolute(uri),
        (options or ReadOptions())._replace(text=TextSelector()),
    )
    listing, redacted_uri = sources.list_files(uri, Path.cwd(), []), redact_secrets(uri)
    log_skipped(listing.skipped)
    shards, document = listing.shards, options.document
    try:
        samples = _read_samples(shards, sources, options)
    except UnknownFormatError:
        samples = _read_samples(shards, sources, options := options._replace(document="line"))
    if not document and (names := find_tab_header(samples)):
        samples = _read_samples(shards, sources, options._replace(text=TextSelector(names)))
    if not document and (document := infer_document_unit(samples, len(shards))):
        log.warning("schema.document is guessed. Plain text has a document per `line`, `paragraph` or `file`.")
    paths = infer_text_paths(redacted_uri, samples)
    records = _collect_records(samples, infer_hive_types(shards), paths)
    fields = omit_fields(infer_fields(records, 0), paths)
    fields = {name: fields[name] for name in fields if name.lower() not in RESERVED_COLUMNS}
    has_csv = any("csv" in sample.formats for sample in samples)
    if has_csv and any(name.isdigit() or len(name.split()) > 3 for name in (*paths, *fields)):
        log.warning("The first row looks like data. A CSV file needs a header: without one, its first row is lost.")
    if redacted_uri != uri:
        log.warning("The URL's query and password are omitted, as they may be secret. Add them to source.uri.")
    sample_summary = f"{len(samples):,} of {len(shards):,} shards"
    if len(samples) < len(shards):
        log.warning("%s were sampled. `shardmill check` probes all.", sample_summary)
    source = infer_splits(redacted_uri, listing, sources)
    if (total_bytes := sum(shard.size or 0 for shard in shards)) > 100e9:
        source["max_bytes"] = f"{math.ceil(total_bytes * 1.1 / 1e9)}GB"
    encoding = options.encoding != UTF8 and options.encoding
    schema = {"text": paths if paths[1:] else paths[0], "document": document, "encoding": encoding, "fields": fields}
    schema = {key: value for key, value in schema.items() if value}
    settings = {"name": _infer_corpus_name(redacted_uri), "source": source, "schema": schema}
    return (
        f"# Found in the first {len(records):,} records of {sample_summary}.\n"
        + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=10_000)
        + _suggest_template(paths, fields)
        + "# tokenize:\n#   tokenizer: openai-community/gpt2\n"
    )


def _read_samples(shards: list[Source], sources: SourceResolver, options: ReadOptions) -> list[ShardSample]:
    shards = sample_evenly(shards, MAX_SAMPLED_SHARDS)
    block_count = min(MAX_TOTAL_BLOCKS // len(shards), MAX_BLOCKS_PER_SHARD)
    errors: list[tuple[str, InvalidRecord]] = []

    def read_sample(source: Source) -> ShardSample:
        values, line_numbers = [], []
        with sources.open_shard(source) as stream:
            shard = create_reader(stream, replace(source, hive_values=()), options)
            for records in map(shard.parse_block, islice(shard.read_blocks(SMALL_BLOCK_BYTES), block_count)):
                for index, (value, line) in enumerate(zip(records.values, records.line_numbers, strict=True)):
                    if isinstance(value, str | dict):
                        values.append(value)
                        line_numbers.append(line)
                    elif isinstance(value, InvalidRecord):
                        errors.append((records.format_location(source.uri, index), value))
        return ShardSample(source, values, line_numbers, shard.member_formats | {shard.format})

    samples = list(map_requests(read_sample, shards))
    valid_count = sum(len(sample.values) for sample in samples)
    if 10 * len(locations := [location for location, error in errors if error.reason == "not_utf8"]) > valid_count:
        raise DataError(f"{locations[0]}: this and many other records are not {options.encoding}. {ENCODING_HINT}")
    if errors and not valid_count:
        raise DataError(f"{errors[0][0]}: {errors[0][1].detail.rstrip('.')}. None of the first records is valid.")
    return samples


def _collect_records(samples: list[ShardSample], hive_types: dict[str, str], paths: list[str]) -> list[dict[str, Any]]:
    """Return the records that have a text, with typed CSV cells and Hive values."""
    convert_csv_records(
        [value for item in samples if "csv" in item.formats for value in item.values if type(value) is dict]
    )
    records = []
    for sample in samples:
        hive_fields = cast_hive_values(sample.source.hive_values, hive_types)
        records += add_hive_fields(Records(sample.values, [], []), hive_fields, paths[0]).values
    return [record for record in records if any(get_value(record, path) is not None for path in paths)]


def _suggest_template(paths: list[str], fields: dict[str, Any]) -> str:
    titles = [
        name for name, field_type in fields.items() if name.lower() in ("title", "headline") and field_type == "string"
    ]
    if not titles or paths[1:] or not re.fullmatch(r"[\w. -]+", paths[0]):
        return ""
    return f'  # To train on the title too, in place of `text`:\n  # template: "{{{titles[0]}}}\\n\\n{{{paths[0]}}}"\n'


def _infer_corpus_name(uri: str) -> str:
    stems = [part.partition(".")[0] for part in uri.split("/") if part and not re.search(r"[*?[:]", part)]
    for stem in reversed(stems):
        name = re.sub(r"[^a-z0-9_]+", "-", stem.lower()).strip("-_")[:100]
        if re.search("[a-z]", name) and name != "data" and not (name.isalpha() and get_named_splits(name)):
            return name
    return "corpus"
