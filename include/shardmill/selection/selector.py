"""Decides which documents are kept: `where`, then `dedup`, then `subset`."""

from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.common.errors import ShortageError
from shardmill.common.progress import track_progress
from shardmill.common.units import format_counts
from shardmill.config.corpus import Corpus
from shardmill.config.subset import SubsetSettings
from shardmill.dedup.resolution import Resolution
from shardmill.formats.parquet import read_row_groups
from shardmill.release.samples import MAX_SAMPLES_PER_REASON
from shardmill.selection.database import Database, open_database
from shardmill.selection.keys import compute_random_keys, make_seed
from shardmill.selection.ledgers import DropReason, Ledgers, Span, get_group_names
from shardmill.selection.subsets import MeasureRequest, choose_subset
from shardmill.selection.where import append_scores, create_conditions, find_failed_rules, replace_nan_with_null
from shardmill.storage.arrays import allocate_array
from shardmill.validation.results import get_text_hashes
from shardmill.validation.suite import flatten_table


class Selector:
    """The per-document arrays are files in `scratch`, so memory does not grow with the corpus."""

    def __init__(self, corpus: Corpus, ledgers: Ledgers, resolution: Resolution | None, scratch: Path) -> None:
        """`resolution` is that of `dedup`."""
        self.corpus, self.ledgers, self.resolution, self._scratch_directory = corpus, ledgers, resolution, scratch
        self.drop_reasons = self.allocate_array("drop_reasons", np.uint8)
        self.pool_mask = self.allocate_array("pool_mask", bool) if corpus.pool_scorers else None
        self.where_counts = dict.fromkeys(corpus.where_rules, 0)
        #: By id, for the first documents that each rule of `where` drops.
        self.sampled_reasons: dict[int, str] = {}

    def allocate_array(self, name: str, dtype: type) -> NDArray:
        return allocate_array(self._scratch_directory / name, self.ledgers.document_count, dtype)

    def decide_stepwise(self) -> Generator[tuple[MeasureRequest, Iterator[NDArray[np.int64]]]]:
        """Yield each measurement and its ids before taking it. The decision is complete when the generator ends."""
        with open_database(self._scratch_directory) as database:
            for request in self._apply_rules(database):
                yield request, database.iterate_ids(request.query)
                database.create_table("measured", self._measure_documents(request, database))

    def _measure_documents(self, request: MeasureRequest, database: Database) -> Iterator[pa.Table]:
        names, processors = request.processor_names, self.ledgers.processors
        label = "count tokens" if request.measurement == "tokens" else "score"
        for id_batch in database.iterate_ids(request.query):
            chunks = list(self.ledgers.split_ids(id_batch))
            with track_progress(label, sum(part_slice.estimate_text_bytes() for *_, part_slice in chunks)) as advance:
                results = processors.map_signals(names, [part_slice for *_, part_slice in chunks])
                for (_, ids, part_slice), values in zip(chunks, results, strict=True):
                    signals = {f"value_{name}": signal for name, signal in zip(names, values, strict=True)}
                    advance(part_slice.estimate_text_bytes())
                    yield pa.table({"id": ids, **signals})

    def _apply_rules(self, database: Database) -> Iterator[MeasureRequest]:
        def mark_documents(query: str, array: NDArray, value: int) -> None:
            for ids in database.iterate_ids(query):
                array[ids] = value

        corpus, document_count = self.corpus, self.ledgers.document_count
        if corpus.full_scorers:
            yield MeasureRequest("scores", corpus.full_scorers, f"FROM range({document_count}) ORDER BY 1")
        if self.resolution:
            self._mark_duplicates(self.resolution)
        if corpus.subset:
            database.create_table(
                "candidates", starmap(partial(self._list_candidates, corpus.subset), self._filter_ledgers())
            )
        elif corpus.where:
            deque(self._filter_ledgers(), maxlen=0)
        self._check_documents_remain()
        if corpus.subset:
            chosen_query = yield from choose_subset(corpus.subset, corpus.pool_scorers, database)
            mark_documents("SELECT id FROM candidates", self.drop_reasons, DropReason.SUBSET)
            mark_documents(chosen_query, self.drop_reasons, DropReason.KEPT)
        if self.pool_mask is not None:
            mark_documents("SELECT id FROM pool", self.pool_mask, True)

    def _mark_duplicates(self, resolution: Resolution) -> None:
        with self.ledgers.cache.open_file(resolution.verdicts) as stream:
            start = 0
            for table in read_row_groups(stream):
                reasons = np.where(table["is_exact"].to_numpy(), DropReason.DUPLICATE, DropReason.NEAR_DUPLICATE)
                self.drop_reasons[start : (start := start + len(table))] = reasons * table["is_duplicate"].to_numpy()

    def _check_documents_remain(self) -> None:
        corpus, document_count = self.corpus, self.ledgers.document_count
        if sum(self.where_counts.values()) == document_count:
            subject = f"`{corpus.where}`" if isinstance(corpus.where, str) else f"({format_counts(self.where_counts)})"
            raise ShortageError(f"where: {subject} keeps no document of {document_count:,}. Relax the condition.")
        if self.drop_reasons.all():
            raise ShortageError(
                "dedup.against: every document is a duplicate of one in those releases, so nothing was published. "
                "If this partition has an earlier release, LATEST still names it: delete it unless it is needed."
            )

    def _filter_ledgers(self) -> Iterator[tuple[Span, pa.Table]]:
        """Apply `where` to each ledger, and yield it with its scores."""
        conditions = create_conditions(self.corpus)
        for span, unscored in self.ledgers.read_all():
            scores = (self.ledgers.get_scores(span, name) for name in self.corpus.full_scorers)
            ledger = append_scores(unscored, self.corpus.full_scorers, scores)
            failed_rules = find_failed_rules(conditions, ledger, span.source.uri)
            for index, name in enumerate(self.where_counts):
                dropped_ids = np.flatnonzero(failed_rules == index) + span.ids.start
                self.drop_reasons[dropped_ids] = DropReason.WHERE
                sampled_ids = dropped_ids[: max(MAX_SAMPLES_PER_REASON - self.where_counts[name], 0)]
                self.sampled_reasons |= dict.fromkeys(sampled_ids.tolist(), f"where.{name}")
                self.where_counts[name] += len(dropped_ids)
            yield span, ledger

    def _compute_random_keys(self, seed: int, span: Span, ledger: pa.Table) -> NDArray[np.uint64]:
        """They follow from `seed`, the shard's content and each record's line."""
        lines, salts = span.get_lines(ledger), get_text_hashes(ledger)[:, 1]  # Records may share a line.
        return np.concatenate(
            [
                compute_random_keys(make_seed(seed, self.ledgers.shard_identities[index]), lines[rows], salts[rows])
                for index, rows in span.split_ledger(ledger)
            ]
        )

    def _list_candidates(self, subset: SubsetSettings, span: Span, ledger: pa.Table) -> pa.Table:
        """Return the columns that `subset` needs, for the documents of train that passed `where` and `dedup`."""
        row_count, has_key = len(ledger), subset.by and subset.by not in self.corpus.pool_scorers
        keys = flatten_table(ledger)[subset.by] if has_key else pa.nulls(row_count, pa.int8())
        columns = {
            "id": np.arange(span.ids.start, span.ids.stop),
            "size": ledger["text_bytes"].cast(pa.int32()),
            "grp": get_group_names(keys) if subset.method == "stratified" else pa.repeat("", row_count),
            "rank": replace_nan_with_null(keys) if subset.method == "top" else pa.nulls(row_count, pa.int8()),
            "draw": self._compute_random_keys(subset.seed, span, ledger),
        }
        is_kept = self.drop_reasons[span.ids] == DropReason.KEPT
        return pa.table(columns).filter(is_kept & (span.source.split == "train"))
