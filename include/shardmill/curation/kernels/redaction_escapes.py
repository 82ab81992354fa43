"""Decodes the escapes of URLs, HTML and source code, without moving any byte of an address."""

from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.redaction import (
    BACKSLASH,
    BLANK,
    DOT,
    UNDERSCORE,
    find_byte,
    get_byte,
    is_alphanumeric,
    is_digit,
)
from shardmill.curation.kernels.utf8 import Bytes, Offsets

_AT, _PERCENT, _AMPERSAND = b"@%&"
#: Of U+FF20, the full-width at sign.
_WIDE_AT_SIGN = tuple("\uff20".encode())
_LEAD_BYTES = (_PERCENT, _AMPERSAND, BACKSLASH, _WIDE_AT_SIGN[0])
#: An escape of one of these may be inside an address.
_ADDRESS_SYMBOLS = tuple(b"+-._")


@compile_subroutine
def _parse_digits(text: Bytes, start: int, length: int, base: int) -> int:
    """Return -1 unless there are `length` digits at `start`."""
    value = 0
    for index in range(start, start + length):
        byte = get_byte(text, index)
        digit = byte - 0x30 if is_digit(byte) else (byte | 0x20) - 0x57 if 0x61 <= byte | 0x20 <= 0x66 else base
        if digit >= base:
            return -1
        value = value * base + digit
    return value


@compile_subroutine
def _parse_escape(text: Bytes, index: int) -> tuple[int, int]:
    """Return the code point, or -1, and the length of an escape such as `%40`, `&#64;`, `&#x40;` or `\\u0040`."""
    lead, second, third = text[index], get_byte(text, index + 1), get_byte(text, index + 2)
    if lead == _PERCENT:
        # In `%24.5.12.7` and `%192.0.2.1`, an address follows a percent sign.
        starts_address = is_digit(third) and (second == ord("1") or get_byte(text, index + 3) == DOT)
        return -1 if starts_address else _parse_digits(text, index + 1, 2, 16), 3
    if lead == BACKSLASH:
        return (_AT, 2) if second == _AT else (_parse_digits(text, index + 2, 4, 16) if second == ord("u") else -1, 6)
    if lead == _AMPERSAND and second == ord("#"):
        start, base = (index + 3, 16) if third == ord("x") else (index + 2, 10)
        digit_count = 2 + (get_byte(text, start + 2) != ord(";"))
        is_closed = get_byte(text, start + digit_count) == ord(";")
        return _parse_digits(text, start, digit_count, base) if is_closed else -1, start + digit_count + 1 - index
    is_wide = lead == _WIDE_AT_SIGN[0] and second == _WIDE_AT_SIGN[1] and third == _WIDE_AT_SIGN[2]
    return _AT if is_wide else -1, 3


@compile_kernel
def decode_escapes(data: Bytes, offsets: Offsets) -> Bytes:
    """Return a copy in which each escape of an ASCII symbol is padding, and then the symbol.

    The padding is spaces, except before `@`: underscores continue a local part, but are not one alone.
    """
    decoded = data.copy()
    for row in range(len(offsets) - 1):
        text, output = data[offsets[row] : offsets[row + 1]], decoded[offsets[row] : offsets[row + 1]]
        for lead in _LEAD_BYTES:
            index = find_byte(text, 0, lead)
            while index < len(text):
                code_point, length = _parse_escape(text, index)
                if 0 <= code_point < 0x80 and not is_alphanumeric(code_point) and code_point not in _ADDRESS_SYMBOLS:
                    output[index : index + length - 1] = UNDERSCORE if code_point == _AT else BLANK
                    output[index + length - 1] = code_point
                index = find_byte(text, index + 1, lead)
    return decoded
