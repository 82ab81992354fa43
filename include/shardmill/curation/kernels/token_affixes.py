"""Splits a word at its punctuation: at its start, at its end, or inside it.

Each function examines `text[start:end]`, which is not empty and has no space.
"""

from shardmill.curation.kernels.bitmasks import Bitmap, set_bit
from shardmill.curation.kernels.character_classes import (
    CASED,
    DIGIT,
    INFIX,
    LOWER,
    PREFIX,
    QUOTE,
    SUFFIX,
    SYMBOL,
    UNIT,
    UPPER,
    Flags,
)
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.span_tables import Keys, contains_span
from shardmill.curation.kernels.text_scan import HYPHEN, PERIOD, find_character_end, find_character_start, find_flag
from shardmill.curation.kernels.utf8 import Bytes, decode_code_point

_PLUS, _ASTERISK, _CARET, _COMMA, _PERCENT, _BAR, _APOSTROPHE, _SLASH, _COLON, _AT = b"+*^,%|'/:@"
_QUESTION_MARK, _HASH, _UNDERSCORE = b"?#_"
_RIGHT_QUOTE = 0x2019


@compile_subroutine
def _skip_byte(text: Bytes, start: int, end: int, byte: int) -> int:
    while start < end and text[start] == byte:
        start += 1
    return start


@compile_subroutine
def _find_prefix_end(text: Bytes, flags: Flags, start: int, end: int) -> int:
    """Return `start` if there is no prefix."""
    if flags[start] & PREFIX:
        return start if text[start] == _PLUS and flags[start + 1] & DIGIT else find_character_end(text, start)
    periods_end = _skip_byte(text, start, end, PERIOD)
    return periods_end if periods_end - start > 1 else start


@compile_subroutine
def _find_period_suffix(text: Bytes, flags: Flags, start: int, end: int) -> int:
    index = end - 1
    while index > start and text[index - 1] == PERIOD:
        index -= 1
    if index < end - 1:
        return index
    if index == start:
        return end
    before, byte = flags[index - 1], text[index - 1]
    if before & (LOWER | DIGIT) or before & (SUFFIX | SYMBOL) == SUFFIX:
        return index
    if byte in (_PERCENT, HYPHEN, _PLUS, _BAR):
        return index
    # An initial keeps its period, and a word in capitals does not.
    letter_start = find_character_start(text, index)
    return index if before & UPPER and letter_start > start and flags[letter_start - 1] & UPPER else end


@compile_subroutine
def _find_letter_suffix(text: Bytes, flags: Flags, start: int, end: int, units: Keys) -> int:
    """The suffix is a unit, as in `5km`, or a clitic, as in `it's`, `don't` and `we'll`."""
    index = end - 1
    while index > max(start, end - 3) and flags[index - 1] & CASED:
        index -= 1
    if index == start:
        return end
    if flags[index - 1] & DIGIT:
        return index if contains_span(units, text, index, end) else end
    if not flags[index - 1] & QUOTE:
        return end
    apostrophe = find_character_start(text, index)
    if text[apostrophe] != _APOSTROPHE and decode_code_point(text, apostrophe)[0] != _RIGHT_QUOTE:
        return end
    first, last = text[index], text[end - 1]
    if end - index == 1 and first | 0x20 == ord("s"):
        return apostrophe
    if apostrophe == start:
        return end
    if end - index == 1 and first == ord("t") and text[apostrophe - 1] == ord("n"):
        return apostrophe - 1
    if end - index == 1:
        return apostrophe if first == ord("d") or first == ord("m") else end
    is_verb = first == last == ord("l") or (last == ord("e") and (first == ord("r") or first == ord("v")))
    return apostrophe if end - index == 2 and is_verb else end


