"""The fields that `schema.fields` declares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from shardmill.config.setting_errors import SettingError, suggest_name

FIELD_TYPES = ("string", "int", "float", "bool", "json")
RESERVED_COLUMNS = ("text", "text_bytes", "extra")
PROVENANCE_COLUMN = "provenance"
MAX_FIELD_DEPTH = 16


class LeafField(NamedTuple):
    """A declared field that is not an object. Its `name` is its dotted path."""

    name: str
    type: str
    optional: bool


def iterate_leaf_fields(fields: dict[str, Any], prefix: str = "") -> Iterator[LeafField]:
    for name, field_type in fields.items():
        if isinstance(field_type, dict):
            yield from iterate_leaf_fields(field_type, f"{prefix}{name}.")
        else:
            yield LeafField(prefix + name, field_type.rstrip("?"), field_type.endswith("?"))


def omit_fields(fields: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    """Return `fields` without the dotted `paths`, and without the objects that have no other field."""
    remaining = {}
    for name, field_type in fields.items():
        subpaths = [path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")]
        is_parent = subpaths and field_type and isinstance(field_type, dict)
        if name not in paths and not (is_parent and not (field_type := omit_fields(field_type, subpaths))):
            remaining[name] = field_type
    return remaining


def check_fields(fields: dict[str, Any], *key_path: str) -> Iterator[SettingError]:
    names_by_lowercase: dict[str, str] = {}
    for name, field_type in fields.items():
        path = (*key_path, name)
        if (other_name := names_by_lowercase.setdefault(name.lower(), name)) != name:
            yield SettingError(f"SQL treats it as equal to `{other_name}`. Undeclared, it is kept in `extra`.", *path)
        elif name.endswith("?"):
            yield SettingError("the ? goes after the type, as in `string?`.", *path)
        elif "." in name:
            yield SettingError("a name with a dot cannot be declared. Write a nested field indented.", *path)
        if isinstance(field_type, dict) and field_type and len(key_path) < MAX_FIELD_DEPTH:
            yield from check_fields(field_type, *path)
        elif not isinstance(field_type, str) or field_type.removesuffix("?") not in FIELD_TYPES:
            is_list = field_type == "list" or isinstance(field_type, list)
            hint = "Use `json` for a list." if is_list else suggest_name(str(field_type), FIELD_TYPES)
            yield SettingError(f"{field_type!r} is not a type. {hint}", *path)
