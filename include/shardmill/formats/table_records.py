"""Converts the rows of a Parquet or Arrow file to records."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from shardmill.common.pandas_import import enable_pandas_values
from shardmill.formats import long_texts
from shardmill.formats.arrow import ArrowReader
from shardmill.formats.parquet_batches import BatchReader, measure_decoded_bytes
from shardmill.formats.records import (
    MAX_RECORD_BYTES,
    OVERSIZED_PREFIX_BYTES,
    TOO_LARGE,
    Block,
    InvalidRecord,
    LazyRaw,
    Records,
)
from shardmill.formats.values import encode_json


def read_table_blocks(
    reader: BatchReader | ArrowReader, size: int, start_row: int, bytes_key: str | None = None
) -> Iterator[Block]:
    """A long text in the column `bytes_key` stays UTF-8 bytes."""
    if any("[ns" in str(column.type) for column in reader.schema):
        enable_pandas_values()
    for row_offset, batch in reader.read_batches(size, start_row):
        yield Block(row_offset + len(batch), partial(_parse_batch, batch, row_offset + 1, bytes_key))


def _encode_row(batch: pa.Table, row: int) -> bytes:
    """A row has no raw bytes, so it is encoded as JSON for quarantine."""
    fields, record = [], batch.slice(row, 1)
    for index, (name, column) in enumerate(zip(record.column_names, record.columns, strict=True)):
        if measure_decoded_bytes(record.select([index])) > MAX_RECORD_BYTES + column.nbytes:
            continue  # Expanding its dictionary values could exhaust the memory.
        try:
            value = encode_json(_convert_scalar(column[0]))
        except UnicodeDecodeError as error:
            value = b'"' + error.object + b'"'
        fields.append(encode_json(name) + b":" + value)
    raw = b"{" + b",".join(fields) + b"}"
    return raw if len(raw) <= MAX_RECORD_BYTES else raw[:OVERSIZED_PREFIX_BYTES]


def _convert_scalar(scalar: pa.Scalar) -> Any:
    """A date after the year 9999 stays a number, and a map with a duplicate key becomes a list of pairs."""
    try:
        return scalar.as_py(maps_as_pydicts="strict")
    except OverflowError, KeyError:
        if isinstance(scalar, pa.StructScalar):
            return {name: _convert_scalar(item) for name, item in scalar.items()}
        return list(map(_convert_scalar, scalar.values)) if pa.types.is_nested(scalar.type) else scalar.value


def _convert_column(column: pa.ChunkedArray) -> list[Any]:
    try:
        return column.to_pylist(maps_as_pydicts="strict")
    except OverflowError, KeyError:
        return list(map(_convert_scalar, column))


def _convert_rows(batch: pa.Table) -> list[Any]:
    try:
        if measure_decoded_bytes(batch) <= MAX_RECORD_BYTES:
            names, columns = batch.column_names, map(_convert_column, batch.columns)
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    except UnicodeDecodeError as error:
        if len(batch) == 1:
            return [InvalidRecord.from_decode_error(error)]
    middle = len(batch) // 2
    return _convert_rows(batch.slice(0, middle)) + _convert_rows(batch.slice(middle)) if middle else [TOO_LARGE]


def _cast_long_texts(batch: pa.Table, name: str | None) -> pa.Table:
    if name in batch.column_names and batch[name].type in (pa.string(), pa.large_string()):
        with suppress(pa.ArrowInvalid):
            if batch[name].nbytes >= long_texts.MIN_LONG_TEXT_BYTES:
                batch[name].validate(full=True)
                binary_type = pa.binary() if batch[name].type == pa.string() else pa.large_binary()
                return batch.set_column(batch.column_names.index(name), name, batch[name].cast(binary_type))
    return batch


def _parse_batch(batch: pa.Table, first_row: int, bytes_key: str | None) -> Records:
    raw = LazyRaw(range(len(batch)), partial(_encode_row, batch))
    return Records(_convert_rows(_cast_long_texts(batch, bytes_key)), range(first_row, first_row + len(batch)), raw)
