"""Infers `schema.fields` from sampled records."""

import re
from collections import defaultdict
from typing import Any

from shardmill.formats.cells import convert_cells, infer_cell_type
from shardmill.formats.records import InvalidRecord
from shardmill.formats.values import CONVERTERS
from shardmill.sources import Source

#: An object with more keys than this uses data as keys.
MAX_NESTED_FIELDS = 50


def convert_csv_records(records: list[dict[str, Any]]) -> None:
    """Give each column's cells the type that all of them have."""
    for name in {name for record in records for name in record}:
        owners = [record for record in records if isinstance(record.get(name), str)]
        cells = [record[name] for record in owners]
        for record, value in zip(owners, convert_cells(cells, infer_cell_type(cells)), strict=True):
            record[name] = value


def infer_hive_types(shards: list[Source]) -> dict[str, str]:
    """Return `int` for each Hive key whose values all round-trip through int, as `2024` does and `01` does not."""
    values_by_key = defaultdict(set)
    for shard in shards:
        for key, value in shard.hive_values:
            values_by_key[key].add(value)
    return {
        key: "int"
        for key, values in values_by_key.items()
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values if value is not None)
    }


def infer_fields(objects: list[dict[str, Any]], depth: int) -> dict[str, Any]:
    names_by_lowercase: dict[str, str] = {}
    for name in dict.fromkeys(name for record in objects for name in record):
        if isinstance(name, str) and re.fullmatch(r"(?!__)[^.]*[^.?]", name):
            names_by_lowercase.setdefault(name.lower(), name)
    names = list(names_by_lowercase.values())
    if not names or depth > 4 or (depth and len(names) > MAX_NESTED_FIELDS):
        return {}
    fields = {}
    for name in names[: 4 * MAX_NESTED_FIELDS]:
        values = [record.get(name) for record in objects]
        non_null_values = [value for value in values if value is not None]
        is_object = non_null_values and all(isinstance(value, dict) for value in non_null_values)
        nested_fields = is_object and infer_fields([value or {} for value in values], depth + 1)
        fields[name] = nested_fields or _infer_leaf_type(non_null_values) + "?" * (len(non_null_values) < len(values))
    return fields


def _infer_leaf_type(values: list[Any]) -> str:
    for type_name, convert in CONVERTERS.items():
        if values and not any(isinstance(convert(value), InvalidRecord) for value in values):
            return "float" if type_name == "int" and any(isinstance(value, float) for value in values) else type_name
    return "json"
