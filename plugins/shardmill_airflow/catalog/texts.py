"""Prepares a text for display: shortened, with visible control characters, and with its differences marked."""

import re
from itertools import groupby, takewhile
from typing import NamedTuple

#: A longer text is shown in full on a page of its own.
MAX_INLINE_CHARACTERS = 20_000
#: A longer text is collapsed.
MAX_PREVIEW_CHARACTERS, MAX_PREVIEW_LINES = 700, 10
#: A collapsed text starts about this far before its first difference.
_CONTEXT_CHARACTERS, _CONTEXT_LINES = 100, 4
_EXCERPT_CHARACTERS = 2000
_TOKEN_PATTERN, _SHINGLE_TOKENS = re.compile(r"\w+|\s+|."), 5
#: A browser takes seconds to lay out a book, so a long text is divided into blocks that it lays out on demand.
_BLOCK_PATTERN = re.compile(r".{1,50000}(?:\n|\Z)|.{1,50000}", re.S)
#: What `redact` writes in place of an address.
_REDACTED_PATTERN = re.compile(r"(email@example\.com|192\.0\.2\.1|2001:db8::1)")
#: A browser drops or hides these. Unicode has a visible symbol for each.
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"} | {0x7F: 0x2421}


class DisplayText(NamedTuple):
    #: The start of a collapsed text, which is hidden so that the first difference is visible.
    prefix: str
    #: Each piece of the rest, and whether it is marked.
    segments: list[tuple[str, bool]]
    is_collapsed: bool
    #: Whether `prefix` and `segments` are only an excerpt.
    is_truncated: bool


def prepare_text(text: str, is_whole: bool, other: str | None = None, is_redacted: bool = False) -> DisplayText:
    """Mark the passages that `other` lacks, or with `is_redacted`, the replacements of addresses."""
    is_collapsed = not is_whole and (len(text) > MAX_PREVIEW_CHARACTERS or text.count("\n") >= MAX_PREVIEW_LINES)
    is_truncated = not is_whole and len(text) > MAX_INLINE_CHARACTERS
    start = _find_preview_start(text, other, is_redacted) if is_collapsed else 0
    prefix, shown = text[:start], text[start:]
    if is_truncated:
        prefix, shown = prefix[:1], shown[:_EXCERPT_CHARACTERS]
    if is_redacted:
        segments = [(piece, bool(index % 2)) for index, piece in enumerate(_REDACTED_PATTERN.split(shown))]
    elif other is None or other == text:
        segments = [(piece, False) for piece in _BLOCK_PATTERN.findall(shown)]
    else:
        segments = _mark_differences(shown, other[start:])
    visible_segments = [(piece.translate(_CONTROL_PICTURES), is_marked) for piece, is_marked in segments]
    return DisplayText(prefix.translate(_CONTROL_PICTURES), visible_segments, is_collapsed, is_truncated)


def _find_preview_start(text: str, other: str | None, is_redacted: bool) -> int:
    """Return an offset shortly before the first difference. It is the same for both texts of a pair."""
    if is_redacted:
        offset = match.start() if (match := _REDACTED_PATTERN.search(text)) else 0
    else:
        pairs = zip(text, other, strict=False) if other is not None and other != text else ()
        offset = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if offset <= _CONTEXT_CHARACTERS:
        return 0
    # The preview starts at a word, and has at most a few lines before the difference.
    context = "\n".join(text[offset - _CONTEXT_CHARACTERS : offset].split("\n")[-_CONTEXT_LINES:])
    return offset - len(context.split(" ", 1)[-1] if len(context) == _CONTEXT_CHARACTERS else context)


def _make_shingles(tokens: list[str]) -> list[tuple[str, ...]]:
    """The token at index `i` is in the shingles from `i` to `i + _SHINGLE_TOKENS`."""
    padding = [""] * (_SHINGLE_TOKENS - 1)
    padded = [*padding, *tokens, *padding]
    return list(zip(*(padded[offset:] for offset in range(_SHINGLE_TOKENS)), strict=False))


def _mark_differences(text: str, other: str) -> list[tuple[str, bool]]:
    """Mark each token that is in no shingle of `other`. This takes linear time, unlike difflib."""
    tokens, other_shingles = _TOKEN_PATTERN.findall(text), set(_make_shingles(_TOKEN_PATTERN.findall(other)))
    is_shared = list(map(other_shingles.__contains__, _make_shingles(tokens)))
    groups = groupby(range(len(tokens)), lambda index: not any(is_shared[index : index + _SHINGLE_TOKENS]))
    return [("".join(map(tokens.__getitem__, indexes)), is_marked) for is_marked, indexes in groups]
