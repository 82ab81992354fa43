"""Infers `schema.text` and `schema.document` from sampled records."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from shardmill.common.errors import DataError, format_names
from shardmill.common.locations import get_common_prefix
from shardmill.config.read_options import DocumentUnit
from shardmill.formats.records import LINE_BITS
from shardmill.formats.shard import SMALL_BLOCK_BYTES
from shardmill.formats.text_fields import iterate_paths
from shardmill.formats.values import convert_to_text
from shardmill.sources import Source

MAX_ALTERNATIVES = 8
#: An alternative's texts are at least this fraction as long as those of the first field, so a title is none.
MIN_RELATIVE_LENGTH = 0.2
#: This many small text files are proposed as a document each.
MIN_WHOLE_FILES = 10


class ShardSample(NamedTuple):
    source: Source
    #: Plain text stays a string, since it fits any `schema.text`.
    values: list[Any]
    line_numbers: list[int]
    #: The shard's format, and those of its members.
    formats: frozenset[str]


def find_tab_header(samples: list[ShardSample]) -> tuple[str, ...]:
    """Return the column names of a .txt file that is a tab-separated table with sentences in it."""
    header, *rows = next((sample.values for sample in samples if "line" in sample.formats and sample.values), [""])
    if not (isinstance(header, str) and re.fullmatch(r"[\w.-]{1,30}(\t[\w.-]{1,30})+", header)):
        return ()
    row_count = sum(isinstance(row, str) and row.count("\t") == header.count("\t") and " " in row for row in rows)
    return tuple(header.split("\t")) if 2 * row_count > len(rows) else ()


def infer_document_unit(samples: list[ShardSample], shard_count: int) -> DocumentUnit | None:
    """`samples` were read with a document per line. Return None if none of them is plain text."""
    if not (samples := [sample for sample in samples if "line" in sample.formats]):
        return None
    member_count = sum(len({line >> LINE_BITS for line in sample.line_numbers} - {0}) for sample in samples)
    has_small_files = median(sample.source.size or 0 for sample in samples) < SMALL_BLOCK_BYTES
    if member_count >= MIN_WHOLE_FILES * len(samples) or (has_small_files and shard_count >= MIN_WHOLE_FILES):
        return "file"
    steps = Counter(
        min(b - a, 2) for sample in samples for a, b in pairwise(sample.line_numbers) if not (a ^ b) >> LINE_BITS
    )
    return "paragraph" if steps[1] and 200 * steps[2] > steps[1] else "line"


def _measure_texts(record: dict[str, Any]) -> Counter[str]:
    texts = ((path, convert_to_text(value)) for path, value in iterate_paths(record))
    return Counter({path: len(text) for path, text in texts if isinstance(text, str)})


def _choose_field(records: list[Counter[str]]) -> str | None:
    """Return `text`, or else the field with the most text."""
    total_sizes = Counter[str]()
    for sizes in records:
        total_sizes.update(sizes)
    return "text" if "text" in total_sizes else max(total_sizes, key=total_sizes.__getitem__, default=None)


def infer_text_paths(uri: str, samples: list[ShardSample]) -> list[str]:
    """Return the text field, and the alternatives that records without it have in its place."""
    sizes_by_shard = {
        sample.source.uri: [_measure_texts(value) for value in sample.values if isinstance(value, dict)]
        for sample in samples
    }
    records = [sizes for shard_sizes in sizes_by_shard.values() for sizes in shard_sizes]
    if not (first_path := _choose_field(records)):
        if not records and any(sample.values for sample in samples):
            return ["text"]
        names = {name for sample in samples for value in sample.values if isinstance(value, dict) for name in value}
        raise DataError(f"{uri}: no field of its first records contains text. They have: {format_names(names)}.")
    paths = [first_path]
    covered = [sizes for sizes in records if first_path in sizes]
    min_length = MIN_RELATIVE_LENGTH * median(sizes[first_path] for sizes in covered)
    while len(paths) < MAX_ALTERNATIVES:
        uncovered = [sizes for sizes in records if sizes.keys().isdisjoint(paths)]
        path = _choose_field(uncovered)
        # A field that the other records have beside their text is metadata.
        if not path or 2 * sum(bool(sizes[path]) for sizes in covered) > len(covered):
            break
        if median(sizes[path] for sizes in uncovered if path in sizes) < min_length:
            break
        paths.append(path)
    shards_by_field, common_prefix = defaultdict(list), get_common_prefix(sizes_by_shard)
    for shard_uri, shard_sizes in sizes_by_shard.items():
        if shard_sizes:
            found = (path for path in paths if any(path in sizes for sizes in shard_sizes))
            shards_by_field[next(found, None) or _choose_field(shard_sizes)].append(
                shard_uri.removeprefix(common_prefix)
            )
    if shards_by_field.keys() <= set(paths):
        return paths
    groups = "; ".join(
        f"{f'`{field}`' if field else 'no text'} in {format_names(names, 5)}"
        for field, names in shards_by_field.items()
    )
    raise DataError(
        f"{uri}: its shards have different text fields: {groups}. Run `shardmill init` on a pattern that matches one "
        "group. If the others are data too, list their fields in schema.text."
    )
