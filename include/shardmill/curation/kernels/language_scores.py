"""py3langid's naive Bayes classifier: an automaton finds byte n-grams, and their weights are summed per class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.jit import compile_kernel, inline_kernel
from shardmill.curation.kernels.utf8 import Bytes, Offsets

#: The model's float16 weights are multiples of its inverse, so int16 holds them exactly. numba has no float16.
WEIGHT_SCALE = 512
#: Each transition is a cache miss. Those of this many segments of a text overlap.
LANE_COUNT = 16
MAX_TABULATED_COUNT = 63


class LanguageTables(NamedTuple):
    #: The next state, at `256 * row + byte`.
    transitions: NDArray[np.uint32]
    #: By state: its row of `transitions`.
    rows: NDArray[np.uint16]
    #: By state: the feature that ends there, or -1.
    features: NDArray[np.int32]
    #: By feature and class: the log likelihood times WEIGHT_SCALE.
    weights: NDArray[np.int16]


@inline_kernel
def _get_next_state(tables: LanguageTables, state: np.uint32, byte: np.uint8) -> np.uint32:
    return tables.transitions[np.uint64(tables.rows[state]) * np.uint64(256) + byte]


@compile_kernel
def _run_automaton(text: Bytes, tables: LanguageTables, states: NDArray[np.uint32]) -> None:
    """Set `states[i + 1]` to the state after `text[i]`."""
    lane_length = len(text) // LANE_COUNT
    states[: len(text) + 1] = 0
    for step in range(lane_length):
        for lane in range(LANE_COUNT):
            index = np.uint64(lane * lane_length + step)
            states[index + np.uint64(1)] = _get_next_state(tables, states[index], text[index])
    # Each lane began in the initial state. From its true first state, it converges within one n-gram's length.
    for lane in range(1, LANE_COUNT):
        for position in range(lane * lane_length, (lane + 1) * lane_length):
            state = _get_next_state(tables, states[position], text[position])
            if state == states[position + 1]:
                break
            states[position + 1] = state
    for position in range(LANE_COUNT * lane_length, len(text)):
        states[position + 1] = _get_next_state(tables, states[position], text[position])


@compile_kernel
def sum_feature_weights(data: Bytes, offsets: Offsets, tables: LanguageTables) -> NDArray[np.float32]:
    """Return the sum of `log1p(count) * weight` over each text's features, by text and class."""
    features, weights = tables.features, tables.weights
    sums = np.zeros((len(offsets) - 1, weights.shape[1]), np.float32)
    max_length = 0
    for text in range(len(sums)):
        max_length = max(max_length, offsets[text + 1] - offsets[text])
    states, found = np.empty(max_length + 1, np.uint32), np.empty(max_length + 1, np.int32)
    # The last element counts the states with no feature, which saves an unpredictable branch.
    counts = np.zeros(len(weights) + 1, np.int32)
    logarithms = np.empty(MAX_TABULATED_COUNT + 1)
    for count in range(len(logarithms)):
        logarithms[count] = np.log1p(count)
    for text in range(len(sums)):
        text_bytes, text_sums, found_count = data[offsets[text] : offsets[text + 1]], sums[text], 0
        _run_automaton(text_bytes, tables, states)
        for position in range(len(text_bytes)):
            found[position] = features[states[position + 1]]
        counts[-1] = 1
        for position in range(len(text_bytes)):
            feature = found[found_count] = found[position]
            found_count += counts[feature] == 0
            counts[feature] += 1
        for feature in found[:found_count]:
            count, counts[feature] = counts[feature], 0
            factor = np.float32((logarithms[count] if count < len(logarithms) else np.log1p(count)) / WEIGHT_SCALE)
            for index in range(len(text_sums)):
                text_sums[index] += factor * np.float32(weights[feature, index])
    return sums
