"""A weighted mix of several datasets."""

import logging
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

from shardmill.common.errors import UsageError
from shardmill.train.arguments import require_integer
from shardmill.train.collators import TokenIds
from shardmill.train.dataset import TrainingDataset
from shardmill.train.permutation import Permutation

log = logging.getLogger(__name__)


class MixedDataset(TrainingDataset):
    """`counts[d]` of its examples come from `datasets[d]`, which is `repeats[d]` passes over that dataset."""

    def __init__(self, datasets: list[TrainingDataset], counts: list[int], seed: int) -> None:
        super().__init__("mix", sum(counts), datasets[0].tokenizer, datasets[0].objective)
        self._constructor_arguments = datasets, counts, seed
        self.datasets, self.counts = datasets, counts
        self.repeats = [count / len(dataset) for dataset, count in zip(datasets, counts, strict=True)]
        self.seq_len = datasets[0].seq_len if len({dataset.seq_len for dataset in datasets}) == 1 else None
        self.min_padded_length = max(dataset.min_padded_length for dataset in datasets)
        self._offsets = [0, *accumulate(counts)]
        self._order = Permutation(len(self), seed)
        # A partial pass samples uniformly from its dataset.
        self._dataset_orders = [Permutation(len(dataset), seed, index) for index, dataset in enumerate(datasets)]

    def __str__(self) -> str:
        lines = (
            f"  {count / len(self):6.1%}  repeated {repeats:,.2f} times  {dataset.name}"
            for dataset, count, repeats in zip(self.datasets, self.counts, self.repeats, strict=True)
        )
        return "\n".join([f"A mix of {len(self):,} {self.objective} examples:", *lines])

    def source(self, index: int) -> tuple[int, int]:
        """Return the index of an example's dataset, and the example's index in that dataset."""
        position = self._order[self._normalize_index(index)]
        dataset_index = bisect_right(self._offsets, position) - 1
        order = self._dataset_orders[dataset_index]
        return dataset_index, order[(position - self._offsets[dataset_index]) % order.size]

    def read_ids(self, indexes: list[int]) -> list[TokenIds]:
        sources, batches = list(map(self.source, indexes)), defaultdict(list)
        for dataset_index, example_index in sources:
            batches[dataset_index].append(example_index)
        rows = {index: iter(self.datasets[index].read_ids(batch)) for index, batch in batches.items()}
        return [next(rows[dataset_index]) for dataset_index, _ in sources]


def mix(parts: Iterable[tuple[TrainingDataset, float]], seed: int = 0, length: int | None = None) -> MixedDataset:
    """Shuffle (dataset, weight) pairs together. A weight is the dataset's relative share of the examples.

    The default `length` is the minimum that includes every example at least once.
    """
    pairs = list(parts)
    if not pairs or not all(map(_is_valid_pair, pairs)) or not any(weight for _, weight in pairs):
        raise UsageError(
            "mix: takes pairs like [(web, 0.7), (code, 0.3)], of a dataset from `release.tokens`, `release.texts` or "
            "`mix` and a weight of 0 or more. At least one weight must be above 0."
        )
    datasets = [dataset for dataset, _ in pairs]
    for dataset in datasets[1:]:
        _check_compatibility(datasets[0], dataset)
    weights = [Fraction(str(float(weight))) for _, weight in pairs]
    total_weight = sum(weights)
    shares = [weight / total_weight for weight in weights]
    min_length = max(math.ceil(len(dataset) / share) for dataset, share in zip(datasets, shares, strict=True) if share)
    length = require_integer("length", min_length if length is None else length, 1)
    offsets = [0, *(math.floor(length * share) for share in accumulate(shares))]
    mixed = MixedDataset(datasets, [end - start for start, end in pairwise(offsets)], require_integer("seed", seed, 0))
    is_single_pass = all(round(repeats, 2) == 1 for repeats in mixed.repeats)
    log.log(logging.INFO if is_single_pass else logging.WARNING, "%s", str(mixed))
    return mixed


def _is_valid_pair(pair: Any) -> bool:
    match pair:
        case (TrainingDataset(), Real() as weight):
            return 0 <= float(weight) < math.inf
    return False


def _check_compatibility(first: TrainingDataset, second: TrainingDataset) -> None:
    if not first.tokenizer.is_equivalent(second.tokenizer):
        usages = ", and ".join(
            f"{data.name} use {data.tokenizer.name} ({data.tokenizer.sha256[:8]}, EOS {data.tokenizer.special_ids.eos})"
            for data in (first, second)
        )
        raise UsageError(
            f"mix: the tokenizers differ, so ids would be ambiguous: {usages}. "
            "Publish both with the same tokenizer, or pass the same one to `release.texts`."
        )
    if first.objective != second.objective:
        objectives = f"{first.name} are {first.objective}, and {second.name} are {second.objective}"
        raise UsageError(f"mix: {objectives}. Pass the same `objective` to both.")
