"""Finds the header and the dialect of a CSV or TSV file from its first bytes."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from shardmill.common.errors import DataError, format_names
from shardmill.formats.detection import ENCODING_HINT

#: A header with several of them has the first as its delimiter.
DELIMITERS = "\t;,|"
#: The header must be among this many lines.
MAX_TITLE_LINES = 20
MAX_SAMPLED_ROWS = 100
#: The sniffer's time is quadratic in its input.
MAX_SNIFFED_CHARACTERS = 500
_QUOTED_CELL = re.compile('"[^"]*"')


class CsvLayout(NamedTuple):
    delimiter: str
    #: The fields. A column without a name has an empty one.
    names: list[str]
    #: The lines up to and including the header.
    line_count: int
    #: False for tab-separated text in which a quote is an ordinary character.
    has_quoting: bool
    #: Whether spaces after a delimiter are padding, as in `id, text`.
    has_padding: bool


class _Row(NamedTuple):
    """A candidate for the header."""

    line_index: int
    delimiter: str
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


def _parse_rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    with suppress(csv.Error):
        yield from islice(filter(any, csv.reader(lines, delimiter=delimiter)), MAX_SAMPLED_ROWS)


def _parse_candidate(lines: list[str], index: int) -> _Row:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        delimiter = sniffer.sniff(_QUOTED_CELL.sub("a", lines[index])[:MAX_SNIFFED_CHARACTERS], DELIMITERS).delimiter
    except csv.Error:  # One column. A spreadsheet quotes only the delimiter that it would have used.
        unused = (item for item in ",;\t" if all(len(row) == 1 for row in _parse_rows(lines[index:], item)))
        delimiter = next(unused, ",")
    reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        return _Row(index, delimiter, [cell.strip() for cell in next(reader)])
    return _Row(index, delimiter, [])


def _find_header(lines: list[str], text_names: Collection[str]) -> _Row | None:
    """Rows above the header are a title only if they are narrower, except for one if an empty row follows."""
    rows: list[_Row] = []
    expected_names = {name.casefold() for name in text_names}
    for index in range(min(len(lines), MAX_TITLE_LINES)):
        row = _parse_candidate(lines, index)
        titles = [
            other for other in rows if other.filled_count and not lines[other.line_index].startswith(("#", "sep="))
        ]
        wide_count = sum(other.filled_count >= row.filled_count for other in titles)
        is_first = not wide_count or (
            wide_count == 1 and not rows[-1].filled_count and not any(map(str.isdigit, row.cells))
        )
        if is_first and expected_names.intersection(map(str.casefold, row.cells)):
            return row
        rows.append(row)
    rows = [row for row in rows if row.filled_count and not lines[row.line_index].startswith("sep=")]
    for row in rows:
        if row.filled_count > 1 or (len(row.cells) == 2 and row.cells[1]):  # pandas leaves its index unnamed.
            widths = list(map(len, _parse_rows(lines[row.line_index + 1 :], row.delimiter)))
            if 2 * widths.count(len(row.cells)) > len(widths):
                return row
    return rows[0] if rows else None


def _has_quoting(lines: list[str], column_count: int) -> bool:
    """Many TSV files have none, and their text may start with a quote."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    cells = [cell for row in rows if len(row) == column_count for cell in row if re.match('"(?!"[^"])', cell)]
    cells = [cell for cell in cells if '\\"' not in cell]  # A writer that escapes quotes also quotes cells.
    matches = [(cell, re.match(r'"[^"]*+(?:""[^"]*+)*+"', cell)) for cell in cells]
    # Without a row of another width, no quoted cell spans lines, so an unclosed quote is misplaced too.
    has_equal_rows = all(len(row) == column_count for row in rows)
    misplaced_count = sum(match[0] != cell if match else has_equal_rows for cell, match in matches)
    return misplaced_count <= sum('""' in cell[1:] for cell, match in matches if match and match[0] == cell)


def detect_layout(
    uri: str, head: bytes, text_names: Collection[str], field_names: Collection[str], is_complete: bool
) -> CsvLayout:
    """A column takes the letter case of a name that differs only in that.

    `is_complete` is whether `head` is all of the file.
    """
    lines = re.findall(r".*\n|.+", head.decode("utf-8-sig", "surrogateescape"))
    if not (header := _find_header(lines, text_names)):
        raise DataError(f"{uri}: has no header within its first {MAX_TITLE_LINES} lines.")
    if not is_complete and header.line_index + "".join(header.cells).count("\n") >= head.count(b"\n"):
        raise DataError(f"{uri}: its header does not end within its first {len(head):,} bytes.")
    if re.search("[\ud800-\udfff]", "".join(header.cells)):
        raise DataError(f"{uri}: its header is not UTF-8. {ENCODING_HINT}")
    if repeated := [name for name, count in Counter(filter(None, header.cells)).items() if count > 1]:
        raise DataError(f"{uri}: has several columns named {format_names(repeated)}. Give each a unique name.")
    names = list(header.cells)
    for name in {*text_names, *field_names} - set(names):
        indexes = [index for index, cell in enumerate(header.cells) if cell.casefold() == name.casefold()]
        if len(indexes) == 1:
            names[indexes[0]] = name
    delimiter, line = header.delimiter, lines[header.line_index]
    line_count = header.line_index + 1 + "".join(header.cells).count("\n")
    complete_lines = [line for line in lines[line_count:] if line.endswith("\n")]
    has_quoting = (
        delimiter != "\t" or len(names) == 1 or line.startswith('"') or _has_quoting(complete_lines, len(names))
    )
    has_padding = len(names) > 1 and _QUOTED_CELL.sub("a", line).count(f"{delimiter} ") >= len(names) - 1
    return CsvLayout(delimiter, names, line_count, has_quoting, has_padding)
