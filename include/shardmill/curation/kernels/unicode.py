"""Tables of character properties. Kernels take them as arguments, since numba does not cache large globals."""

import sys
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.utf8 import Bytes, Offsets

#: LETTER includes digits, and SYMBOL punctuation. UNSPACED is a letter of a script that has no spaces between words.
SYMBOL, LETTER, UNSPACED, MARK, SPACE, INVISIBLE, APOSTROPHE = range(7)
#: The code points from here on are ideographs, invisible, private or unassigned.
FOLDED_CODE_POINT_COUNT = 0x20000
#: A character is not folded if its UTF-8 would grow by a larger factor. Hangul syllables reach it.
MAX_FOLD_EXPANSION = 3

_UNSPACED_RANGES = [
    (0x0E00, 0x0FFF),  # Thai, Lao, Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3000, 0x312F),  # Kana, Bopomofo
    (0x31A0, 0xA4CF),  # Han, Yi
    (0xA980, 0xA9DF),  # Javanese
    (0xF900, 0xFAFF),  # Han compatibility forms
    (0xFF66, 0xFF9D),  # Half-width kana
    (0x1AFF0, 0x1B16F),  # Historic kana
]
_APOSTROPHES = "'\u2018\u2019\u02bc\uff07"


def _list_characters() -> str:
    """Return the folded code points in order, with `?` for each surrogate."""
    code_points = np.arange(FOLDED_CODE_POINT_COUNT, dtype="<u4")
    code_points[0xD800:0xE000] = ord("?")
    return code_points.tobytes().decode("utf-32-le")


@cache
def get_character_classes() -> NDArray[np.uint8]:
    """Return the class of each code point."""
    categories = np.frombuffer("".join(map(unicodedata.category, _list_characters())).encode(), "S2")
    major_categories = categories.view("S1")[::2]
    classes = np.full(sys.maxunicode + 1, SYMBOL, np.uint8)
    folded_classes = classes[:FOLDED_CODE_POINT_COUNT]
    folded_classes[np.isin(major_categories, [b"L", b"N"])] = LETTER
    for first, last in _UNSPACED_RANGES:
        block = slice(first, last + 1)
        classes[block][(classes[block] == LETTER) & (categories[block] != b"Nd")] = UNSPACED
    folded_classes[major_categories == b"M"] = MARK
    folded_classes[(major_categories == b"Z") | (categories == b"Cc")] = SPACE
    folded_classes[categories == b"Cf"] = INVISIBLE
    classes[0x20000:0x40000] = UNSPACED
    classes[0xFE00:0xFE10] = classes[0xE0100:0xE01F0] = INVISIBLE  # Variation selectors
    classes[0xFF9E:0xFFA0] = MARK  # Half-width voicing marks
    classes[[0x1361, 0x200B]] = SPACE  # The Ethiopic wordspace, and the zero width space
    classes[0x2139] = SYMBOL  # An emoji in a category of letters
    classes[list(map(ord, _APOSTROPHES))] = APOSTROPHE
    return classes


@cache
def get_folded_characters() -> tuple[Bytes, Offsets]:
    """Return the UTF-8 of each code point below FOLDED_CODE_POINT_COUNT, case-folded and in NFKD.

    Every space becomes U+0020, and every apostrophe U+0027. The entry of a symbol is empty, since NFKD would turn
    some into letters, except for ASCII and its full-width forms.
    """
    classes = get_character_classes()[:FOLDED_CODE_POINT_COUNT]
    code_points = np.frombuffer(_list_characters().encode("utf-32-le"), "<u4").copy()
    code_points[classes == SPACE], code_points[classes == APOSTROPHE] = ord(" "), ord("'")
    code_points[0x130] = ord("i")  # Its case folding would add a combining dot.
    code_points[(classes == SYMBOL) & (code_points >= 0x80) & ((code_points < 0xFF01) | (code_points > 0xFF5E))] = 0
    # One call folds them all, with a line feed after each.
    text = (code_points.astype("<u8") | ord("\n") << 32).tobytes().decode("utf-32-le").replace("\0", "")
    folded = np.frombuffer(unicodedata.normalize("NFKD", text).casefold().encode(), np.uint8)
    ends = np.flatnonzero(folded == ord("\n")) - np.arange(len(code_points))
    data = np.frombuffer(folded.tobytes().replace(b"\n", b""), np.uint8)
    return data, np.concatenate([[0], ends], dtype=np.int32)
