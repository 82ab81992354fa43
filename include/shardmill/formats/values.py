"""Converts a value from a shard to a declared type or to JSON."""

import json
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from shardmill.formats.records import InvalidRecord

_TYPE_NAMES = {str: "a string", int: "an int", float: "a float", bool: "a bool", list: "a list", dict: "an object"}


def _format_value(value: Any) -> Any:
    """Arrow returns nanosecond timestamps as pandas objects."""
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


_encode_msgspec = msgspec.json.Encoder(enc_hook=_format_value, decimal_format="number").encode


def encode_json(value: Any) -> bytes:
    """Return compact UTF-8. NaN and Infinity are written as `json` writes them, where msgspec would write null."""
    encoded = _encode_msgspec(value)
    return _encode_msgspec(_wrap_non_finite(value)) if b"null" in encoded else encoded


def _wrap_non_finite(value: Any) -> Any:
    if isinstance(value, float) and value - value != 0:
        return msgspec.Raw(json.dumps(value))
    if isinstance(value, dict):
        return {key: _wrap_non_finite(item) for key, item in value.items()}
    return list(map(_wrap_non_finite, value)) if isinstance(value, list | tuple) else value


def make_type_error(value: Any, expected: str) -> InvalidRecord:
    preview = f" ({value!r:.40})" if isinstance(value, str | float) else ""
    actual = _TYPE_NAMES.get(type(value), type(value).__name__)
    return InvalidRecord("wrong_type", f"is {actual}{preview}, not {expected}")


def convert_to_string(value: Any) -> str | InvalidRecord:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return InvalidRecord("not_utf8", "is not UTF-8")
    if isinstance(value, date | time | UUID):
        return _format_value(value)
    return value if isinstance(value, str) else make_type_error(value, "a string")


def convert_to_text(value: Any) -> str | InvalidRecord:
    if value is None:
        return InvalidRecord("no_text", "is absent or null")
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return convert_to_string(value) if isinstance(value, str | bytes) else make_type_error(value, "a string")


def has_blank_text(texts: list[str]) -> bool:
    return not all(texts) or any(map(str.isspace, texts))


def _convert_to_int(value: Any) -> int | InvalidRecord:
    if type(value) in (int, float, Decimal) and -(2**63) <= value < 2**63 and value == int(value):
        return int(value)
    return make_type_error(value, "a whole number of 64 bits")


def _convert_to_float(value: Any) -> float | InvalidRecord:
    if type(value) in (float, Decimal) or (type(value) is int and abs(value) < 2**1023 and float(value) == value):
        return float(value)
    return make_type_error(value, "a float")


def _convert_to_bool(value: Any) -> bool | InvalidRecord:
    return value if isinstance(value, bool) else make_type_error(value, "a bool")


#: Each converts a value to its declared type without loss, or returns an InvalidRecord.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": convert_to_string,
    "int": _convert_to_int,
    "float": _convert_to_float,
    "bool": _convert_to_bool,
}