@compile_subroutine
def _find_suffix_start(text: Bytes, flags: Flags, start: int, end: int, units: Keys) -> int:
    """Return `end` if there is no suffix."""
    last = flags[end - 1]
    if last & CASED:
        return _find_letter_suffix(text, flags, start, end, units) if text[end - 1] < 0x80 else end
    if text[end - 1] == PERIOD:
        return _find_period_suffix(text, flags, start, end)
    index = find_character_start(text, end)
    return index if last & SUFFIX or (last & UNIT and index > start and flags[index - 1] & DIGIT) else end


@compile_subroutine
def _find_infix_end(text: Bytes, flags: Flags, index: int, end: int) -> int:
    """Return the end of the infix at `index`, which has the flag INFIX and is not the word's start, or `index`."""
    byte, before, infix_end = text[index], flags[index - 1], find_character_end(text, index)
    if flags[index] & SYMBOL:
        return infix_end
    if infix_end >= end:
        return index
    after = flags[infix_end]
    if byte == PERIOD:
        if text[infix_end] == PERIOD:
            return _skip_byte(text, index, end, PERIOD)
        return infix_end if before & (LOWER | QUOTE) and after & (UPPER | QUOTE) else index
    if byte == _COMMA:
        return infix_end if before & CASED and after & CASED else index
    is_arithmetic = before & DIGIT and (after & DIGIT or text[infix_end] == HYPHEN)
    if byte in (_PLUS, _ASTERISK, _CARET) or (byte == HYPHEN and is_arithmetic):
        return infix_end if is_arithmetic else index
    if byte == HYPHEN:
        infix_end = _skip_byte(text, index, min(index + 3, end), HYPHEN)
    return infix_end if before & (CASED | DIGIT) and infix_end < end and flags[infix_end] & CASED else index


@compile_subroutine
def _is_url(text: Bytes, flags: Flags, start: int, end: int) -> bool:
    """Whether it is `[scheme://][user@]host.tld[:port][/path]`, which has no infixes."""
    label_start, label_count, is_lowercase, is_host = start, 0, True, True
    for index in range(start, end + 1):
        byte = text[index] if index < end else _SLASH
        if byte == _AT:
            label_start, label_count, is_lowercase, is_host = index + 1, 0, True, True
        elif not is_host or index < label_start:
            continue
        elif byte == PERIOD:
            is_host = index > label_start
            label_start, label_count, is_lowercase = index + 1, label_count + 1, True
        elif byte == _COLON and index + 2 < end and text[index + 1] == text[index + 2] == _SLASH:
            label_start, label_count, is_lowercase = index + 3, 0, True
        elif byte in (_SLASH, _QUESTION_MARK, _HASH) or (byte == _COLON and flags[index + 1] & DIGIT):
            if label_count and is_lowercase and index - label_start >= 2:
                return True
            is_host = False
        elif not flags[index] & LOWER:
            is_lowercase = False
            is_host = bool(flags[index] & (UPPER | DIGIT)) or byte >= 128 or byte in (HYPHEN, _UNDERSCORE)
    return False


@compile_subroutine
def _split_infixes(text: Bytes, flags: Flags, start: int, end: int, boundaries: Bitmap) -> None:
    index, is_first = find_flag(flags, start + 1, end, INFIX), True
    while index < end:
        infix_end = _find_infix_end(text, flags, index, end) if text[index] & 0xC0 != 0x80 else index
        if infix_end > index:
            if is_first and _is_url(text, flags, start, end):
                return
            is_first = False
            set_bit(boundaries, index)
            set_bit(boundaries, infix_end)
        index = find_flag(flags, max(infix_end, index + 1), end, INFIX)


@compile_subroutine
def split_word(text: Bytes, flags: Flags, start: int, end: int, boundaries: Bitmap, units: Keys) -> None:
    while start < end:
        previous_length = end - start
        start = _find_prefix_end(text, flags, start, end)
        if start < end:
            end = _find_suffix_start(text, flags, start, end, units)
        if end - start == previous_length:
            _split_infixes(text, flags, start, end, boundaries)
            return
        set_bit(boundaries, start)
        set_bit(boundaries, end)
