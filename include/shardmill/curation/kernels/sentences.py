"""Counts sentences as spaCy's rule-based sentencizer does when it is given one line at a time."""

from shardmill.curation.kernels.bitmasks import Bitmap, is_bit_set
from shardmill.curation.kernels.character_classes import PUNCTUATION, TERMINAL, Flags
from shardmill.curation.kernels.jit import compile_subroutine
from shardmill.curation.kernels.text_scan import BLANK, NEWLINE, find_character_end, find_flag
from shardmill.curation.kernels.token_lexicon import Lexicon
from shardmill.curation.kernels.tokens import mark_boundaries
from shardmill.curation.kernels.utf8 import Bytes


@compile_subroutine
def count_sentence_breaks(text: Bytes, flags: Flags, length: int, lexicon: Lexicon, boundaries: Bitmap) -> int:
    """Count the terminal punctuation tokens that more than punctuation follows in their line."""
    mark_boundaries(text, flags, length, lexicon, boundaries)
    break_count, start = 0, find_flag(flags, 0, length, TERMINAL)
    while start < length:
        index = find_character_end(text, start)
        if is_bit_set(boundaries, start) and is_bit_set(boundaries, index):
            # A single blank only separates tokens. Any other space is a token, and so starts a sentence.
            while index < length and (flags[index] & PUNCTUATION or text[index] == BLANK != text[index - 1]):
                index += 1
            break_count += index < length and text[index] != NEWLINE
        start = find_flag(flags, index, length, TERMINAL)
    return break_count
