"""Tells a version or section number from an IPv4 address, by its context and by the size of its parts."""

from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.redaction import (
    BLANK,
    COLON,
    DOT,
    HYPHEN,
    NEWLINE,
    SLASH,
    UNDERSCORE,
    encode_keywords,
    get_byte,
    is_alphanumeric,
    is_digit,
    is_letter,
    is_lower,
    is_upper,
    match_keyword,
)
from shardmill.curation.kernels.utf8 import Bytes

#: These mark any number after them.
_VERSION_WORDS = encode_keywords("version versions versión versione versão версия версии 版本 版本号 バージョン")
#: These mark a number with small parts.
_NUMBERING_WORDS = encode_keywords(
    "v ver rev revision release releases released build firmware fw driver kernel linux modules upgrade upgraded "
    "section sections subsection sec sect chapter chap ch clause clauses paragraph table figure appendix annex spec "
    "fig errata oid ec § abschnitt sección sezione seção раздел 第"
)
_CONNECTING_WORDS = encode_keywords("is was and or to from through number")
_NETWORK_WORDS = encode_keywords("ip addr address host server client peer proxy gateway dns tcp udp src dst")
#: With the bytes of a no-break space.
_PUNCTUATION = tuple(b" \t:=\"'`([>_.,*\xc2\xa0")
_COMPARISON_STARTS = tuple(b"=<>~!")
_HEADING_MARKUP = tuple(b" \t#*")
_EQUALS, _TAB = b"=\t"
_NO_BREAK_SPACE_LEAD = 0xC2
_MAX_GAP_BYTES = 8
_MAX_SKIPPED_WORDS = 4
_MAX_NAME_BYTES = 40
#: Google's resolvers have small parts, but are far more common than such versions.
_RESOLVER_ADDRESSES = (0x08080808, 0x08080404)


@compile_subroutine
def _skip_punctuation(text: Bytes, end: int) -> int:
    """Return the end of the previous word, if it is near and on the same line."""
    start = end
    while start > end - _MAX_GAP_BYTES and get_byte(text, start - 1) in _PUNCTUATION:
        start -= 1
    return start


@compile_subroutine
def _skip_dotted_number(text: Bytes, end: int) -> tuple[int, int]:
    """Return the start of the number that ends at `end`, and its count of dots."""
    start, dot_count = end, 0
    while start > end - _MAX_NAME_BYTES and is_digit(get_byte(text, start - 1)):
        start -= 1
        if get_byte(text, start - 1) == DOT and is_digit(get_byte(text, start - 2)):
            start, dot_count = start - 1, dot_count + 1
    return start, dot_count


@compile_subroutine
def _is_version_word(text: Bytes, end: int) -> bool:
    """Reject one that ends a sentence."""
    return text[end] != DOT and match_keyword(text, end, _VERSION_WORDS) > 0


@compile_subroutine
def _follows_numbering_word(text: Bytes, start: int) -> bool:
    """Accept `section N`, and also `versions 1.2 and N`."""
    for _ in range(_MAX_SKIPPED_WORDS + 1):
        end = _skip_punctuation(text, start)
        if is_digit(get_byte(text, end - 1)):
            start = _skip_dotted_number(text, end)[0]
        elif match_keyword(text, end, _NUMBERING_WORDS) or _is_version_word(text, end):
            return True
        else:
            start = end - match_keyword(text, end, _CONNECTING_WORDS)
            if start == end:
                break
    return False


@compile_subroutine
def _follows_name(text: Bytes, start: int) -> bool:
    """Accept `linux-N`, `libc.so.N`, `Chrome/N` and `pkg >= N`, but not a URL's path or a range of addresses."""
    operator_end = start - (get_byte(text, start - 1) == BLANK)
    if get_byte(text, operator_end - 1) == _EQUALS and get_byte(text, operator_end - 2) in _COMPARISON_STARTS:
        return not match_keyword(text, _skip_punctuation(text, operator_end - 2), _NETWORK_WORDS)
    separator, end = get_byte(text, start - 1), start - 1
    if separator not in (HYPHEN, UNDERSCORE, DOT, SLASH) or not is_alphanumeric(get_byte(text, end - 1)):
        return False
    if match_keyword(text, end, _NETWORK_WORDS) or _skip_dotted_number(text, end)[1] == 3:
        return False
    while start > end - _MAX_NAME_BYTES and is_alphanumeric(get_byte(text, start - 2)):
        start -= 1
    return separator != SLASH or get_byte(text, start - 2) not in (SLASH, DOT, COLON)


@compile_subroutine
def _has_version_suffix(text: Bytes, end: int) -> bool:
    """Accept `N.tar`, `N-generic` and `N-1`."""
    separator, first = get_byte(text, end), get_byte(text, end + 1)
    if separator == HYPHEN and is_digit(first):
        return not is_digit(get_byte(text, end + 2)) and get_byte(text, end + 2) != DOT
    return (separator == HYPHEN and is_letter(first)) or (separator == DOT and is_lower(first))


@compile_subroutine
def _is_heading(text: Bytes, start: int, end: int) -> bool:
    """Accept a number that starts a line, before a title."""
    line_start = start
    while line_start > start - _MAX_NAME_BYTES and get_byte(text, line_start - 1) in _HEADING_MARKUP:
        line_start -= 1
    title_start = end + (get_byte(text, end) in (DOT, COLON))
    while title_start < end + _MAX_GAP_BYTES and get_byte(text, title_start) in (BLANK, _TAB):
        title_start += 1
    first = get_byte(text, title_start)
    has_title = (is_upper(first) or first >= 0x80) and (title_start > end or first == _NO_BREAK_SPACE_LEAD)
    return has_title and get_byte(text, line_start - 1) == NEWLINE


@compile_subroutine
def is_version_number(text: Bytes, start: int, end: int, address: int) -> bool:
    """`address` is the value of `text[start:end]`."""
    if _is_version_word(text, _skip_punctuation(text, start)):
        return True
    first, second, third, fourth = address >> 24, address >> 16 & 255, address >> 8 & 255, address & 255
    # About 2% of all addresses have parts this small.
    is_section = first < 100 and max(second, third, fourth) < 32
    if not (is_section or max(first, second) < 32 or max(second, third) < 10) or address in _RESOLVER_ADDRESSES:
        return False
    if is_section and _is_heading(text, start, end):
        return True
    return _follows_name(text, start) or _has_version_suffix(text, end) or _follows_numbering_word(text, start)
