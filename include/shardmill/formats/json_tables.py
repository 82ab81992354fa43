"""Recognizes a JSON file whose single object contains a table, and would otherwise be read as one record."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jiter

from shardmill.common.errors import DataError, format_names
from shardmill.config.read_options import TextSelector
from shardmill.formats.lines import BOM
from shardmill.formats.records import TOO_LARGE, Block, OversizedValueError
from shardmill.formats.text_fields import extract_text
from shardmill.formats.values import encode_json

#: An object with more keys than this, and values of one type, maps ids to records.
MAX_FIELD_COUNT = 50
#: A file with one JSON value may have blank lines around it.
MAX_SINGLE_VALUE_LINES = 10


class TableLayout(NamedTuple):
    description: str
    #: Converts the file to JSON lines.
    jq_filter: str

    def format_advice(self) -> str:
        return (
            f"this file is one JSON object that contains a table, with {self.description}. Decompress it if necessary, "
            "and convert it with jq 1.7 or later, since older versions round long integers: "
            f"`jq -c {shlex.quote(self.jq_filter)} FILE.json > FILE.jsonl`. "
            "If it is one document, enclose it in [ and ]."
        )


def reject_table(blocks: Iterator[Block], uri: str, head: bytes, selector: TextSelector) -> Iterator[Block]:
    """Yield `blocks`, or raise if the file is one JSON object that contains a table."""

    def detect_layout(value: Any) -> TableLayout | None:
        if value is TOO_LARGE:
            with suppress(ValueError):
                value = jiter.from_json(head.removeprefix(BOM), partial_mode=True)
        if isinstance(value, dict) and not selector.is_single_field and isinstance(extract_text(value, selector), str):
            return None
        return detect_table_layout(value, selector.paths[0], bool(re.search(r"\.(jsonl|[nl]djson)", uri, re.I)))

    buffered, layout, record_count = [], None, 0
    try:
        for block in blocks:
            buffered.append(block)
            if block.end > MAX_SINGLE_VALUE_LINES:
                layout = None
            elif values := block.parse().values:
                record_count += len(values)
                layout = detect_layout(values[0]) if record_count == 1 else None
                del values
            else:
                continue
            if not layout:
                break
    except OversizedValueError:
        if buffered or not (layout := detect_layout(TOO_LARGE)):
            raise
    if layout:
        raise DataError(f"{uri}: {layout.format_advice()}")
    while buffered:
        yield buffered.pop(0)
    yield from blocks


def detect_table_layout(value: Any, text_field: str, is_named_json_lines: bool) -> TableLayout | None:
    """`value` is the only record of its file."""
    if not isinstance(value, dict) or not value or isinstance(value.get(text_field), str | bytes):
        return None
    arrays = {key: item for key, item in value.items() if isinstance(item, list)}
    if text_field in arrays:
        # In JSON lines, a list of strings alone is a document's paragraphs.
        is_table = _is_column(text_field, value) and (len(value) > 1 or not is_named_json_lines)
        return _describe_columns(text_field) if is_table else None
    if {"columns", "data"} <= arrays.keys() and all(isinstance(row, list) for row in arrays["data"]):
        jq_filter = ".columns as $names | .data[] | [$names, .] | transpose | map({(.[0]): .[1]}) | add"
        return TableLayout("its column names under `columns` and its rows under `data`", jq_filter)
    # In pandas' `table` layout, `schema` may be larger than `data`.
    largest = max(
        value.keys() - {"schema"} if "data" in arrays else value, key=lambda key: (len(encode_json(value[key])), key)
    )
    if arrays.get(largest) and text_field not in value:
        record_lists = [key for key, items in arrays.items() if items and isinstance(items[0], dict)]
        if largest in record_lists:
            suffix = ", each of which needs its own conversion" if record_lists[1:] else ""
            return TableLayout(f"its records under `{format_names(record_lists)}`{suffix}", f"{_select_key(largest)}[]")
        if _is_column(largest, value):
            return _describe_columns(largest)
    if all(isinstance(item, dict) and item for item in value.values()):
        if text_field in value or all(key.isdecimal() for key in value[largest]):
            return _describe_columns(largest)
        if len(value) > 1 and (text_field in value[largest] or all(map(str.isdecimal, value))):
            return TableLayout("a key for each record", ".[]")
    if len(value) > MAX_FIELD_COUNT and len(set(map(type, value.values()))) == 1:
        return TableLayout("a key for each record", ".[]")
    if text_field not in value and (inner := detect_table_layout(value[largest], text_field, is_named_json_lines)):
        return TableLayout(f"{inner.description}, inside `{largest}`", f"{_select_key(largest)} | {inner.jq_filter}")
    return None


def _is_column(key: str, value: dict[str, Any]) -> bool:
    """Return whether the array at `key` has several items, and most fields are arrays of the same length."""
    row_count = len(value[key])
    column_count = sum(isinstance(item, list) and len(item) == row_count for item in value.values())
    return row_count > 1 and (2 * column_count > len(value) or (column_count > 1 and row_count > MAX_FIELD_COUNT))


def _select_key(key: str) -> str:
    return f".[{json.dumps(key, ensure_ascii=False)}]"


def _describe_columns(key: str) -> TableLayout:
    rows = f"({_select_key(key)} | keys_unsorted) as $rows | $rows[] as $row"
    jq_filter = f"{rows} | map_values(first((iterables | select(length == ($rows | length)) | .[$row]), .))"
    return TableLayout("a column under each key", jq_filter)
