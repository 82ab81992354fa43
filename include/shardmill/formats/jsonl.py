"""JSON records: one per line, or the elements of an array, or multi-line objects."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import jiter

from shardmill.formats.lines import BOM, read_line_blocks
from shardmill.formats.long_texts import keep_long_json_text
from shardmill.formats.records import (
    MAX_RECORD_BYTES,
    TOO_DEEP,
    Block,
    BrokenStreamError,
    InvalidRecord,
    OversizedValueError,
    Records,
    batch_records,
)

if TYPE_CHECKING:
    from shardmill.formats.json_columns import ColumnParser

# Faster than msgspec on text with many escapes, and unlike orjson it keeps integers of more than 64 bits.
_decode_strict = jiter.from_json
# Also accepts lone surrogates, which Python's own json.dumps writes, and control characters in strings.
_decode_lenient = json.JSONDecoder(strict=False).raw_decode
_SURROGATE = re.compile("[\ud800-\udfff]")
_WHITESPACE = re.compile(r"[\s\ufeff]*")
# A string, a bracket, or the opening quote of a string that ends beyond the buffer.
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}"]', re.S)
_SCALAR = re.compile(r'[^\s,\[\]{}"]+')


def _replace_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_replace_surrogates(key): _replace_surrogates(item) for key, item in value.items()}
    return [_replace_surrogates(item) for item in value] if isinstance(value, list) else value


def _skip_whitespace(text: str, offset: int) -> int:
    return _WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]


def _parse_lenient(line: bytes) -> list[tuple[Any, bytes, bool]]:
    """Return (value, raw bytes, is_repaired) for each record in a line that the strict parser rejected.

    A blank line has none. Concatenated files without a final newline leave several in one line.
    """
    parsed: list[tuple[Any, bytes, bool]] = []
    try:
        text = line.decode()
        offset = _skip_whitespace(text, 0)
        while offset < len(text):
            value, end = _decode_lenient(text, offset)
            repaired_value = _replace_surrogates(value)
            parsed.append((repaired_value, text[offset:end].encode() + b"\n", repaired_value != value))
            offset = _skip_whitespace(text, end)
            if offset < len(text) and not (isinstance(value, dict) and text[offset] == "{"):
                raise json.JSONDecodeError("Extra data", text, offset)
    except UnicodeDecodeError as error:
        return [(InvalidRecord.from_decode_error(error), line, False)]
    except ValueError as error:
        detail = f"{error.msg}: column {error.pos + 1:,}" if isinstance(error, json.JSONDecodeError) else str(error)
        return [(InvalidRecord("broken_json", f"broken JSON ({detail})"), line, False)]
    except RecursionError:
        return [(TOO_DEEP, line, False)]
    return [(parsed[0][0], line.removeprefix(BOM), parsed[0][2])] if len(parsed) == 1 else parsed


def _parse_lines(lines: list[bytes], first_line: int) -> Records:
    try:
        return Records(list(map(_decode_strict, lines)), range(first_line, first_line + len(lines)), lines)
    except ValueError, RecursionError:
        pass
    values, line_numbers, raw_records, repaired_count = [], [], [], 0
    for number, line in enumerate(lines, first_line):
        try:
            parsed = [(_decode_strict(line), line, False)]
        except ValueError, RecursionError:
            parsed = _parse_lenient(line)
        for value, raw, is_repaired in parsed:
            values.append(value)
            line_numbers.append(number)
            raw_records.append(raw)
            repaired_count += is_repaired
    return Records(values, line_numbers, raw_records, repaired_count)


def _parse_uncompressed(lines: list[bytes], first_line: int) -> Records:
    """Without a compressor's end-of-stream marker, an incomplete last record is the only sign of truncation."""
    records = _parse_lines(lines, first_line)
    if records.values and not lines[-1].endswith(b"\n") and records.raw[-1] is lines[-1]:
        text = lines[-1].decode(errors="replace") + " "
        if isinstance(records.values[-1], InvalidRecord) and _is_truncated(text):
            raise BrokenStreamError(f"it ends inside the record on line {records.line_numbers[-1]:,}")
    return records


def _is_truncated(text: str) -> bool:
    offset: int | None = 0
    while offset is not None and text.startswith(("{", "[", '"'), offset := _skip_whitespace(text, offset)):
        offset = _find_value_end(text, offset)
    return offset is None


def read_json_lines(
    stream: BinaryIO, size: int, is_compressed: bool, columns: ColumnParser | None, bytes_key: str | None
) -> Iterator[Block]:
    parse = keep_long_json_text(_parse_lines if is_compressed else _parse_uncompressed, bytes_key)
    return read_line_blocks(stream, size, partial(columns.parse_lines, parse_general=parse) if columns else parse)


def read_json_values(stream: BinaryIO, size: int) -> Iterator[Block]:
    """Read the elements of one or more arrays, or consecutive objects on any number of lines."""
    values = _split_values(io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline=""), size)
    return batch_records(values, size, len, _parse_lines)


def _find_value_end(text: str, offset: int) -> int | None:
    """Return the end of the value at `offset`, which may be invalid JSON, or None if it ends beyond `text`."""
    if scalar := _SCALAR.match(text, offset):
        return scalar.end() if scalar.end() < len(text) else None
    try:
        return _decode_lenient(text, offset)[1]
    except ValueError, RecursionError:
        depth = 0
    for token in _TOKEN.finditer(text, offset):
        char = text[token.start()]
        if char == '"' and token.end() - token.start() == 1:
            break
        depth += (char in "[{") - (char in "]}")
        if depth <= 0:
            return token.end()
    return None


def _split_values(stream: io.TextIOWrapper, size: int) -> Iterator[bytes]:
    text, offset, record_count = "", 0, 0
    in_array = after_element = False
    while True:
        offset = _skip_whitespace(text, offset)
        char = text[offset : offset + 1]
        if char == ("]" if in_array else "["):
            in_array, after_element, offset = not in_array, False, offset + 1
        elif char == "," and after_element:
            after_element, offset = False, offset + 1
        elif char and (after_element or char in ",]}" or not (in_array or char == "{")):
            raise BrokenStreamError(f"invalid JSON after record {record_count:,}, at {text[offset : offset + 20]!r}")
        elif char and (end := _find_value_end(text, offset)):
            yield text[offset:end].encode(errors="surrogateescape")
            after_element, offset, record_count = in_array, end, record_count + 1
        elif (pending_size := len(text) - offset) > MAX_RECORD_BYTES:
            raise OversizedValueError(f"record {record_count + 1:,} does not end within {MAX_RECORD_BYTES // 10**6} MB")
        elif chunk := stream.read(min(max(size, pending_size), MAX_RECORD_BYTES + 1 - pending_size)):
            text, offset = text[offset:] + chunk, 0
        elif char or in_array:
            raise BrokenStreamError(f"it ends inside its JSON after record {record_count:,}")
        else:
            return
