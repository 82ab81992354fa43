"""The character classes of the quality filters, as flags. They follow from Unicode's categories and names."""

import re
import string
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import ONE, find_lowest_bit, match_block
from shardmill.curation.kernels.jit import compile_kernel
from shardmill.curation.kernels.utf8 import Bytes, decode_code_point

type Flags = NDArray[np.uint16]

SPACE = 1 << 0
LINE_BREAK = 1 << 1
LETTER = 1 << 2
DIGIT = 1 << 3
#: A letter of a script without case has both.
LOWER = 1 << 4
UPPER = 1 << 5
CASED = LOWER | UPPER
#: A token with such a character counts as a word.
WORD = 1 << 6
#: Unicode's category P.
PUNCTUATION = 1 << 7
#: Ends a sentence.
TERMINAL = 1 << 8
QUOTE = 1 << 9
#: Becomes a token: at the start of a word, at its end, inside it in some contexts, or anywhere.
PREFIX = 1 << 10
SUFFIX = 1 << 11
INFIX = 1 << 12
SYMBOL = 1 << 13
#: Becomes a token after a number.
UNIT = 1 << 14
#: May start an emoticon or a shortened word.
JOINER = 1 << 15

_BLOCK_SIZE = 64
_TERMINAL_NAME = re.compile(r"(?!INVERTED).*(FULL STOP|(QUESTION|EXCLAMATION) MARK|DANDA|INTERROBANG)")
#: Sentence ends that their names do not identify: Myanmar, Khmer, Ol Chiki, Meetei Mayek and Javanese.
_OTHER_TERMINALS = "\u104a\u104b\u17d4\u17d5\u1c7e\u1c7f\uabeb\ua9c8\ua9c9"
#: spaCy treats the letters and marks of other scripts without case like unknown symbols.
_CASELESS_SCRIPT_NAME = re.compile("ARABIC|BENG|CJK|DEVA|HANGUL|HEBREW|HIRA|IDEOGRAPHIC|KANN|KATA|SINH|TAMIL|TELU")
_QUOTES = "\"'`\xb4\xab\xbb\u2018\u2019\u201a\u201c\u201d\u201e"
_ELLIPSIS, _DASHES = "\u2026", "\u2013\u2014"

#: By code point. A block is filled when a text first uses it, since all of them would take seconds.
_flag_table = np.zeros(0x110000, np.uint16)


def _compute_flags(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    is_punctuation = category[0] == "P"
    is_wide_punctuation = is_punctuation and unicodedata.east_asian_width(character) in "WF"
    is_terminal = (is_punctuation and bool(_TERMINAL_NAME.match(name))) or character in _OTHER_TERMINALS
    is_caseless = category in ("Lo", "Lm", "Mn", "Mc") and bool(_CASELESS_SCRIPT_NAME.match(name))
    is_quote = character in _QUOTES or (is_wide_punctuation and category in ("Ps", "Pe"))
    is_symbol = category == "So" or character == _ELLIPSIS
    is_currency = character in "$\xa3\xa5" or (category == "Sc" and character > "\xff")
    # Beyond ASCII: inverted marks, the middle dot, and the separators of CJK, Arabic and Devanagari.
    is_separator = character in "!#&()*,:;<>?[]_{}\xa1\xb7\xbf、。\uff01\uff0c\uff1a\uff1b\uff1f\uff5e،؛؟\u06d4।"
    is_affix = is_separator or is_quote or is_symbol or character in _DASHES
    is_word = not (category == "Cc" or is_terminal or is_quote or character in string.punctuation + _ELLIPSIS + _DASHES)
    conditions = {
        SPACE: character.isspace(),
        LINE_BREAK: character.splitlines() == [""],
        LETTER: character.isalpha(),
        DIGIT: character.isdecimal(),
        LOWER: category == "Ll" or is_caseless,
        UPPER: category == "Lu" or is_caseless,
        WORD: is_word and not is_wide_punctuation,
        PUNCTUATION: is_punctuation,
        TERMINAL: is_terminal,
        QUOTE: is_quote,
        PREFIX: is_affix or is_currency or character in "%+=\xa7",
        SUFFIX: is_affix,
        INFIX: is_symbol or character in "*+,-./:<=>^~" + _DASHES,
        SYMBOL: is_symbol,
        UNIT: is_currency or character in "%+",
        JOINER: character in ":;='8",
    }
    return sum(flag for flag, is_set in conditions.items() if is_set)


@cache
def _fill_block(block_index: int) -> None:
    start = block_index * _BLOCK_SIZE
    _flag_table[start : start + _BLOCK_SIZE] = [_compute_flags(chr(start + index)) for index in range(_BLOCK_SIZE)]


@compile_kernel
def _mark_used_blocks(data: Bytes, length: int, is_used: NDArray[np.bool_]) -> None:
    for start in range(0, length, 64):
        lead_bytes = match_block(data, start, 0xC0, 0xC0)
        while lead_bytes:
            is_used[decode_code_point(data, start + find_lowest_bit(lead_bytes))[0] // _BLOCK_SIZE] = True
            lead_bytes &= lead_bytes - ONE


def load_flag_table(data: Bytes, length: int) -> Flags:
    """Return the flags by code point, for ASCII and the characters of `data[:length]`, which zeros must follow."""
    is_used = np.zeros(len(_flag_table) // _BLOCK_SIZE, np.bool_)
    is_used[: 0x80 // _BLOCK_SIZE] = True
    _mark_used_blocks(data, length, is_used)
    for block_index in np.flatnonzero(is_used).tolist():
        _fill_block(block_index)
    return _flag_table
