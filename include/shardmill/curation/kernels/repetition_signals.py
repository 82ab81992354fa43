"""Computes the signals of `gopher_repetition`: one row of `signals` for each of `rows`."""

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.bitmasks import ONE, PADDING, find_lowest_bit, make_low_mask, match_block
from shardmill.curation.kernels.character_classes import SPACE, Flags
from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.span_tables import (
    Indices,
    Keys,
    combine_keys,
    group_keys,
    hash_span,
    measure_duplicates,
)
from shardmill.curation.kernels.text_scan import (
    NEWLINE,
    TextBatch,
    count_characters,
    find_character_end,
    find_character_start,
    load_document,
)
from shardmill.curation.kernels.token_lexicon import Lexicon
from shardmill.curation.kernels.tokens import list_tokens, mark_boundaries
from shardmill.curation.kernels.utf8 import Bytes, decode_code_point

_MAX_TOP_SIZE, _MAX_SIZE = 4, 10


@compile_subroutine
def _strip_text(text: Bytes, length: int, flag_table: Flags) -> tuple[int, int]:
    """Most documents need no other flags, so this is faster than `load_document` and `strip_spaces`."""
    start, end = 0, length
    while start < end and flag_table[decode_code_point(text, start)[0]] & SPACE:
        start = find_character_end(text, start)
    while start < end and flag_table[decode_code_point(text, find_character_start(text, end))[0]] & SPACE:
        end = find_character_start(text, end)
    return start, end


@compile_subroutine
def _hash_segments(
    text: Bytes, start: int, end: int, min_newlines: int, is_ascii: bool, keys: Keys, lengths: Indices
) -> int:
    """Split at each run of at least `min_newlines` newlines, 1 or 2, and return the number of segments."""
    count, next_newline = 0, min_newlines - 1
    for block in range(start, end + 1, 64):
        separators = match_block(text, block, 0xFF, NEWLINE) & match_block(text, block + next_newline, 0xFF, NEWLINE)
        if end - block < 64:
            separators = separators & make_low_mask(end - block) | ONE << np.uint64(end - block)
        while separators:
            index = block + find_lowest_bit(separators)
            separators &= separators - ONE
            keys[count] = hash_span(text, start, max(start, index))
            lengths[count] = index - start if is_ascii else count_characters(text, start, index)
            # The rest of a run gives no segment. The first and the last segment may be empty.
            count += (index > start) | (count == 0) | (index == end)
            start = index + min_newlines
    return count


@compile_kernel
def measure_segments(batch: TextBatch, rows: NDArray[np.int64], signals: NDArray[np.float64]) -> None:
    """The signals are the duplicate paragraphs by count and by characters, and then the same for lines."""
    capacity = batch.max_length // 2 + 3
    keys, lengths, groups = np.empty(capacity, np.uint64), np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    for row in rows:
        text, length = batch.data[batch.offsets[row] :], batch.offsets[row + 1] - batch.offsets[row]
        character_count = count_characters(text, 0, length)
        for column in (0, 2):
            start, end = (0, length) if column else _strip_text(text, length, batch.flag_table)
            count = _hash_segments(text, start, end, 1 if column else 2, character_count == length, keys, lengths)
            group_keys(keys, count, groups)
            duplicate_count, duplicate_length = measure_duplicates(groups, lengths, count)
            signals[row, column] = duplicate_count / count
            signals[row, column + 1] = duplicate_length / max(character_count, 1)


@compile_subroutine
def _hash_tokens(
    text: Bytes, starts: Indices, ends: Indices, count: int, is_ascii: bool, keys: Keys, totals: Indices
) -> None:
    """`totals[i]` is the number of characters in the tokens before token `i`."""
    total = totals[0] = 0
    for index in range(count):
        start, end = starts[index], ends[index]
        total += end - start if is_ascii else count_characters(text, start, end)
        keys[index], totals[index + 1] = hash_span(text, start, end), total


@compile_subroutine
def _get_first_index(groups: Indices, index: int) -> int:
    group = groups[np.uint64(index)]
    return index if group < 0 else group


@compile_subroutine
def _measure_top_ngram(groups: Indices, positions: Indices, count: int, totals: Indices, size: int) -> int:
    """Return the commonest n-gram's length, with spaces, times its count. Of equally common ones, it is the first."""
    position, occurrence_count = 0, 1
    for index in range(count):
        if -groups[index] > occurrence_count:
            position, occurrence_count = positions[index], -groups[index]
    return (totals[position + size] - totals[position] + size - 1) * occurrence_count


@compile_subroutine
def _measure_repeats(groups: Indices, positions: Indices, count: int, totals: Indices, size: int, is_seen: Keys) -> int:
    """Return the length, without spaces, of the repeated n-grams. The scan skips past each repeat."""
    repeated_length = next_position = 0
    for index in range(count):
        position, is_seen[index] = positions[index], 0
        first = np.uint64(_get_first_index(groups, index))
        is_scanned = position >= next_position
        is_repeat = is_scanned & (is_seen[first] != 0)
        is_seen[first] |= is_scanned
        next_position = max(next_position, is_repeat * (position + size))
        repeated_length += is_repeat * (totals[np.uint64(position + size)] - totals[np.uint64(position)])
    return repeated_length


@compile_subroutine
def _extend_ngrams(groups: Indices, positions: Indices, count: int, keys: Keys) -> int:
    """Keep the n-grams that can be repeated when one token longer: those whose two shorter n-grams both are."""
    kept_count = 0
    for index in range(count - 1):
        keys[np.uint64(kept_count)] = index
        are_repeated = (groups[index] != -1) & (groups[index + 1] != -1)
        kept_count += are_repeated & (positions[index + 1] == positions[index] + 1)
    for kept_index in range(kept_count):
        index = int(np.int64(keys[kept_index]))
        keys[kept_index] = _get_first_index(groups, index) << 32 | _get_first_index(groups, index + 1)
        positions[kept_index] = positions[np.uint64(index)]
    return kept_count


@compile_kernel
def measure_ngrams(
    batch: TextBatch,
    rows: NDArray[np.int64],
    signals: NDArray[np.float64],
    lexicon: Lexicon,
    limits: NDArray[np.float64],
) -> None:
    """The signals are those of the 2-grams to the 10-grams. A row ends at the first that is over its limit."""
    capacity = batch.max_length + PADDING
    keys, totals = np.empty(capacity, np.uint64), np.empty(capacity, np.int32)
    positions, groups = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    for row in rows:
        text, length = batch.data[batch.offsets[row] :], load_document(batch, row)
        character_count = count_characters(text, 0, length)
        mark_boundaries(text, batch.flags, length, lexicon, batch.token_boundaries)
        starts, ends = positions, groups  # They share memory, which matters for a very long document.
        token_count = list_tokens(batch.flags, length, batch.token_boundaries, starts, ends)
        _hash_tokens(text, starts, ends, token_count, character_count == length, keys, totals)
        count = max(token_count - 1, 0)
        for index in range(count):
            keys[index], positions[index] = combine_keys(keys[index], keys[index + 1]), index
        for size in range(2, _MAX_SIZE + 1):
            group_keys(keys, count, groups)
            if token_count < size:
                covered_length = 0
            elif size <= _MAX_TOP_SIZE:
                covered_length = _measure_top_ngram(groups, positions, count, totals, size)
            else:
                covered_length = _measure_repeats(groups, positions, count, totals, size, keys)
            signals[row, size - 2] = covered_length / max(character_count, 1)
            if signals[row, size - 2] > limits[size - 2]:
                break
            count = _extend_ngrams(groups, positions, count, keys)
