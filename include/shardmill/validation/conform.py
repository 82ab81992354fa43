"""Converts records to rows: the text, the declared fields in their declared types, and all other fields in `extra`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress, repeat
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.config.read_options import TextSelector
from shardmill.config.sections import SchemaSettings
from shardmill.formats.json_columns import ARROW_TYPES
from shardmill.formats.long_texts import is_long_text
from shardmill.formats.records import TOO_DEEP, ColumnarValues, InvalidRecord, Records
from shardmill.formats.text_fields import extract_text, get_value, remove_value
from shardmill.formats.values import CONVERTERS, convert_to_text, encode_json, has_blank_text, make_type_error

MAX_NESTING_DEPTH = 200
EMPTY_RECORD = InvalidRecord("empty", "the text is empty")
_NOT_AN_OBJECT = InvalidRecord("no_text", "neither an object nor a string")
# Internal columns. No declared field starts with two underscores.
LINE_COLUMN, HASH_COLUMN, REASON_COLUMN, FIELD_COLUMN = "__line", "__hash", "__problem", "__field"

_PYTHON_TYPES = {"string": str, "int": int, "float": float, "bool": bool}


class ConformedRows(NamedTuple):
    #: The valid records: `text`, the declared fields and `extra`.
    documents: pa.Table
    #: For the same records: the fields, `text_bytes`, LINE_COLUMN and HASH_COLUMN.
    ledger: pa.Table
    #: The readable values of the invalid records, as input to the expectations. None if all records are valid.
    rejects: pa.Table | None
    #: The error of each invalid record, by its index in the block.
    invalid_records: dict[int, InvalidRecord]
    #: The fields that any record has, including those inside declared objects.
    seen_fields: set[str]
    #: The fields of valid records that are stored in `extra`.
    extra_fields: set[str]


def hash_texts(texts: list[bytes]) -> pa.Array:
    """Return the values of HASH_COLUMN."""
    digests = b"".join(map(xxhash.xxh3_128_digest, texts))
    return pa.Array.from_buffers(pa.binary(16), len(texts), [None, pa.py_buffer(digests)])


def make_empty_rows(schema: SchemaSettings) -> ConformedRows:
    return conform_records(Records([], [], []), schema)


def conform_records(records: Records, schema: SchemaSettings) -> ConformedRows:
    """Convert a column at a time, and inspect single values only in a column with an unexpected type.

    This removes the declared fields from `records.values`.
    """
    if isinstance(records.values, ColumnarValues):
        return _conform_columns(records.values.columns, records.line_numbers)
    converter, selector = _BlockConverter(), schema.text_selector
    if not schema.fields and set(map(type, records.values)) == {str}:  # Plain text has no fields to extract.
        objects, text_values = [], records.values
        converter.seen_fields.add(selector.key)
    else:
        objects = converter.convert_to_objects(records.values, selector.key)
        converter.seen_fields.update(*objects)
        text_values = converter.pop_texts(objects, selector, schema.fields)
    texts = converter.encode_texts(text_values, selector.title)
    fields = {name: converter.extract_column(objects, name, schema.fields[name], name) for name in schema.fields}
    extras = [record or None for record in objects] if any(objects) else None
    extra = converter.encode_json_column(extras, None) if extras else pa.nulls(len(texts), pa.string())

    offsets = np.fromiter(accumulate(map(len, texts), initial=0), np.int32, len(texts) + 1)
    text = pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))
    documents, ledger = _make_tables(text, texts, fields, extra, records.line_numbers)

    rejects = None
    if errors := dict(sorted(converter.errors.items())):
        indexes = list(errors)
        mask = np.ones(len(texts), bool)
        mask[indexes] = False
        rejected_texts = [None if index in converter.indexes_without_text else texts[index] for index in indexes]
        reasons = [None if error is EMPTY_RECORD else error.reason for error in errors.values()]
        rejected_columns = {
            "text": pa.array(rejected_texts, pa.binary()).view(pa.string()),
            **{name: column.take(indexes) for name, column in fields.items()},
            "text_bytes": pa.array([None if text is None else len(text) for text in rejected_texts], pa.int64()),
            LINE_COLUMN: ledger[LINE_COLUMN].take(indexes),
            REASON_COLUMN: pa.array(reasons, pa.string()),
            FIELD_COLUMN: pa.array([error.field for error in errors.values()], pa.string()),
        }
        rejects = pa.table(rejected_columns)
        documents, ledger, objects = documents.filter(mask), ledger.filter(mask), list(compress(objects, mask))
    extra_fields = set(_find_undeclared_fields(objects, schema.fields, ""))
    return ConformedRows(documents, ledger, rejects, errors, converter.seen_fields, extra_fields)


def _conform_columns(columns: pa.RecordBatch, line_numbers: Sequence[int]) -> ConformedRows:
    text, fields = columns[0], {name: columns[name] for name in columns.schema.names[1:]}
    texts, extra = text.view(pa.binary()).to_pylist(), pa.nulls(len(text), pa.string())
    tables = _make_tables(text, texts, fields, extra, line_numbers)
    return ConformedRows(*tables, None, {}, set(_list_field_paths(columns.schema, "")), set())


def _list_field_paths(fields: Iterable[pa.Field], prefix: str) -> Iterator[str]:
    for field in fields:
        yield prefix + field.name
        if pa.types.is_struct(field.type):
            yield from _list_field_paths(field.type, f"{prefix}{field.name}.")


def _make_tables(
    text: pa.Array, texts: list[bytes], fields: dict[str, pa.Array], extra: pa.Array, lines: Sequence[int]
) -> tuple[pa.Table, pa.Table]:
    """Return the documents and the ledger. `texts` has the values of `text`."""
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    numbers = np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.fromiter(lines, np.int64)
    lengths = pa.array(np.subtract(offsets[1:], offsets[:-1], dtype=np.int64))
    ledger = {**fields, "text_bytes": lengths, LINE_COLUMN: pa.array(numbers), HASH_COLUMN: hash_texts(texts)}
    return pa.table({"text": text, **fields, "extra": extra}), pa.table(ledger)


def _pop_field(objects: list[dict[str, Any]], name: str) -> list[Any]:
    return list(map(dict.pop, objects, repeat(name), repeat(None)))


def _is_declared(path: str, fields: Any) -> bool:
    for name in path.split("."):
        if not isinstance(fields, dict) or (fields := fields.get(name)) is None:
            break
    return fields is not None


def _find_undeclared_fields(objects: list[dict[str, Any]], declared: dict[str, Any], prefix: str) -> Iterator[str]:
    for name in set().union(*filter(None, objects)):
        if name in declared:
            inner = [record[name] for record in objects if name in record]
            yield from _find_undeclared_fields(inner, declared[name], f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [inner for items in nested for inner in items]
        if not level:
            return False
    return True


class _BlockConverter:
    def __init__(self) -> None:
        self.errors: dict[int, InvalidRecord] = {}
        self.indexes_without_text: set[int] = set()
        self.seen_fields: set[str] = set()

    def _mark_invalid(self, index: int, error: InvalidRecord, field: str | None) -> None:
        """Only a record's first error is kept."""
        error = InvalidRecord(error.reason, f"`{field}` {error.detail}", field) if field else error
        self.errors.setdefault(index, error)

    def convert_to_objects(self, values: list[Any], text_field: str) -> list[dict[str, Any]]:
        if set(map(type, values)) <= {dict}:
            return values
        for index, value in enumerate(values):
            if type(value) not in (dict, str):
                self.errors[index] = value if isinstance(value, InvalidRecord) else _NOT_AN_OBJECT
        return [{text_field: value} if type(value) is str else value if type(value) is dict else {} for value in values]

    def pop_texts(self, objects: list[dict[str, Any]], selector: TextSelector, declared: dict[str, Any]) -> list[Any]:
        """A field of a template remains if it is declared."""
        if selector.is_single_field:
            return _pop_field(objects, selector.key)
        values = [extract_text(record, selector) for record in objects]
        for path in (path for path in selector.paths if "." in path):
            if any(get_value(record, path) is not None for record in objects):
                self.seen_fields.add(path)
        for path in (selector.key, *selector.paths) if selector.literals else selector.paths:
            if not (selector.literals and _is_declared(path, declared)):
                for record in objects:
                    remove_value(record, path, declared)
        return values

    def encode_texts(self, values: list[Any], field: str) -> list[bytes]:
        if set(map(type, values)) - {str}:
            if long_texts := {index: value for index, value in enumerate(values) if is_long_text(value)}:
                others = ["-" if index in long_texts else value for index, value in enumerate(values)]
                return [long_texts.get(index, text) for index, text in enumerate(self.encode_texts(others, field))]
            values = list(values)
            for index, value in enumerate(values):
                if isinstance(value, InvalidRecord):  # Its detail names a field already.
                    self.errors.setdefault(index, value._replace(field=field))
                elif isinstance(text := convert_to_text(value), InvalidRecord):
                    self._mark_invalid(index, text, field)
                else:
                    values[index] = text
                    continue
                self.indexes_without_text.add(index)
                values[index] = ""
        if has_blank_text(values):
            for index, value in enumerate(values):
                if not value or value.isspace():
                    self.errors.setdefault(index, EMPTY_RECORD)
        return list(map(str.encode, values))

    def extract_column(self, objects: list[dict[str, Any]], name: str, field_type: Any, path: str) -> pa.Array:
        if isinstance(field_type, dict):
            return self._extract_struct(objects, name, field_type, path)
        values = _pop_field(objects, name)
        type_name, is_optional = field_type.rstrip("?"), field_type.endswith("?")
        value_types = set(map(type, values))
        if NoneType in value_types and not is_optional:
            for index, value in enumerate(values):
                if value is None:
                    self._mark_invalid(index, InvalidRecord("missing_field", "is absent or null"), path)
        if type_name == "json":
            return self.encode_json_column(values, path)
        if value_types <= {_PYTHON_TYPES[type_name], NoneType}:
            with suppress(OverflowError):
                return pa.array(values, ARROW_TYPES[type_name])
        values = [self._convert_value(index, value, type_name, is_optional, path) for index, value in enumerate(values)]
        return pa.array(values, ARROW_TYPES[type_name])

    def _convert_value(self, index: int, value: Any, type_name: str, is_optional: bool, path: str) -> Any:
        # pandas writes NaN for a missing value of any type.
        if value is None or (is_optional and type_name != "float" and value != value):
            return None
        value = CONVERTERS[type_name](value)
        return self._mark_invalid(index, value, path) if isinstance(value, InvalidRecord) else value

    def _extract_struct(self, objects: list[dict[str, Any]], name: str, fields: dict[str, Any], path: str) -> pa.Array:
        inner = values = _pop_field(objects, name)
        null_mask = None
        if set(map(type, values)) - {dict}:
            for index, value in enumerate(values):
                if type(value) not in (dict, NoneType):
                    self._mark_invalid(index, make_type_error(value, "an object"), path)
            inner = [value if type(value) is dict else {} for value in values]
            null_mask = pa.array([type(value) is not dict for value in values], pa.bool_())
        self.seen_fields.update(f"{path}.{key}" for key in set().union(*inner))
        children = [self.extract_column(inner, key, child, f"{path}.{key}") for key, child in fields.items()]
        for record, extra_values in zip(objects, inner, strict=True) if any(inner) else ():
            if extra_values:
                record[name] = extra_values
        return pa.StructArray.from_arrays(children, list(fields), mask=null_mask)

    def encode_json_column(self, values: list[Any], path: str | None) -> pa.Array:
        encoded: list[bytes | None] = []
        for index, value in enumerate(values):
            try:
                data = None if value is None else encode_json(value)
                if data and len(data) > 2 * MAX_NESTING_DEPTH:
                    bracket_count = data.count(b"[") + data.count(b"{")
                    if bracket_count > MAX_NESTING_DEPTH and _is_too_deep(value):
                        raise RecursionError
            except RecursionError:
                self.errors.setdefault(index, TOO_DEEP._replace(field=path))
                data = None
            encoded.append(data)
        return pa.array(encoded, pa.binary()).view(pa.string())
