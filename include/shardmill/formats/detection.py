"""Determines a shard's format from its name and its first decompressed bytes."""

import codecs
import io
import json
import re
from contextlib import suppress
from functools import lru_cache

from shardmill.common.errors import CorruptFileError, DataError
from shardmill.config.read_options import UTF8, DocumentUnit
from shardmill.formats.lines import BOM
from shardmill.formats.records import InvalidRecord
from shardmill.formats.streams import detect_compression, has_cr_line_ends

RECOVERY_HINT = "Replace it, or list it under source.exclude."
#: Names no encoding: a wrong guess gives wrong text without an error.
ENCODING_HINT = "Set schema.encoding (or a command's --encoding) to the encoding that it was saved in."
#: The first bytes of a group of small files, as the download stage stores it.
PACK_MAGIC = b"\0shardmill files\0"
#: Formats that need a seekable stream. Parquet: a page header follows, or an encrypted header's length.
_SEEKING_MAGIC = re.compile(
    rb"(?P<parquet>PAR[1E](?:[\x00-\x08\x0e-\x1f]|.\x00|\Z))|(?P<feather>ARROW1\0\0)|(?P<zip>PK\x03\x04|PK\x05\x06)",
    re.S,
)
_STREAMING_MAGIC = re.compile(
    rb"(?P<pack>%b)|(?P<tar>.{257}ustar[\x00 ])|(?P<arrow>\xff{4}...\x00)|(?P<wet>WARC/\d\.\d+\r?\n)" % PACK_MAGIC, re.S
)
_COMPRESSION_SUFFIXES = ("zst", "zstd", "gz", "gzip", "xz", "bz2")
_EXTENSIONS = {
    "json": r"(nd|ld)?jsonl?(ines)?",
    "text": r"te?xt",
    "csv": r"[ct]sv",
    "parquet": r"parquet",
    "arrow": r"arrows?|feather",
    "archive": r"zip|tar|t[gx]z|tbz2?|tzst",
    "other": r"[a-z]{1,10}",
}
_UTF16_MAGIC = (
    rb"\xff\xfe|\xfe\xff|\x00\x00\xfe\xff|(?:[^\x00]\x00){8}|(?:\x00[^\x00]){8}|(?:[^\x00]\x00{3}|\x00{3}[^\x00]){4}"
)
_UNSUPPORTED_FORMATS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Fetch it with `git lfs pull`, or use hf://.",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7z or RAR archive. Unpack it, or convert it to tar or zip.",
    rb"PK\x03\x04": "is a zip-based document, such as .xlsx or .docx. Save a spreadsheet as CSV, or extract the text.",
    rb"\xd0\xcf\x11\xe0": "is an .xls or .doc file. Save a spreadsheet as CSV, or extract the text.",
    _UTF16_MAGIC: f"is UTF-16 or UTF-32 text, not UTF-8. {ENCODING_HINT}",
    rb"%PDF-\d|\{\\rtf\d": "is a PDF or RTF file. Extract its text first.",
}
_HTML_ERROR = "is an HTML page, not the data: perhaps a saved login or error page. Download the file itself."
_UNSUPPORTED_MAGIC = re.compile(b"|".join(b"(%b)" % magic for magic in _UNSUPPORTED_FORMATS), re.S)
#: Text in another encoding rarely has this many characters and is valid UTF-8 too.
MIN_CONCLUSIVE_CHARACTERS = 4
_DIGEST, _FILE_NAME = rb"[0-9a-fA-F]{32}([0-9a-fA-F]{8}){0,12}", rb"\S.{0,300}\.\w+"
#: Translates every hex digit to 0. Searching the result is twenty times faster than searching for _DIGEST.
_HEX_TO_ZERO = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
#: Matches sha256sum's format, BSD's format, and the name followed by the digest.
_CHECKSUM_LINE = re.compile(
    rb"%b\s+%b|[\w-]+ ?\(.{1,300}\) ?= %b|%b[\s:,]+%b" % (_DIGEST, _FILE_NAME, _DIGEST, _FILE_NAME, _DIGEST)
)


