"""Hive partitioning: the directories of `lang=en/year=2024/0.parquet` are fields of each record in the file."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from shardmill.common.locations import get_common_prefix
from shardmill.formats.records import Records

type HiveValues = tuple[tuple[str, str | None], ...]

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_HIVE_DIRECTORY = re.compile(r"(\w[\w%-]*)=([^=]*)")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": lambda text: bool(("false", "true").index(text.lower())),
}


def parse_hive_values(uri: str, base_directory: Path) -> HiveValues:
    """Skip `base_directory` (the corpus file's) and its ancestors: `runs/lr=0.1` does not describe the data."""
    if "=" not in uri and "%" not in uri:
        return ()
    path = uri.removeprefix(get_common_prefix([uri, f"{base_directory}/"]))
    return parse_hive_directories(path, bool(re.match("https?://", uri)))


def parse_hive_directories(path: str, is_url: bool = False) -> HiveValues:
    values = {}
    for directory in path.split("/")[:-1]:
        if match := _HIVE_DIRECTORY.fullmatch(unquote(directory) if is_url else directory):
            name, value = map(unquote, match.groups())
            values[name] = None if value == _NULL_VALUE else value
    return tuple(values.items())


def cast_hive_values(values: HiveValues, declared_fields: Mapping[str, Any]) -> dict[str, Any]:
    """A value is a string unless `declared_fields` gives its key another type, so `month=01` keeps its zero."""
    return {name: value and _parse_value(value, declared_fields.get(name)) for name, value in values}


def _parse_value(text: str, declared_type: Any) -> Any:
    with suppress(ValueError):  # Validation then reports the string as a wrong type.
        return _PARSERS.get(str(declared_type).rstrip("?"), str)(text)
    return text


def add_hive_fields(records: Records, fields: dict[str, Any], text_field: str) -> Records:
    """A record's own value takes precedence over its directory's, unless it is null."""
    values = [{text_field: value} if type(value) is str else value for value in records.values]
    for name, field_value in fields.items():
        for value in values:
            if type(value) is dict and value.get(name) is None:
                value[name] = field_value
    return records._replace(values=values)
