"""Inputs for the tests of the quality filters, and access to their tokens."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from shardmill.curation.kernels.bitmasks import PADDING
from shardmill.curation.kernels.character_classes import LINE_BREAK, SPACE
from shardmill.curation.kernels.text_scan import create_text_batch
from shardmill.curation.kernels.token_lexicon import load_lexicon
from shardmill.curation.kernels.tokens import mark_boundaries
from tests.support.steps import load_step, process_texts

FRAGMENTS = [
    *["the", "of", "with", "Cat", "a", "NASA", "42", "5km", "don't", "cannot", "Mr.", "a.org/b-c", "x" * 70, ":-)"],
    *["中文", "ภาษาไทย", "العربية", "Привет", "😀", "é", "。", "…", "...", "•", "—", "“", "’s", "€", "\x00"],
    *["[1]", "[edit]", "[citation needed]", "JavaScript", "Terms of Use", "use cookies", *".,!?-#\"'()[]:/+%="],
    *[" "] * 30,
    *["\n"] * 8,
    *["\n\n", "\r\n", "\r", "\t", "\xa0", "\u2028", "\x85", "\x1c", ". ", ".\n", " " * 70],
]


def _generate_text(random):
    """A few fragments per text make repeated lines and n-grams likely."""
    fragments = [*random.choices(FRAGMENTS, k=random.choice([3, 8, 200])), " "]
    return "".join(random.choices(fragments, k=random.choice([0, 2, 30, 300]))) + random.choice(["a", ".", "é\n"])


TEXT_BATCHES = st.randoms(use_true_random=True).map(lambda random: [_generate_text(random) for _ in range(10)])


def split_tokens(text):
    batch, data = create_text_batch(pa.array([text])), text.encode()
    byte_flags = [batch.flag_table[ord(character)] for character in text for _ in character.encode()]
    flags = np.array(byte_flags + [SPACE | LINE_BREAK] * PADDING, np.uint16)
    mark_boundaries(batch.data, flags, len(data), load_lexicon(), batch.token_boundaries)
    boundaries = np.flatnonzero(np.unpackbits(batch.token_boundaries.view(np.uint8), bitorder="little"))
    return [token for start, end in pairwise(boundaries) if (token := data[start:end].decode()).strip()]


def compute_signals(step_type, texts, **settings):
    """Returns a dictionary of all signals for each text."""
    step = load_step({step_type: {"action": "tag", **settings}})
    return pa.table(process_texts(step, texts).signals).to_pylist()
