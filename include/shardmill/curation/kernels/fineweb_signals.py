"""Computes the signals of `fineweb`: one row of `signals` for each of `rows`."""

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.character_classes import TERMINAL
from shardmill.curation.kernels.jit import compile_kernel
from shardmill.curation.kernels.span_tables import group_keys, hash_span, measure_duplicates
from shardmill.curation.kernels.text_scan import (
    NEWLINE,
    TextBatch,
    count_bytes,
    count_characters,
    find_byte,
    load_document,
    strip_spaces,
)
from shardmill.curation.kernels.token_lexicon import Lexicon
from shardmill.curation.kernels.tokens import count_tokens, mark_boundaries


@compile_kernel
def measure_lines(
    batch: TextBatch, rows: NDArray[np.int64], signals: NDArray[np.float64], short_line_length: int
) -> None:
    """The signals are the fractions of punctuated lines, of short lines, and of characters in duplicate lines."""
    capacity = batch.max_length // 2 + 1
    keys, lengths, groups = np.empty(capacity, np.uint64), np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    for row in rows:
        text, length = batch.data[batch.offsets[row] :], load_document(batch, row)
        line_count = punctuated_count = short_count = character_count = start = 0
        while start < length:
            end = find_byte(text, start, length, NEWLINE)
            line_length = count_characters(text, start, end)
            character_count += line_length
            if strip_spaces(batch.flags, start, end)[0] < end:
                keys[line_count], lengths[line_count] = hash_span(text, start, end), line_length
                line_count += 1
                punctuated_count += batch.flags[end - 1] & TERMINAL != 0
                short_count += line_length <= short_line_length
            start = end + 1
        group_keys(keys, line_count, groups)
        signals[row, 0] = punctuated_count / max(line_count, 1)
        signals[row, 1] = short_count / max(line_count, 1)
        signals[row, 2] = measure_duplicates(groups, lengths, line_count)[1] / max(character_count, 1)


@compile_kernel
def measure_newlines(batch: TextBatch, rows: NDArray[np.int64], signals: NDArray[np.float64], lexicon: Lexicon) -> None:
    """The signal is the number of newlines per token."""
    for row in rows:
        text, length = batch.data[batch.offsets[row] :], load_document(batch, row)
        mark_boundaries(text, batch.flags, length, lexicon, batch.token_boundaries)
        token_count = count_tokens(batch.flags, length, batch.token_boundaries)
        signals[row, 0] = count_bytes(text, 0, length, 0xFF, NEWLINE) / max(token_count, 1)
