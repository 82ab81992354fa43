"""Edits documents with C4's line rules, and counts the sentences that remain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import PADDING
from shardmill.curation.kernels.c4_lines import (
    CURLY_BRACKET,
    KEPT,
    LOREM_IPSUM,
    OUTCOME_NAMES,
    LineRules,
    copy_bytes,
    edit_line,
)
from shardmill.curation.kernels.jit import compile_kernel
from shardmill.curation.kernels.sentences import count_sentence_breaks
from shardmill.curation.kernels.text_scan import (
    NEWLINE,
    TextBatch,
    classify_bytes,
    find_line_end,
    load_document,
    strip_spaces,
)
from shardmill.curation.kernels.token_lexicon import Lexicon, load_lexicon
from shardmill.curation.kernels.utf8 import Bytes, Offsets


class EditedBatch(NamedTuple):
    data: Bytes
    offsets: Offsets
    #: By row, and by index into OUTCOME_NAMES.
    line_counts: NDArray[np.int64]
    #: NaN for a row that was skipped. Its text is empty.
    sentence_counts: NDArray[np.float64]


@compile_kernel
def _edit_rows(
    batch: TextBatch, rules: LineRules, lexicon: Lexicon, skip_dropped: bool, buffer: Bytes, output: EditedBatch
) -> None:
    flags = batch.flags
    for row in range(len(batch.offsets) - 1):
        text, length = batch.data[batch.offsets[row] :], load_document(batch, row)
        line_counts = output.line_counts[row]
        line_start = buffer_length = 0
        while line_start < length:
            line_end, next_start = find_line_end(text, flags, line_start, length)
            start, end = strip_spaces(flags, line_start, line_end)
            outcome, edited_end = edit_line(text, flags, start, end, buffer, buffer_length, rules)
            line_counts[outcome] += 1
            if outcome == KEPT:
                buffer[edited_end], buffer_length = NEWLINE, edited_end + 1
            line_start = next_start
        start = end = 0
        if not (skip_dropped and line_counts[LOREM_IPSUM] + line_counts[CURLY_BRACKET]):
            length = max(buffer_length - 1, 0)
            classify_bytes(buffer, length, batch.flag_table, flags)
            break_count = count_sentence_breaks(buffer, flags, length, lexicon, batch.token_boundaries)
            output.sentence_counts[row] = line_counts[KEPT] + break_count
            start, end = strip_spaces(flags, 0, length)
        output.offsets[row + 1] = copy_bytes(buffer, start, end, output.data, output.offsets[row])


def edit_documents(batch: TextBatch, rules: LineRules, skip_dropped: bool) -> EditedBatch:
    """`skip_dropped` skips the text and sentences of the rows that `lorem_ipsum` or `curly_bracket` drops."""
    row_count = len(batch.offsets) - 1
    output = EditedBatch(
        np.empty_like(batch.data),
        np.zeros_like(batch.offsets),
        np.zeros((row_count, len(OUTCOME_NAMES)), np.int64),
        np.full(row_count, np.nan),
    )
    _edit_rows(batch, rules, load_lexicon(), skip_dropped, np.zeros(batch.max_length + PADDING, np.uint8), output)
    return output
