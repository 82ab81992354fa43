"""Finds e-mail addresses."""

import numpy as np

from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.redaction import (
    DOT,
    HYPHEN,
    UNDERSCORE,
    Spans,
    allocate_spans,
    encode_keywords,
    find_byte,
    get_byte,
    is_alphanumeric,
    is_digit,
    is_escape,
    is_letter,
    is_lower,
    is_upper,
    match_keyword,
)
from shardmill.curation.kernels.unicode import APOSTROPHE, LETTER, MARK, SYMBOL, UNSPACED
from shardmill.curation.kernels.utf8 import Bytes, Offsets, decode_code_point

EMAIL_REPLACEMENT = b"email@example.com"
_REPLACEMENT = np.frombuffer(EMAIL_REPLACEMENT, np.uint8)
_REPLACEMENT_LOCAL_BYTES = EMAIL_REPLACEMENT.index(b"@")
_MAX_PART_BYTES = 255
#: Nothing marks where a local part begins in a Chinese sentence, so this limits the text that is lost.
_MAX_UNSPACED_LOCAL_BYTES = 30
_AT, _PLUS, _PERCENT = b"@+%"

_RESERVED_DOMAINS = encode_keywords("example.com example.net example.org")
#: None is a top-level domain.
_FILE_EXTENSIONS = encode_keywords(
    "png jpg jpeg gif svg webp avif ico bmp tif tiff pdf css js json html txt conf service socket timer"
)
#: In a script without spaces, only a known top-level domain shows where an address ends.
_UNSPACED_TOP_LEVEL_DOMAINS = encode_keywords(
    "中国 中國 香港 台湾 台灣 澳門 新加坡 公司 网络 网址 在线 广告 コム みんな ไทย 한국"
)
_MAX_UNSPACED_TOP_LEVEL_BYTES = 9
_SSH_USERS = encode_keywords("git")


@compile_subroutine
def _classify_character(text: Bytes, index: int, classes: Bytes) -> tuple[int, int]:
    """Return the class and length of a character. Korean counts as UNSPACED, since it appends particles to words."""
    code_point, length = decode_code_point(text, index)
    return UNSPACED if 0xAC00 <= code_point <= 0xD7A3 else classes[code_point], length


@compile_subroutine
def _find_local_start(text: Bytes, at_index: int, min_start: int, classes: Bytes) -> int:
    """Return `at_index` if there is no local part."""
    start = index = at_index
    script = SYMBOL
    while index > max(min_start, at_index - (_MAX_UNSPACED_LOCAL_BYTES if script == UNSPACED else _MAX_PART_BYTES)):
        index -= 1
        while text[index] & 0xC0 == 0x80:
            index -= 1
        byte, character_class = text[index], _classify_character(text, index, classes)[0]
        if character_class in (LETTER, UNSPACED):
            if script not in (SYMBOL, character_class) or (byte >= 0x6E and is_escape(text, index)):
                break
            start, script = index, character_class
        elif character_class == APOSTROPHE:
            if start == at_index or start > index + 3:
                break
        elif byte in (DOT, HYPHEN):
            if text[index + 1] == byte:  # An ellipsis or a dash
                break
        elif character_class != MARK and byte not in (UNDERSCORE, _PLUS, _PERCENT):
            break
    return start


