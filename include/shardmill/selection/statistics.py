"""The report's statistics of the documents before and after selection."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.selection.comparisons import find_comparisons
from shardmill.selection.ledgers import DropReason, Span, get_group_names
from shardmill.selection.selector import Selector
from shardmill.validation.conform import LINE_COLUMN
from shardmill.validation.suite import flatten_table

#: A field with more values than this is not shown, unless the subset is stratified by it.
MAX_GROUPS = 60
MIN_DROPPED_GROUP_DOCUMENTS = 10
SCORE_BIN_COUNT = 24
MAX_EXAMPLES = 3

type Scores = dict[str, NDArray[np.float64]]
#: By name: documents before and after, bytes before and after, documents that reach `dedup` and that it removes.
type GroupTotals = dict[Any, NDArray[np.int64]]


def _make_totals() -> GroupTotals:
    return defaultdict(lambda: np.zeros(6, np.int64))


def _list_largest_groups(groups: GroupTotals) -> dict[str, list[int]]:
    """A rare value that no published document has may be dropped text, such as a title, so it is not named."""
    ordered = sorted(groups.items(), key=lambda item: (-item[1][2], item[0]))
    named = [(name, totals) for name, totals in ordered if totals[1] or totals[0] >= MIN_DROPPED_GROUP_DOCUMENTS]
    largest = {name: totals.tolist() for name, totals in named[:MAX_GROUPS]}
    if others := [item for item in ordered if item[0] not in largest]:
        largest[f"({len(others):,} other{'s' * (len(others) > 1)})"] = np.sum(
            [totals for _, totals in others], axis=0
        ).tolist()
    return largest


class Statistics:
    """Each histogram has two rows: before and after."""

    def __init__(self, selector: Selector) -> None:
        self._selector, subset = selector, selector.corpus.subset
        self._strata_column = subset.by if subset and subset.method == "stratified" else None
        self._rank_column = subset.by if subset and subset.method == "top" else None
        self._lengths, self._shards = np.zeros((2, 30), np.int64), _make_totals()
        self._groups = {
            name: _make_totals()
            for name, column_type in selector.corpus.column_types.items()
            if column_type in ("string", "bool") or name == self._strata_column
        }
        self._ranges = self._compute_score_ranges() if selector.corpus.scorers or self._rank_column else {}
        self._scores = {name: np.zeros((2, SCORE_BIN_COUNT), np.int64) for name in self._ranges}
        comparisons = list(find_comparisons(selector.corpus.where_rules))
        #: By score: the documents that fail each comparison of `where`.
        self._failure_counts = {
            name: {item: 0 for item in comparisons if item.column == name.lower()} for name in self._ranges
        }
        self._min_kept_rank = np.inf
        self._examples: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.reason_counts = np.zeros(len(DropReason), np.int64)

    def read_scored_ledgers(self) -> Iterator[tuple[Span, pa.Table, Scores]]:
        """Yield each flattened ledger with the values that get a histogram."""
        corpus, ledgers = self._selector.corpus, self._selector.ledgers
        for span, ledger in ledgers.read_all():
            ledger, scores = flatten_table(ledger), {}
            for name in corpus.scorers:
                id_mask = self._selector.pool_mask if name in corpus.pool_scorers else None
                scores[name] = ledgers.get_scores(span, name, id_mask)
                ledger = ledger.append_column(name, pa.array(scores[name], from_pandas=True))
            if self._rank_column:
                scores[self._rank_column] = ledger[self._rank_column].to_numpy().astype(np.float64)
            yield span, ledger, scores

    def _compute_score_ranges(self) -> dict[str, tuple[float, float]]:
        ranges: dict[str, tuple[float, float]] = {}
        for _, _, scores in self.read_scored_ledgers():
            for name, values in scores.items():
                if len(finite := np.append(values[np.abs(values) < 1e300], ranges.get(name, ()))):
                    ranges[name] = (float(finite.min()), float(finite.max()))
        # A histogram's range must be wide enough for distinct bin edges.
        return {name: (low, max(high, low + max(abs(low), 1) * 1e-6)) for name, (low, high) in ranges.items()}

    def add_ledger(self, span: Span, ledger: pa.Table, scores: Scores) -> None:
        reasons, sizes = self._selector.drop_reasons[span.ids], ledger["text_bytes"].to_numpy()
        kept, powers = reasons == DropReason.KEPT, np.frexp(sizes)[1] - 1
        self.reason_counts += np.bincount(reasons, minlength=len(DropReason))
        self._lengths += [np.bincount(powers, minlength=30), np.bincount(powers[kept], minlength=30)]
        is_duplicate = (reasons == DropReason.DUPLICATE) | (reasons == DropReason.NEAR_DUPLICATE)
        weights = (np.ones_like(kept), kept, sizes, sizes * kept, reasons != DropReason.WHERE, is_duplicate)
        pieces = span.split_ledger(ledger)
        starts = [rows.start for _, rows in pieces]
        shard_sums = np.array([np.add.reduceat(weight, starts, dtype=np.int64) for weight in weights])
        for (index, _), totals in zip(pieces, shard_sums.T, strict=True):
            self._shards[index] += totals
        for name, groups in list(self._groups.items()):
            encoded = get_group_names(ledger[name]).combine_chunks().dictionary_encode()
            if len(encoded.dictionary) <= MAX_GROUPS or name == self._strata_column:
                sums = np.array([np.bincount(encoded.indices.to_numpy(), weight) for weight in weights], np.int64)
                for value, totals in zip(encoded.dictionary.to_pylist(), sums.T, strict=True):
                    groups[value] += totals
            if max(len(groups), len(encoded.dictionary)) > MAX_GROUPS and name != self._strata_column:
                del self._groups[name]
        for name, histogram in self._scores.items():
            values = np.clip(scores[name], *self._ranges[name])
            histogram += [np.histogram(row, SCORE_BIN_COUNT, self._ranges[name])[0] for row in (values, values[kept])]
            for comparison in self._failure_counts[name]:
                self._failure_counts[name][comparison] += comparison.count_failures(scores[name])
            if name == self._rank_column and span.source.split == "train":
                self._min_kept_rank = float(np.fmin.reduce(scores[name][kept], initial=self._min_kept_rank))
        for reason in DropReason:
            examples = self._examples[reason.name.lower()]
            if missing_count := MAX_EXAMPLES - len(examples):
                lines = ledger[LINE_COLUMN].to_numpy()[np.flatnonzero(reasons == reason)[:missing_count]]
                examples += [(span.shard_index, line) for line in lines.tolist()]

    def to_dict(self) -> dict[str, Any]:
        cuts = {self._rank_column: self._min_kept_rank} if np.isfinite(self._min_kept_rank) else {}
        return {
            "lengths": self._lengths.tolist(),
            "shards": {str(index): totals.tolist() for index, totals in self._shards.items()},
            "groups": {
                name: _list_largest_groups(groups)
                for name, groups in self._groups.items()
                if len(groups) > 1 or name == self._strata_column
            },
            "scores": {
                name: {
                    "range": self._ranges[name],
                    "counts": counts.tolist(),
                    "cut": cuts.get(name),
                    "comparisons": [
                        {**item._asdict(), "failed": count} for item, count in self._failure_counts[name].items()
                    ],
                }
                for name, counts in self._scores.items()
            },
            "examples": {reason: locations for reason, locations in self._examples.items() if locations},
        }
