"""Converts CSV cells, which are all strings, to the types that `schema.fields` declares."""

import json
import re
from contextlib import suppress
from typing import Any

#: As spreadsheets, R, pandas and databases write a missing value. In a string field they are strings.
_NULLS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
#: Three digits after a separator may be thousands, so such a cell stays a string and is quarantined.
_INTEGER = re.compile(r"([+-]?\d{1,19})([.,]00?)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][+-]?\d+)?")
_LITERALS = {
    "int": re.compile(r"0|-?[1-9][0-9]{0,17}"),
    "float": re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+(e[+-]?[0-9]+)?|e-[0-9]+)?", re.I),
    "bool": re.compile("true|false", re.I),
}


def _convert_cell(cell: str, type_name: str) -> Any:
    """A cell that does not convert stays a string, which validation reports as a wrong type."""
    if (value := cell.strip().lower()) in _NULLS:
        return None
    if type_name == "bool":
        return _BOOLEANS.get(value, cell)
    if type_name == "int":
        return int(match[1]) if (match := _INTEGER.fullmatch(value)) else cell
    with suppress(ValueError):
        return float(value.replace(",", ".") if "," in value and _DECIMAL_COMMA.fullmatch(value) else value)
    return cell


def _parse_json_cell(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        if cell.startswith(("{", "[")):
            value = json.loads(cell)
            json.dumps(value, ensure_ascii=False).encode()  # Raises for a lone surrogate.
            return value
    return cell or None


def convert_cells(cells: list[str], field_type: Any) -> list[Any]:
    """`field_type` is None for an undeclared field."""
    if field_type in (None, "string"):
        return cells
    if field_type == "string?":
        return [cell or None for cell in cells]
    if isinstance(field_type, dict) or (type_name := field_type.rstrip("?")) == "json":
        return list(map(_parse_json_cell, cells))
    return [_convert_cell(cell, type_name) for cell in cells]


def infer_cell_type(cells: list[str]) -> str:
    """Propose another type than string only where the value shows how it was written: `007` stays a string."""
    values = list(filter(None, cells))
    matches = (name for name, pattern in _LITERALS.items() if values and all(map(pattern.fullmatch, values)))
    return next(matches, "string") + "?" * (len(values) < len(cells))
