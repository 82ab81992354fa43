"""Threshold rules, which turn a filter's signals into drop reasons."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.config.steps.base import FilterSettings
from shardmill.curation.histograms import SignalHistogram, Thresholds, create_histogram
from shardmill.curation.kernels.text_scan import TextBatch, create_text_batch
from shardmill.curation.processor import ProcessorOutput

#: By name. NaN means that the signal was not computed for the row, and fails no rule.
type Signals = Mapping[str, NDArray[np.float64]]


class Rule(NamedTuple):
    """A document fails if its `signal` is under `minimum` or over `maximum`. With neither, the rule is off."""

    name: str
    signal: str
    minimum: float | None = None
    maximum: float | None = None


class SignalGroup(NamedTuple):
    """Signals that one kernel computes together."""

    names: Sequence[str]
    #: Called with the batch, the rows to measure, an array with a column for each of `names`, and `arguments`.
    kernel: Callable[..., None]
    arguments: tuple[object, ...] = ()


def _find_failed_rules(rules: Sequence[Rule], signals: Signals, row_count: int) -> NDArray[np.int8]:
    """Return the index of the first rule that each row fails, or -1."""
    indices = np.full(row_count, -1, np.int8)
    for index, rule in reversed(list(enumerate(rules))):
        if rule.minimum is not None and rule.signal in signals:
            indices[signals[rule.signal] < rule.minimum] = index
        if rule.maximum is not None and rule.signal in signals:
            indices[signals[rule.signal] > rule.maximum] = index
    return indices


def _compute_signals(
    batch: TextBatch, groups: Iterable[SignalGroup], rules: Sequence[Rule], skip_dropped: bool
) -> Signals:
    """`groups` are in the order of their rules. `skip_dropped` skips the rows that fail an earlier group's rule."""
    signals: dict[str, NDArray[np.float64]] = {}
    row_count = len(batch.offsets) - 1
    for names, kernel, arguments in groups:
        rows = np.flatnonzero(_find_failed_rules(rules if skip_dropped else [], signals, row_count) < 0)
        values = np.full((row_count, len(names)), np.nan)
        kernel(batch, rows, values, *arguments)
        signals.update(zip(names, values.T, strict=True))
    return signals


def _create_histograms(rules: Sequence[Rule], signals: Signals, settings: FilterSettings) -> dict[str, SignalHistogram]:
    """Return one for each signal that a rule compares."""
    minimums = {rule.signal: rule.minimum for rule in rules if rule.minimum is not None}
    maximums = {rule.signal: rule.maximum for rule in rules if rule.maximum is not None}
    return {
        name: create_histogram(signals[name], Thresholds(minimums.get(name), maximums.get(name), type_name == "int"))
        for name, type_name in settings.signal_types.items()
        if name in minimums or name in maximums
    }


def apply_rules(rules: Sequence[Rule], signals: Signals, settings: FilterSettings) -> ProcessorOutput:
    columns = {}
    for name, type_name in settings.signal_types.items():
        column = pa.array(signals[name], from_pandas=True)
        columns[name] = column.cast(pa.int64()) if type_name == "int" else column
    indices = _find_failed_rules(rules, signals, len(column))
    reasons = pa.array([rule.name for rule in rules]).take(pa.array(indices, mask=indices < 0))
    return ProcessorOutput(columns, reasons, histograms=_create_histograms(rules, signals, settings))


def filter_texts(
    texts: pa.ChunkedArray, groups: Iterable[SignalGroup], rules: Sequence[Rule], settings: FilterSettings
) -> ProcessorOutput:
    signals = _compute_signals(create_text_batch(texts), groups, rules, skip_dropped=settings.action == "drop")
    return apply_rules(rules, signals, settings)
