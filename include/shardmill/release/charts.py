"""The geometry of the report's histograms. A position is a fraction of the chart's width."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

MAX_TICK_COUNT = 5


class Bin(NamedTuple):
    label: str
    total: int
    #: Those of `total` that are published, or that are outside a threshold.
    highlighted: int


class Histogram(NamedTuple):
    """All bins are drawn with the same width."""

    bins: list[Bin]
    ticks: list[tuple[float, str]]
    threshold_positions: list[float]


def format_value(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) and abs(value) < 1e15 else f"{value:.12g}"


def _make_histogram(
    edges: Sequence[float], labels: Sequence[str], counts: Sequence[list[int]], thresholds: Iterable[float] = ()
) -> Histogram:
    """`labels` are those of `edges`. A threshold outside `edges` has no line."""
    positions, step = np.linspace(0, 1, len(edges)), -(-(len(edges) - 1) // (MAX_TICK_COUNT - 1))
    bins = [Bin(f"{low} to {high}", *pair) for (low, high), *pair in zip(pairwise(labels), *counts, strict=True)]
    lines = [float(np.interp(value, edges, positions)) for value in thresholds if edges[0] <= value <= edges[-1]]
    return Histogram(bins, list(zip(positions.tolist(), labels, strict=True))[::step], lines)


def make_length_histogram(before: list[int], after: list[int]) -> Histogram:
    """The counts are by power of two."""
    powers = np.flatnonzero(before)
    start, stop = int(powers[0]), int(powers[-1]) + 1
    labels = [f"{2**power} {unit}" for unit in ("B", "KiB", "MiB", "GiB") for power in range(10)]
    return _make_histogram(range(start, stop + 1), labels[start : stop + 1], (before[start:stop], after[start:stop]))


def make_score_histogram(score: dict[str, Any]) -> Histogram:
    low, high = score["range"]
    edges = np.linspace(low, high, len(score["counts"][0]) + 1).tolist()
    thresholds = [comparison["threshold"] for comparison in score["comparisons"]]
    thresholds += [] if score["cut"] is None else [score["cut"]]
    # A narrow range far from zero needs more digits.
    digit_count = 2 + int(np.ceil(np.log10(max(-low, high) / (high - low) + 1)))
    labels = [format_value(float(f"{edge:.{digit_count}g}")) for edge in edges]
    return _make_histogram(edges, labels, score["counts"], thresholds)


def make_signal_histogram(signal: dict[str, Any]) -> Histogram:
    """An integer N occupies the range from N to N + 1, so the line of a maximum is at its end."""
    edges, minimum, maximum = signal["edges"], signal["minimum"], signal["maximum"]
    thresholds = [] if minimum is None else [minimum]
    thresholds += [] if maximum is None else [maximum + signal["is_integer"]]
    labels = list(map(format_value, edges))
    labels[-1] += "+" * (edges[-1] != 1)
    return _make_histogram(edges, labels, signal["counts"], thresholds)
