"""Passes a long text from its parser to Arrow as UTF-8 bytes.

With one emoji, a `str` takes four bytes for every character, and decoding it takes six.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jiter
import msgspec

from shardmill.formats.records import Records

MIN_LONG_TEXT_BYTES = 2 << 20
CHUNK_BYTES = 64 << 10
#: The length of an escaped surrogate pair, which is the longest sequence that a chunk must not divide.
_MAX_ESCAPE_BYTES = 12
_decode_raw_value = msgspec.json.Decoder(msgspec.Raw).decode
_decode_raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

type LineParser = Callable[[list[bytes], int], Records]


def is_long_text(value: Any) -> bool:
    """Return whether `value` is long, valid UTF-8, and certainly not blank."""
    if type(value) is not bytes or len(value) < MIN_LONG_TEXT_BYTES:
        return False
    import pyarrow as pa

    offsets = pa.array([0, len(value)], pa.int64()).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(value)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return bool(value[:CHUNK_BYTES].decode(errors="ignore").strip())


def _decode_chunk(content: memoryview) -> tuple[str, int]:
    """Return the text and length of a prefix of `content`. The parser rejects one that ends inside a character."""
    for stop in range(CHUNK_BYTES, CHUNK_BYTES - _MAX_ESCAPE_BYTES, -1):
        with suppress(ValueError):
            return jiter.from_json(b'"%b"' % content[:stop].tobytes(), cache_mode=False), stop
    raise ValueError("the JSON string is invalid")


def _extract_text(line: bytes, text_key: str) -> tuple[bytes, bytes]:
    """Return the string at `text_key` as UTF-8, and `line` with an empty string in its place. Or raise ValueError."""
    import numpy as np

    is_bare_string = line.startswith(b'"')
    literal = memoryview(_decode_raw_value(line) if is_bare_string else _decode_raw_fields(line).get(text_key, b""))
    if len(literal) < MIN_LONG_TEXT_BYTES or literal[:1] != b'"':
        raise ValueError("the text is not a long string")
    # A Raw is a view of `line`.
    start = np.frombuffer(literal, np.uint8).ctypes.data - np.frombuffer(line, np.uint8).ctypes.data
    assert 0 <= start <= len(line) - len(literal)
    content, output = literal[1:-1], io.BytesIO()
    while content:
        text, length = _decode_chunk(content)
        output.write(text.encode())
        content = content[length:]
    return output.getvalue(), line[:start] + b'""' + line[start + len(literal) :]


def keep_long_json_text(parse: LineParser, text_key: str | None) -> LineParser:
    """Return a parser like `parse`, whose value at `text_key` may be bytes. Only a block's last line can be long."""

    def parse_lines(lines: list[bytes], first_line: int) -> Records:
        if text_key and lines and len(lines[-1]) >= MIN_LONG_TEXT_BYTES:
            with suppress(ValueError, RecursionError):  # `parse` repairs the line, or reports its error.
                text, remainder = _extract_text(lines[-1], text_key)
                records = parse([*lines[:-1], remainder], first_line)
                *values, record = records.values
                if type(record := {} if record == "" else record) is dict:
                    raw = [*list(records.raw)[:-1], lines[-1]]
                    return records._replace(values=[*values, record | {text_key: text}], raw=raw)
        return parse(lines, first_line)

    return parse_lines
