"""Parses a block of JSON lines directly into Arrow columns, without the GIL and with no Python object per record.

It gives no verdicts: for a block in which any record needs a conversion or may be invalid, it returns None, and the
general parser reads that block.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from shardmill.formats.records import ColumnarValues, Records

ARROW_TYPES = {"string": pa.string(), "int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
#: With fewer lines, the parser's fixed cost exceeds its gain.
MIN_BLOCK_LINES = 64
#: Arrow's parser allocates several times the size of its input.
MAX_BLOCK_BYTES = 4 << 20
#: A shard is left to the general parser once this many more of its blocks were declined than parsed.
MAX_EXCESS_DECLINES = 2


class ColumnParser:
    """Parses the blocks of one shard, whose records should have a text at `text_key`, and only `fields` besides."""

    def __init__(self, text_key: str, fields: Mapping[str, Any]) -> None:
        self._text_key, self._fields = text_key, {text_key: "string", **fields}
        self._excess_declines = MAX_EXCESS_DECLINES if text_key in fields or _has_json_field(fields) else 0

    def parse_lines(
        self, lines: list[bytes], first_line: int, parse_general: Callable[[list[bytes], int], Records]
    ) -> Records:
        if len(lines) >= MIN_BLOCK_LINES and self._excess_declines < MAX_EXCESS_DECLINES:
            table = self._read_table(lines)
            self._excess_declines += 1 if table is None else -1
            if table is not None:
                values = ColumnarValues(table, partial(_parse_values, parse_general, lines, first_line))
                return Records(values, range(first_line, first_line + len(lines)), lines)  # type: ignore[arg-type]
        return parse_general(lines, first_line)

    def _read_table(self, lines: list[bytes]) -> pa.RecordBatch | None:
        ends = np.fromiter(map(len, lines), np.int64, len(lines)).cumsum()
        if ends[-1] > MAX_BLOCK_BYTES or not _has_braced_lines(data := b"".join(lines), ends):
            return None
        schema = pa.schema(_make_arrow_type(self._fields))
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
        except pa.ArrowException:
            return None
        if len(table) != len(lines):
            return None
        (batch,) = table.combine_chunks().to_batches()
        if not all(map(_is_exact, batch.columns, self._fields.values(), strict=True)):
            return None
        texts = batch[self._text_key]
        has_blank_text = pc.min(pc.binary_length(texts)).as_py() == 0 or pc.any(pc.utf8_is_space(texts)).as_py()
        return None if has_blank_text else batch


def _parse_values(parse_general: Callable[[list[bytes], int], Records], lines: list[bytes], first_line: int) -> list:
    return parse_general(lines, first_line).values


def _has_json_field(fields: Mapping[str, Any]) -> bool:
    return any(_has_json_field(item) if isinstance(item, dict) else item.startswith("json") for item in fields.values())


def _make_arrow_type(field_type: Any) -> pa.DataType:
    if isinstance(field_type, dict):
        return pa.struct({name: _make_arrow_type(item) for name, item in field_type.items()})
    return ARROW_TYPES[field_type.rstrip("?")]


def _has_braced_lines(data: bytes, ends: NDArray[np.int64]) -> bool:
    """Arrow ignores line boundaries. But no JSON value contains `}`, a line end and `{`, so if every line has these
    braces, each has at least one record, and an equal count of rows and lines proves that it has exactly one.
    """
    if not (data.startswith(b"{") and data.endswith((b"}", b"}\n", b"}\r\n"))):
        return False
    characters, line_feeds = np.frombuffer(data, np.uint8), ends[:-1] - 1
    line_ends = line_feeds - 1 - (characters[line_feeds - 1] == ord("\r"))
    return bool((characters[line_feeds + 1] == ord("{")).all() and (characters[line_ends] == ord("}")).all())


def _is_exact(column: pa.Array, field_type: Any) -> bool:
    """Return whether every value is certainly valid, and equal to the general parser's."""
    if isinstance(field_type, dict):
        return not column.null_count and all(map(_is_exact, column.flatten(), field_type.values(), strict=True))
    # If all values are null, the column does not tell whether any record has the field.
    if column.null_count and (not field_type.endswith("?") or column.null_count == len(column)):
        return False
    if not pa.types.is_floating(column.type):
        return True
    # Arrow rounds a large integer, and reads the integer -0 as -0.0.
    numbers = column.drop_null().to_numpy()
    return bool((np.abs(numbers) < 2**53).all() and not np.signbit(numbers[numbers == 0]).any())
