"""Extracts the text of records: from a field, a dotted path, alternatives or a template."""

from collections.abc import Container, Iterator
from functools import cache
from itertools import chain
from typing import Any

from shardmill.config.read_options import TextSelector
from shardmill.formats.records import InvalidRecord
from shardmill.formats.values import convert_to_string, convert_to_text, encode_json


@cache
def _split_path(path: str) -> list[tuple[str, str]]:
    """Return each division of `path` at one of its dots, the longest first part first."""
    return [(path[:index], path[index + 1 :]) for index in reversed(range(len(path))) if path[index] == "."]


def get_value(record: dict[str, Any], path: str) -> Any:
    """A field whose name contains the dots takes precedence over a nested one."""
    if (value := record.get(path)) is None:
        for name, subpath in _split_path(path):
            if type(inner := record.get(name)) is dict and (value := get_value(inner, subpath)) is not None:
                break
    return value


def remove_value(record: dict[str, Any], path: str, kept_names: Container[str] = ()) -> None:
    """Remove what `get_value` returns, and the objects that this leaves empty unless they are in `kept_names`."""
    if record.pop(path, None) is None:
        for name, subpath in _split_path(path):
            if type(inner := record.get(name)) is dict and inner:
                is_found = get_value(inner, subpath) is not None
                remove_value(inner, subpath)
                if not inner and name not in kept_names:
                    del record[name]
                if is_found:
                    return


def iterate_paths(record: dict[str, Any], max_depth: int = 4) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each field that is not an object."""
    for name, value in record.items():
        if type(value) is not dict:
            yield str(name), value
        elif max_depth:
            yield from ((f"{name}.{path}", item) for path, item in iterate_paths(value, max_depth - 1))


def extract_text(record: dict[str, Any], selector: TextSelector) -> str | InvalidRecord:
    """An InvalidRecord's detail names the field."""
    if selector.literals and selector.key not in record:
        return _render_template(record, selector)
    result = None
    for path in (selector.key,) if selector.literals else selector.paths:
        if (value := get_value(record, path)) is not None:
            result = value if type(value) is str else convert_to_text(value)
            if isinstance(result, InvalidRecord):
                return _name_field(result, path)
            if result and not result.isspace():  # An empty cell or string leaves the choice to the next field.
                break
    return InvalidRecord("no_text", f"`{selector.title}` is absent or null") if result is None else result


def _name_field(error: InvalidRecord, path: str) -> InvalidRecord:
    return error._replace(detail=f"`{path}` {error.detail}")


def _render_template(record: dict[str, Any], selector: TextSelector) -> str | InvalidRecord:
    texts = []
    for path in selector.paths:
        if type(value := get_value(record, path)) is not str:
            if isinstance(value, int | float) and value == value:
                value = encode_json(value).decode()
            else:
                value = convert_to_text(value) if isinstance(value, list | None) else convert_to_string(value)
            if isinstance(value, InvalidRecord):
                return _name_field(value, path)
        texts.append(value)
    if not any(text and not text.isspace() for text in texts):  # The literal text alone is no document.
        return ""
    return "".join(chain.from_iterable(zip(selector.literals, [*texts, ""], strict=True)))
