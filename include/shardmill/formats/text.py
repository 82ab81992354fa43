"""Plain text: a document per line, per paragraph or per file."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, compress, repeat
from typing import Any, BinaryIO

from shardmill.formats.lines import BOM, count_line_feeds
from shardmill.formats.long_texts import is_long_text
from shardmill.formats.records import (
    MAX_RECORD_BYTES,
    OVERSIZED_PREFIX_BYTES,
    TOO_LARGE,
    Block,
    InvalidRecord,
    LazyList,
    LazyRaw,
    Records,
)
from shardmill.formats.values import has_blank_text

#: Lines of white space, which includes no-break and ideographic spaces and byte-order marks.
_BLANK_LINE = rb"(?:[ \t\r\f\v]|\xc2\xa0|\xe3\x80\x80|\xe2\x80[\x80-\x8a]|\xef\xbb\xbf)*+"
_PARAGRAPH_BREAK = re.compile(rb"(\n(?:%b(?:\n|\Z))++)" % _BLANK_LINE)
_TEXT_PARAGRAPH_BREAK = re.compile("(\n(?:[ \t\r\f\v\xa0\u3000\u2000-\u200a\ufeff]*+\n)++)")
_LAST_PARAGRAPH_BREAK = re.compile(rb".*\n%b(?=\n)" % _BLANK_LINE, re.S)
#: A paragraph break that begins this far before a block is still found.
_OVERLAP_BYTES = 4096


def _decode_text(raw: bytes) -> str | InvalidRecord:
    try:
        text = raw.decode().removeprefix("\ufeff")
        return text.replace("\r\n", "\n") if "\r" in text else text
    except UnicodeDecodeError as error:
        return InvalidRecord.from_decode_error(error)


def parse_text_lines(lines: list[bytes], first_line: int) -> Records:
    block_text, line_numbers = _decode_text(b"".join(lines)), range(first_line, first_line + len(lines))
    values: list[Any] = []
    for text in [block_text] if isinstance(block_text, str) else map(_decode_text, lines):
        # Concatenated files keep their byte-order marks.
        values += text.replace("\n\ufeff", "\n").removesuffix("\n").split("\n") if isinstance(text, str) else [text]
    if isinstance(block_text, str) and not has_blank_text(values):
        return Records(values, line_numbers, lines)
    mask = [isinstance(value, InvalidRecord) or bool(value.strip()) for value in values]
    return Records(list(compress(values, mask)), list(compress(line_numbers, mask)), list(compress(lines, mask)))


def _check_paragraph(text: str) -> str | InvalidRecord:
    raw = text.encode(errors="surrogateescape")
    return TOO_LARGE if len(raw) > MAX_RECORD_BYTES else _decode_text(raw)


def _encode_paragraph(text: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    return raw + b"\n\n" if len(raw) <= MAX_RECORD_BYTES else raw[:OVERSIZED_PREFIX_BYTES]


def _parse_paragraphs(data: bytes, line: int) -> Records:
    """`data` starts with the line feed that ends `line`."""
    try:
        text, is_valid = data.decode(), len(data) <= MAX_RECORD_BYTES
    except UnicodeDecodeError:
        text, is_valid = data.decode(errors="surrogateescape"), False
    text = f"\n{text}\n\n"
    text = text.replace("\r\n", "\n") if "\r" in text else text
    pieces = _TEXT_PARAGRAPH_BREAK.split(text.replace("\n\ufeff", "\n") if "\ufeff" in text else text)
    texts, mask = pieces[2:-1:2], None
    if has_blank_text(texts):
        texts = list(compress(texts, mask := list(map(str.strip, texts))))

    def compute_line_numbers() -> list[int]:
        starts = list(accumulate(map(str.count, pieces, repeat("\n")), initial=line - 1))[2:-2:2]
        return list(compress(starts, mask)) if mask else starts

    values = texts.copy() if is_valid else list(map(_check_paragraph, texts))
    return Records(values, LazyList(compute_line_numbers), LazyRaw(texts, _encode_paragraph))


def read_paragraphs(stream: BinaryIO, size: int) -> Iterator[Block]:
    """A paragraph's line number is that of its first line."""
    pending, line, is_oversized = bytearray(b"\n"), 0, False
    while data := stream.read(size):
        start = max(len(pending) - _OVERLAP_BYTES, 0)
        pending += data
        if is_oversized:
            match = _PARAGRAPH_BREAK.search(pending)
            is_oversized = not (match and match[0].count(b"\n") > 1)
            cut = match.start() + 1 if match and not is_oversized else max(len(pending) - _OVERLAP_BYTES, 0)
            line, start = line + pending.count(b"\n", 0, cut), 0
            del pending[:cut]
        if is_oversized:
            continue
        if match := _LAST_PARAGRAPH_BREAK.match(pending, start):
            block, pending = bytes(pending[: match.end()]), pending[match.end() :]
            yield Block(end := line + count_line_feeds(block), partial(_parse_paragraphs, block, line))
            line = end
        elif is_oversized := len(pending) > MAX_RECORD_BYTES + _OVERLAP_BYTES:
            first_line = line + pending.count(b"\n", 0, len(pending) - len(pending.lstrip()))
            prefix = bytes(pending[:OVERSIZED_PREFIX_BYTES].lstrip())
            yield Block(first_line, partial(Records, [TOO_LARGE], [first_line], [prefix]))
            pending[: len(pending) - len(pending.lstrip())], line = b"", first_line
    if not is_oversized:
        yield Block(line + pending.count(b"\n") + 1, partial(_parse_paragraphs, bytes(pending), line))


def parse_text_file(raw: bytes, format_error: InvalidRecord | None, bytes_key: str | None = None) -> Records:
    """With `bytes_key`, a long text is a record with UTF-8 bytes at that key."""
    if bytes_key and not format_error and is_long_text(text := raw.removeprefix(BOM).replace(b"\r\n", b"\n")):
        return Records([{bytes_key: text}], [1], [raw])
    return Records([format_error or _decode_text(raw)], [1], [raw])


def read_text_file(
    stream: BinaryIO, size: int, format_error: InvalidRecord | None, bytes_key: str | None = None
) -> Iterator[Block]:
    """Read the file as one record. If `format_error` is set, it replaces the record's value."""
    buffer, remaining_bytes = io.BytesIO(), MAX_RECORD_BYTES + 1
    while remaining_bytes and (chunk := stream.read(min(size, remaining_bytes))):
        remaining_bytes -= buffer.write(chunk)
    raw = buffer.getvalue()
    if remaining_bytes:
        yield Block(1, partial(parse_text_file, raw, format_error, bytes_key))
    else:
        yield Block(1, partial(Records, [TOO_LARGE], [1], [raw[:OVERSIZED_PREFIX_BYTES]]))