class UnknownFormatError(DataError):
    """The file may be plain text."""


@lru_cache(256)
def _classify_extension(extension: str) -> str:
    return next((name for name, pattern in _EXTENSIONS.items() if re.fullmatch(pattern, extension)), "")


def get_format_from_name(name: str) -> str:
    """Return the key of _EXTENSIONS that the extension implies, or "" without an extension."""
    _, *extensions = name.rpartition("/")[2].lower().split(".")
    while extensions and extensions[-1] in _COMPRESSION_SUFFIXES:
        extensions.pop()
    if extensions[1:] and extensions[-1] == "txt" and _classify_extension(extensions[-2]) == "json":
        return "json"
    return _classify_extension(extensions[-1]) if extensions else ""


def may_be_text(uri: str) -> bool:
    """Return whether `schema.document` can apply to a file of this name."""
    return get_format_from_name(uri) in ("", "text", "other")


def is_compressed_without_extension(uri: str) -> bool:
    """Such a file, as `subset00.xz`, is often a tar archive."""
    return uri.rpartition(".")[2].lower() in _COMPRESSION_SUFFIXES and not get_format_from_name(uri)


def detect_binary_format(uri: str, head: bytes) -> str | None:
    """Return a group name of _SEEKING_MAGIC or _STREAMING_MAGIC."""
    match = _SEEKING_MAGIC.match(head) or _STREAMING_MAGIC.match(head)
    # .docx, .xlsx and .epub files are zip archives of markup.
    if not match or (match.lastgroup == "zip" and get_format_from_name(uri) in ("other", "text", "csv")):
        return None
    return match.lastgroup


def detect_unsupported_format(head: bytes, encoding: str = UTF8) -> InvalidRecord | None:
    if match := _UNSUPPORTED_MAGIC.match(head):
        magic, cause = list(_UNSUPPORTED_FORMATS.items())[(match.lastindex or 1) - 1]
        if magic != _UTF16_MAGIC:
            return InvalidRecord("not_text", f"this {cause}")
        if not encoding.startswith(("utf-16", "utf-32")):
            return InvalidRecord("not_utf8", f"this {cause}")
    first_line = head[:1000].lstrip().partition(b"\n")[0].rstrip()
    if first_line.startswith(b"#") or b"0" * 32 in first_line.translate(_HEX_TO_ZERO):
        lines = [line for line in _split_first_lines(head) if not line.startswith(b"#")]
        if lines and all(map(_CHECKSUM_LINE.fullmatch, lines)):
            return InvalidRecord("not_text", "this is a checksum list. List it under source.exclude.")
    return None


def is_plain_document(name: str, content: bytes) -> bool:
    """Return whether `document: file` certainly reads `content` as text, with no step but decoding."""
    is_unusual = (
        (b"\r" in content and has_cr_line_ends(content))
        or detect_compression(content)
        or detect_binary_format(name, content)
    )
    return not (is_unusual or detect_unsupported_format(content)) and get_format_from_name(name) in ("text", "other")


def reject_utf8(uri: str, head: bytes, encoding: str) -> None:
    """Most codecs would turn a UTF-8 file into wrong text without an error."""
    with suppress(UnicodeDecodeError):
        text = codecs.getincrementaldecoder(UTF8)().decode(head)
        is_conclusive = len(text) - len(text.encode("ascii", "ignore")) >= MIN_CONCLUSIVE_CHARACTERS
        if encoding.startswith(("utf-16", "utf-32")):
            is_conclusive = len(head) >= 32 and b"\0" not in head
        if is_conclusive or head.startswith(BOM):
            raise DataError(
                f"{uri}: this file is UTF-8, and schema.encoding is {encoding}. Remove that key, or convert all "
                "files to one encoding, or list this one under source.exclude."
            )


