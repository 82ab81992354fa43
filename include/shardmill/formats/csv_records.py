"""Reads a CSV or TSV file as records."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import repeat
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import csv

from shardmill.formats.cells import convert_cells
from shardmill.formats.csv_layout import CsvLayout
from shardmill.formats.csv_rows import RowSplitter
from shardmill.formats.lines import BOM, count_line_feeds
from shardmill.formats.records import (
    MAX_RECORD_BYTES,
    Block,
    BrokenStreamError,
    InvalidRecord,
    LazyList,
    OversizedValueError,
    Records,
)


class CsvReader:
    def __init__(self, stream: BinaryIO, layout: CsvLayout, fields: Mapping[str, Any]) -> None:
        self._stream, self._layout, self._fields = stream, layout, fields
        lines = [stream.readline() for _ in range(layout.line_count)]
        #: The header, and any title above it.
        self.preamble = b"".join(lines)
        self._splitter = RowSplitter(layout, lines[-1])
        prefix = "column_"
        while any(name.startswith(prefix) for name in layout.names):
            prefix += "_"
        self._names = [name or f"{prefix}{index}" for index, name in enumerate(layout.names, 1)]

    def read_blocks(self, size: int) -> Iterator[Block]:
        pending, line = b"", self._layout.line_count + 1
        while chunk := self._stream.read(max(min(max(size, len(pending)), MAX_RECORD_BYTES - len(pending)), 1)):
            rest = self._stream.readline(MAX_RECORD_BYTES + 1) if chunk[-1:] != b"\n" else b""
            data = b"".join([pending, chunk, rest, b"\n" * ((rest or chunk)[-1:] != b"\n")])
            end, is_well_quoted = self._splitter.find_end(data)
            data, pending = data[:end], data[end:]
            next_line = line + count_line_feeds(data)
            if max(len(pending), len(rest)) > MAX_RECORD_BYTES:
                row, limit = f"the row on line {next_line - (not pending):,}", f"{MAX_RECORD_BYTES // 10**6} MB"
                raise OversizedValueError(f"{row} does not end within {limit}")
            if data:
                yield Block(next_line - 1, partial(self._parse_block, data, range(line, next_line), is_well_quoted))
            line = next_line
        if pending:
            raise BrokenStreamError(f"it ends inside a quoted cell of the row on line {line:,}")

    def _parse_block(self, data: bytes, lines: range, is_well_quoted: bool) -> Records:
        """Rows are examined one by one only if the block has an unusual one."""
        split_rows = cache(partial(self._splitter.split_rows, data, lines.start))
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if is_well_quoted and not self._layout.has_padding:
                columns = self._parse_cells(data)
                has_one_line_each = len(columns[0]) == len(lines)
                if (has_one_line_each or self._layout.delimiter != "\t") and not self._may_have_non_record(columns):
                    line_numbers = lines if has_one_line_each else LazyList(lambda: split_rows().line_numbers)
                    return Records(self._create_records(columns), line_numbers, LazyList(lambda: split_rows().raw))
        rows = split_rows()
        errors = [error or _find_decode_error(row) for row, error in zip(rows.raw, rows.errors, strict=True)]
        data = b"".join(row for row, error in zip(rows.raw, errors, strict=True) if not error)
        records = iter(self._create_records(self._parse_cells(self._splitter.remove_padding(data))) if data else ())
        return Records([error or next(records) for error in errors], rows.line_numbers, rows.raw)

    def _may_have_non_record(self, columns: list[list[str]]) -> bool:
        """Return whether a row may be empty or a repeated header."""
        for name, cells in zip(self._layout.names, columns, strict=True):
            short_cells = (cell for cell in cells if len(cell) < len(name) + 8 or cell[0] == " ")
            if {"", name.casefold()}.isdisjoint(cell.strip(' "\ufeff').casefold() for cell in set(short_cells)):
                return False
        return True

    def _parse_cells(self, data: bytes) -> list[list[str]]:
        """Return the columns. As one block, `data` may have line feeds in its cells."""
        data = b"\n" + data if data.startswith(BOM) else data  # Arrow would remove it from this one cell.
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._names),
            csv.ParseOptions(delimiter=self._layout.delimiter, quote_char=self._layout.has_quoting and '"'),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(self._names, pa.string())),
        )
        columns = [column.to_pylist() for column in table.columns]
        if b"\r" in data:  # Spreadsheets may write CRLF inside cells too.
            return [[cell.replace("\r\n", "\n") if "\r" in cell else cell for cell in cells] for cells in columns]
        return columns

    def _create_records(self, columns: list[list[str]]) -> list[dict[str, Any]]:
        typed_columns = map(convert_cells, columns, map(self._fields.get, self._names), strict=True)
        records: list[dict[str, Any]] = list(map(dict, map(zip, repeat(self._names), zip(*typed_columns, strict=True))))
        for name in set(self._names) - set(self._layout.names):  # Spreadsheets save the empty columns beside a table.
            for record in records:
                if record[name] in ("", None):
                    del record[name]
        return records


def _find_decode_error(row: bytes) -> InvalidRecord | None:
    try:
        row.decode()
    except UnicodeDecodeError as error:
        return InvalidRecord.from_decode_error(error)
    return None
