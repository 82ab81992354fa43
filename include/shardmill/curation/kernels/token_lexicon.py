"""The exceptions to splitting at punctuation: English abbreviations, fused words, units and emoticons."""

import string
from functools import cache
from typing import NamedTuple

import numpy as np

from shardmill.curation.kernels.bitmasks import (
    ONE,
    Bitmap,
    clear_bit,
    find_lowest_bit,
    find_next_bit,
    find_previous_bit,
    get_following_bits,
    is_bit_set,
    match_block,
    set_bit,
)
from shardmill.curation.kernels.character_classes import JOINER, SPACE, Flags
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.span_tables import Keys, contains_span, create_word_set
from shardmill.curation.kernels.text_scan import PERIOD, match_flags
from shardmill.curation.kernels.utf8 import Bytes

#: No entry is longer.
_MAX_ENTRY_BYTES = 8

_TITLES = "Mr Mrs Ms Messrs Dr Prof Ph Jr St Mt Rev Gen Adm Gov Sen Rep"
_COMPANY_FORMS = "Inc Corp Co co Ltd Bros"
_MONTHS = "Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec"
_STATES = "Ariz Calif Colo Conn Fla Ga Ill Kan Ky La Mass Md Mich Minn Mo Okla Ore Pa Tenn Va Wash Wis"
_LATIN_ABBREVIATIONS = "e.g E.g i.e I.e a.m p.m vs"
_EMOTICON_MOUTHS = ") )) ))) ( (( ((( D P p O o ] / * 3"
_OTHER_TOKENS = "'' 's 'em 'cause ;) ;-) ;D =) =D 8) ): :'( :')"
_NEGATED_VERBS = "ai are ca could did do does had has have is should was were wo would"
_FUSED_WORDS = ["cannot", "gonna", "gotta", "id", "im", *(f"{verb}nt" for verb in _NEGATED_VERBS.split())]
#: The last two bytes of each, as a big-endian integer.
_FUSED_WORD_ENDINGS = tuple(sorted({int.from_bytes(word[-2:].encode()) for word in _FUSED_WORDS}))
_UNITS = "nm mm cm m km in ft mg g kg t lb oz mph kb mb gb KB MB GB TB K M G T am pm"


class Lexicon(NamedTuple):
    #: Each stays one token.
    unsplit_tokens: Keys
    #: Each is two tokens, with no punctuation between them.
    fused_words: Keys
    #: Each is split from a number before it.
    units: Keys


@cache
def load_lexicon() -> Lexicon:
    abbreviations = " ".join([_TITLES, _COMPANY_FORMS, _MONTHS, _STATES, _LATIN_ABBREVIATIONS, *string.ascii_lowercase])
    unsplit_tokens = [f"{word}." for word in abbreviations.split()] + _OTHER_TOKENS.split()
    unsplit_tokens += [f":{nose}{mouth}" for nose in ("", "-") for mouth in _EMOTICON_MOUTHS.split()]
    fused_words = [*_FUSED_WORDS, *map(str.capitalize, _FUSED_WORDS)]
    return Lexicon(*map(create_word_set, (unsplit_tokens, fused_words, _UNITS.split())))


@compile_subroutine
def split_fused_words(text: Bytes, block: int, boundaries: Bitmap, fused_words: Keys) -> None:
    """Split words such as `cannot` and `dont`. Few tokens have their last two letters, so few are looked up."""
    pending = np.uint64(0)
    for ending in _FUSED_WORD_ENDINGS:
        first_letters = match_block(text, block, 0xDF, ending >> 8 & 0xDF)
        pending |= first_letters & match_block(text, block + 1, 0xFF, ending & 0xFF)
    pending &= get_following_bits(boundaries, block, 2)
    while pending:
        index = block + find_lowest_bit(pending)
        start, end = find_previous_bit(boundaries, index), index + 2
        if contains_span(fused_words, text, start, end):
            set_bit(boundaries, index if text[index] == ord("n") else (start + end + 1) // 2)
        pending &= pending - ONE


@compile_subroutine
def _join_tokens(text: Bytes, flags: Flags, index: int, boundaries: Bitmap, unsplit_tokens: Keys) -> None:
    """Restore the entry of `unsplit_tokens` that the period at `index` ends, or that another character starts."""
    start = end = index
    if text[index] == PERIOD and index and not flags[index - 1] & SPACE:
        start = end = find_previous_bit(boundaries, index - 1)
    while end - start < _MAX_ENTRY_BYTES and not flags[end] & SPACE:
        end = find_next_bit(boundaries, end + 1)
        if end - start <= _MAX_ENTRY_BYTES and contains_span(unsplit_tokens, text, start, end):
            for position in range(start + 1, end):
                clear_bit(boundaries, position)


@compile_subroutine
def join_entries(text: Bytes, flags: Flags, block: int, boundaries: Bitmap, unsplit_tokens: Keys) -> None:
    pending = match_flags(flags, block, JOINER) & ~match_flags(flags, block + 1, SPACE)
    pending |= match_block(text, block, 0xFF, ord(")")) & match_block(text, block + 1, 0xFF, ord(":"))
    pending = (pending | match_block(text, block, 0xFF, PERIOD)) & boundaries[block >> 6]
    while pending:
        index = block + find_lowest_bit(pending)
        if is_bit_set(boundaries, index):
            _join_tokens(text, flags, index, boundaries, unsplit_tokens)
        pending &= pending - ONE
