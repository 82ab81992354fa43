"""Finds the rules of `where` that only compare columns with numbers, so that the report can draw their thresholds."""

import operator
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON = re.compile(r"([a-z][\w.]*)\s*([<>]=?)\s*(-?\d*\.?\d+(?:e[-+]?\d{1,2})?)", re.ASCII)


class Comparison(NamedTuple):
    #: In lower case, since SQL ignores the case of names.
    column: str
    operator: str
    threshold: float

    def count_failures(self, values: NDArray[np.float64]) -> int:
        """NaN fails, as it does in `where`."""
        return int(np.count_nonzero(~_OPERATORS[self.operator](values, self.threshold)))


def find_comparisons(rules: Mapping[str, str]) -> Iterator[Comparison]:
    """A rule counts only if it consists of comparisons joined by AND: each is then necessary to pass."""
    for condition in rules.values():
        matches = list(map(_COMPARISON.fullmatch, re.split(r"\s+and\s+", condition.lower().strip())))
        if all(matches):
            yield from (Comparison(match[1], match[2], float(match[3])) for match in filter(None, matches))
