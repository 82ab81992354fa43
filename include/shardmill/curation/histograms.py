"""Histograms of the filters' signals. Their bins follow from the thresholds, so batches' counts can be summed."""

import operator
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.common.concurrency import map_requests
from shardmill.storage import StoredFile

LINEAR_BIN_COUNT = 20
#: An integer signal with no threshold of this size has a bin for each value.
MIN_LOGARITHMIC_THRESHOLD = 5


class Thresholds(msgspec.Struct, frozen=True):
    """A value that equals a threshold passes."""

    minimum: float | None
    maximum: float | None
    is_integer: bool = False


class SignalHistogram(msgspec.Struct):
    thresholds: Thresholds
    #: For each interval that starts at a value of `_compute_boundaries`. The last counts NaN.
    counts: list[int]


#: By step name, and then by signal.
type StepHistograms = dict[str, dict[str, SignalHistogram]]


def _list_round_numbers(start: float, stop: float) -> list[float]:
    """Return 1, 2, 5, 10, 20 and so on, times `start`, up to the first that reaches `stop`."""
    numbers = []
    for number in (start * factor * 10**power for power in count() for factor in (1, 2, 5)):
        numbers.append(number)
        if number >= stop:
            break
    return numbers


def _compute_edges(thresholds: Thresholds) -> list[float]:
    """Return the edges of the chart's bins. The last bin also has all greater values."""
    minimum, maximum = thresholds.minimum or 0, thresholds.maximum or 0
    largest = min(max(minimum, maximum), 1e18)
    if thresholds.is_integer and largest < MIN_LOGARITHMIC_THRESHOLD:
        return list(range(2 * MIN_LOGARITHMIC_THRESHOLD + 1))
    if thresholds.is_integer:
        return [0, *_list_round_numbers(1, max(200 * minimum, 5 * maximum))]
    # Only a small maximum needs a narrower range than a fraction's, and only a large threshold a wider one.
    upper = 1 if largest <= 1 and not 0 < maximum <= 0.25 else _list_round_numbers(1e-6, 2 * largest)[-1]
    return [round(upper * index / LINEAR_BIN_COUNT, 12) for index in range(LINEAR_BIN_COUNT + 1)]


@cache
def _compute_boundaries(thresholds: Thresholds) -> NDArray[np.float64]:
    """A threshold divides its bin, so that all values of an interval pass, or all fail. NaN sorts last."""
    minimum, maximum = thresholds.minimum or 0, thresholds.maximum
    first_failure = 0 if maximum is None else np.nextafter(maximum, np.inf)
    return np.unique([*_compute_edges(thresholds)[:-1], minimum, first_failure, np.nan])


def create_histogram(values: NDArray[Any], thresholds: Thresholds) -> SignalHistogram:
    """No value is negative. NaN stands for one that was not computed."""
    boundaries = _compute_boundaries(thresholds)
    counts = np.bincount(boundaries[1:].searchsorted(values, "right"), minlength=len(boundaries))
    return SignalHistogram(thresholds, counts.tolist())


def add_histograms(totals: StepHistograms, others: StepHistograms) -> None:
    for step_name, histograms in others.items():
        step_totals = totals.setdefault(step_name, {})
        for name, histogram in histograms.items():
            if total := step_totals.get(name):
                total.counts = list(map(operator.add, total.counts, histogram.counts, strict=True))
            else:
                step_totals[name] = msgspec.structs.replace(histogram)


def describe_histogram(histogram: SignalHistogram) -> dict[str, Any]:
    thresholds, (*counts, skipped_count) = histogram.thresholds, histogram.counts
    edges, starts = _compute_edges(thresholds), _compute_boundaries(thresholds)[:-1]
    maximum = np.inf if thresholds.maximum is None else thresholds.maximum
    is_outside = (starts < (thresholds.minimum or 0)) | (starts > maximum)
    totals = np.zeros((len(edges) - 1, 2), np.int64)
    np.add.at(totals, np.searchsorted(edges[1:-1], starts, "right"), np.stack([counts, counts * is_outside], 1))
    return {**msgspec.structs.asdict(thresholds), "edges": edges, "counts": totals.T.tolist(), "skipped": skipped_count}


def merge_histograms(files: Iterable[StoredFile], cache: ArtifactCache) -> dict[str, dict[str, Any]]:
    """Return the report's statistics by step and signal. `counts` has two rows: all values, and those outside."""
    totals: StepHistograms = {}
    decoder = msgspec.msgpack.Decoder(StepHistograms)
    for data in map_requests(cache.read_verified, files):
        add_histograms(totals, decoder.decode(data))
    return {
        step_name: {name: describe_histogram(histogram) for name, histogram in histograms.items()}
        for step_name, histograms in totals.items()
    }
