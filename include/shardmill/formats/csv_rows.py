"""Divides the bytes of a CSV or TSV file into rows, and finds the malformed ones.

Arrow, which parses the cells, accepts any misplaced quote and reports no line numbers.
"""

import re
from collections import deque
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from shardmill.formats.csv_layout import CsvLayout
from shardmill.formats.lines import BOM
from shardmill.formats.records import InvalidRecord

#: Bounds the search for the end of a row with too many cells, which keeps the time linear.
MAX_SURPLUS_CELLS = 100
#: Each step costs as much as a forward search through kilobytes.
MAX_BACKWARD_STEPS = 1000
_OPEN_QUOTE = rb'"[^"]*+(?:""[^"]*+)*+'
#: A quoted cell as Spark and R write it by default.
_ESCAPED_CELL = rb'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"'
_QUOTE_ERROR = InvalidRecord("broken_csv", 'has a misplaced quote or CR. Inside quotes, a quote is written ""')
#: Writers differ in whether they also escape a backslash, so such a cell has no certain value.
_ESCAPE_ERROR = InvalidRecord(
    "broken_csv",
    """has \\" for a quote, not "". Export it again: in Spark with escape='"', in R with qmethod='double'""",
)
_AMBIGUITY_ERROR = InvalidRecord("broken_csv", "is either a row between stray quotes, or part of a quoted cell")


class Rows(NamedTuple):
    raw: list[bytes]
    line_numbers: list[int]
    errors: list[InvalidRecord | None]


class RowSplitter:
    """Each method's `data` starts at a row, and ends with a line feed."""

    def __init__(self, layout: CsvLayout, header: bytes) -> None:
        self._layout, self._delimiter, count = layout, layout.delimiter.encode(), len(layout.names)
        self._header = header.removeprefix(BOM)
        delimiter, padding = re.escape(self._delimiter), b" *+" * layout.has_padding
        cell = rb"[^%b\r\n]*+" % delimiter
        cell = rb'(?:%b"|(?!")%b)' % (_OPEN_QUOTE, cell) if layout.has_quoting else cell
        self._cell_pattern = re.compile(rb"(%b(?:%b|\r?\n))%b" % (cell, delimiter, padding))
        leading_cell = rb"(?:%b%b%b)" % (cell, delimiter, padding)
        leading_cells = rb"%b{0,%d}+" % (leading_cell, count + MAX_SURPLUS_CELLS)
        escaped_cell = rb'(?:%b|(?!")[^%b\r\n]*+)' % (_ESCAPED_CELL, delimiter)
        alternatives = [
            rb'(?P<empty>(?:(?:"")? *+(?:%b(?:"")? *+)*+\r?\n)++)' % delimiter,
            rb"(?P<valid>%b{%d}%b\r?\n)" % (leading_cell, count - 1, cell),
            rb"(?P<miscounted>%b%b\r?\n)" % (leading_cells, cell),
            rb"(?P<incomplete>%b%b\Z)" % (leading_cells, _OPEN_QUOTE),
            rb"(?P<escaped>(?:%b%b%b){%d}%b\r?\n)" % (escaped_cell, delimiter, padding, count - 1, escaped_cell),
            rb"(?P<malformed>.*\n)",
        ]
        self._row_pattern = re.compile(b"|".join(alternatives))

    def find_end(self, data: bytes) -> tuple[int, bool]:
        """Return the end of the last complete row, and whether all quotes and CRs are where they belong."""
        array = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(array == ord('"')) if self._layout.has_quoting else np.empty(0, int)
        neighbours = np.concatenate([array[quotes[::2] - 1], array[quotes[1::2] + 1]])
        has_stray_cr = b"\r" in data and (array[np.flatnonzero(array == ord("\r")) + 1] != ord("\n")).any()
        if not (has_stray_cr or neighbours.tobytes().translate(None, b'"\r\n' + self._delimiter)):
            end = len(data)
            for _ in range(MAX_BACKWARD_STEPS):
                if not (quote_count := int(np.searchsorted(quotes, end))) % 2:
                    return end, True
                end = data.rfind(b"\n", 0, quotes[quote_count - 1]) + 1
        (last,) = deque(self._row_pattern.finditer(data), 1)
        return last.start() if last.lastgroup == "incomplete" else len(data), False

    def split_rows(self, data: bytes, first_line: int) -> Rows:
        """Omit empty rows and repeated headers."""
        rows, matches = Rows([], [], []), list(self._row_pattern.finditer(data))
        line_numbers = accumulate([match[0].count(b"\n") for match in matches], initial=first_line)
        for match, line in zip(matches, line_numbers, strict=False):
            if match.lastgroup != "empty" and not self._is_header(row := match[0]):
                error = self._find_error(match.lastgroup, row)
                for offset, raw in enumerate(row.splitlines(keepends=True) if error is _AMBIGUITY_ERROR else [row]):
                    rows.raw.append(raw)
                    rows.line_numbers.append(line + offset)
                    rows.errors.append(error)
        return rows

    def remove_padding(self, data: bytes) -> bytes:
        return b"".join(self._cell_pattern.findall(data)) if self._layout.has_padding else data

    def _is_header(self, row: bytes) -> bool:
        """Concatenated files repeat their header. With one column, only a byte-order mark tells it from a text."""
        if len(row) > 3 * len(self._header) + 8 or (len(self._layout.names) == 1 and not row.startswith(BOM)):
            return False
        return len({line.removeprefix(BOM).translate(None, b'" \r\n').lower() for line in (row, self._header)}) == 1

    def _find_error(self, kind: str | None, row: bytes) -> InvalidRecord | None:
        count = len(self._layout.names)
        if kind == "miscounted":
            cell_count = len(self._cell_pattern.findall(row))
            return InvalidRecord("broken_csv", f"has {cell_count:,} cells, and the header has {count:,}")
        if kind != "valid":
            return _ESCAPE_ERROR if kind == "escaped" else _QUOTE_ERROR
        if self._delimiter == b"\t" and count > 1 and b'""' not in row and len(lines := row.splitlines()) > 1:
            row_count = sum(line.count(b"\t") == count - 1 and line[:1] not in b'\t"' for line in lines)
            return _AMBIGUITY_ERROR if row_count > 1 and 2 * row_count > len(lines) else None
        return None
