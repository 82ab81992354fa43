"""Unbiased rounding of partly selected documents: the pivotal method, with weights."""

import random
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple


class PartialDocument(NamedTuple):
    id: int
    weight: int
    #: The selected part of `weight`.
    covered: float


def round_randomly(groups: Iterable[list[PartialDocument]], total_weight: int, generator: random.Random) -> list[int]:
    """The ids to take, each with the probability `covered / weight`. `total_weight` is the sum of all `covered`.

    Their weights meet `total_weight` and pass it by less than one document. Each group's is off by less than one.
    """
    taken: list[PartialDocument] = []

    def pivot_pair(first: PartialDocument, second: PartialDocument) -> PartialDocument:
        """Move weight between the two until one is full or empty, and return the other. Expectations stay the same."""
        first_gain = min(first.weight - first.covered, second.covered)
        second_gain = min(second.weight - second.covered, first.covered)
        if generator.random() * (first_gain + second_gain) >= second_gain:
            first, second = second, first
        covered = first.covered + second.covered
        if covered < first.weight:
            return PartialDocument(first.id, first.weight, covered)
        taken.append(first)
        return PartialDocument(second.id, second.weight, covered - first.weight)

    last = reduce(pivot_pair, (reduce(pivot_pair, group) for group in groups))
    if sum(document.weight for document in taken) < total_weight:
        taken.append(last)
    return [document.id for document in taken]