@compile_subroutine
def _find_label_end(text: Bytes, start: int, classes: Bytes) -> tuple[int, int]:
    """Return the end of the domain label at `start`, and the end of the top-level domain that it starts with, or 0."""
    end = letters_end = start
    script = SYMBOL
    while end < min(len(text), start + _MAX_PART_BYTES):
        byte = text[end]
        character_class, length = _classify_character(text, end, classes)
        if character_class in (LETTER, UNSPACED) and script in (SYMBOL, character_class):
            script = character_class
        elif end == start or not (character_class == MARK or byte in (HYPHEN, UNDERSCORE)):
            break
        if letters_end == end and (is_letter(byte) if text[start] < 0x80 else byte >= 0x80):
            letters_end += length
        end += length
    if script == UNSPACED:
        for top_level_end in range(start + 1, min(end, start + _MAX_UNSPACED_TOP_LEVEL_BYTES) + 1):
            if match_keyword(text, top_level_end, _UNSPACED_TOP_LEVEL_DOMAINS) == top_level_end - start:
                return end, top_level_end
        return end, 0
    if letters_end == start + 2 and end > start + 4 and text[start + 2] == text[start + 3] == HYPHEN:
        return end, end if text[start] | 0x20 == 0x78 else letters_end  # Punycode starts with `xn--`.
    return end, letters_end if letters_end - start >= 2 else 0


@compile_subroutine
def _find_domain_end(text: Bytes, start: int, classes: Bytes) -> int:
    """Return 0 if no domain starts at `start`."""
    domain_end, label_start = 0, start
    while label_start < start + _MAX_PART_BYTES:
        label_end, top_level_end = _find_label_end(text, label_start, classes)
        if label_end == label_start:
            break
        if get_byte(text, label_end) == _AT and text[label_start] < 0x80:
            return 0  # This is the local part of the next address.
        is_last = get_byte(text, label_end) != DOT or not is_alphanumeric(get_byte(text, label_end + 1))
        is_capitalized = is_upper(text[label_start]) and is_lower(get_byte(text, label_start + 1))
        if is_last and is_capitalized and domain_end == label_start - 1 and is_lower(text[domain_end - 1]):
            break  # The next sentence, without a space before it
        if top_level_end and label_start > start:
            domain_end = top_level_end
        if get_byte(text, label_end) != DOT:
            break
        label_start = label_end + 1
    return domain_end


@compile_subroutine
def _starts_with_version(text: Bytes, start: int) -> bool:
    """Accept `4.17` and `v4.x`, but not `163.com`."""
    index = digits_start = start + (text[start] == 0x76)
    while is_digit(get_byte(text, index)):
        index += 1
    minor = get_byte(text, index + 1)
    has_minor = is_digit(minor) or (minor == 0x78 and not is_letter(get_byte(text, index + 2)))
    return index > digits_start and get_byte(text, index) == DOT and has_minor


@compile_subroutine
def _is_replacement(text: Bytes, start: int) -> bool:
    length = 0
    while length < len(_REPLACEMENT) and get_byte(text, start + length) == _REPLACEMENT[length]:
        length += 1
    return length == len(_REPLACEMENT)


@compile_subroutine
def _is_personal_address(text: Bytes, start: int, at_index: int, end: int) -> bool:
    if _starts_with_version(text, at_index + 1):
        return False
    if at_index - start == 3 and match_keyword(text, at_index, _SSH_USERS):
        return False
    length = match_keyword(text, end, _RESERVED_DOMAINS)
    if length and text[end - length - 1] in (DOT, _AT):
        return False
    length = match_keyword(text, end, _FILE_EXTENSIONS)
    return length == 0 or text[end - length - 1] != DOT


@compile_kernel
def find_emails(data: Bytes, offsets: Offsets, classes: Bytes) -> Spans:
    spans, span_count = allocate_spans(offsets), 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        index, min_start = find_byte(text, 0, _AT), 0
        while index < len(text):
            # Whatever adjoins an earlier replacement must not extend it to a new address.
            if _is_replacement(text, index - _REPLACEMENT_LOCAL_BYTES):
                min_start = index - _REPLACEMENT_LOCAL_BYTES + len(_REPLACEMENT)
            else:
                start = _find_local_start(text, index, min_start, classes)
                end = _find_domain_end(text, index + 1, classes) if start < index else 0
                if end and _is_personal_address(text, start, index, end):
                    spans[span_count, 0], spans[span_count, 1] = offsets[row] + start, offsets[row] + end
                    span_count += 1
                    min_start = end
            index = find_byte(text, index + 1, _AT)
    return spans[:span_count]