def detect_text_format(uri: str, head: bytes, document: DocumentUnit | None, text_names: tuple[str, ...]) -> str:
    """Return jsonl, json, csv or a DocumentUnit. Raise for any other format, unless `document` is `file`."""
    name_format = get_format_from_name(uri)
    is_text = document and name_format in ("text", "other")
    if document and not name_format:
        is_text = not _is_json(_split_first_lines(head.removeprefix(BOM).lstrip())[:1], dict)
    if is_text and document == "file":
        return document
    if unsupported := detect_unsupported_format(head):
        raise DataError(f"{uri}: {unsupported.detail}")
    if is_text and document:
        return document
    content = head.removeprefix(BOM).lstrip()
    lines = _split_first_lines(content)
    second_line = b"".join(lines[1:2])
    is_pretty_printed = second_line.startswith(b'"')  # The first object continues on the second line.
    if content[:1] == b"{" and not is_pretty_printed and name_format not in ("text", "csv"):
        return "jsonl"  # The most common case needs no parsing.
    if re.match(rb"(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body)", content, re.I | re.S):
        raise DataError(f"{uri}: this {_HTML_ERROR}")
    if name_format == "text":
        if _is_json(lines[:3], dict):
            raise DataError(f"{uri}: this file contains JSON records. Rename it to .jsonl.")
        # Excel saves tab-separated text as .txt.
        names = b"".join(lines[:1]).replace(b'"', b"").lower().split(b"\t")
        is_table = len(names) > 1 and b"\t" in b"".join(content.splitlines()[1:2])
        return "csv" if is_table and any(name.lower().encode() in names for name in text_names) else "line"
    is_array = re.match(rb'\[\s*[][{"]', content)
    has_later_records = any(_is_json([line], dict) for line in lines[1:3]) and not is_array
    if not has_later_records and name_format == "csv" and not _is_json(lines[:1], dict) and b"\0\0" not in head[:99]:
        return "csv"
    if not has_later_records and _is_delimited_table(lines):
        if name_format != "":
            raise DataError(f"{uri}: this looks like a CSV file. Rename it to .csv, or list it under source.exclude.")
        return "csv"
    if content[:1] == b"[" and not has_later_records:
        return "jsonl" if _is_json(lines[:1], list) and second_line and second_line[:1] != b"[" else "json"
    if content[:1] == b"{" and is_pretty_printed and not (has_later_records or _is_json(lines[:1], dict)):
        return "json"
    if content[:1] in (b"{", b'"', b"") or has_later_records or (name_format == "json" and b"\0" not in head):
        return "jsonl"
    if name_format in ("parquet", "arrow", "archive") or b"\0" in head:
        raise CorruptFileError(f"{uri}: the file has a corrupt header or an unknown format. {RECOVERY_HINT}")
    if re.match(rb"<(\?xml|\w+[\s>])", content):
        raise DataError(f"{uri}: this is XML or other markup. Extract its text, or list it under source.exclude.")
    raise UnknownFormatError(
        f"{uri}: this is not JSON, CSV, Parquet, Arrow, WET, tar or zip. If all of it is text to train on, with no "
        "headers or columns, set schema.document (or a command's --document) to `line`, `paragraph` or `file`; else "
        "convert it to JSON lines, or list it under source.exclude."
    )


def _split_first_lines(head: bytes) -> list[bytes]:
    """Return the non-blank lines among the first 20, stripped."""
    lines = head.splitlines() if b"\r" in head else io.BytesIO(head).readlines()  # The second is much faster.
    return list(filter(None, map(bytes.strip, lines[:20])))


def _is_json(lines: list[bytes], value_type: type) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(lines) and all(isinstance(json.loads(line), value_type) for line in lines)
    return False


def _is_delimited_table(lines: list[bytes]) -> bool:
    if len(lines) < 2 or lines[0][:1] in b"{[" or _is_json(lines[:1], str):
        return False
    return bool(re.fullmatch(rb'"?[\w. -]{0,40}"?([,;\t]"?[\w.-]{1,40}"?)+', lines[0].strip()))
