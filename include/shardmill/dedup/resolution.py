"""Decides from the edges which documents are removed, in the order of their ranks."""

from bisect import bisect_right
from collections import Counter
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import DedupSummary
from shardmill.artifacts.sorting import get_keys
from shardmill.common.progress import track_progress
from shardmill.dedup.exchanges import EXACT_EDGES, SIMILAR_EDGES, Edges
from shardmill.dedup.groups import CorpusFile, DocumentFile, GroupList
from shardmill.formats.parquet import open_parquet_writer
from shardmill.release.samples import MAX_SAMPLES_PER_REASON
from shardmill.storage import StoredFile
from shardmill.storage.arrays import allocate_array

_VERDICT_SCHEMA = pa.schema({"is_duplicate": pa.bool_(), "is_exact": pa.bool_()})
_CHUNK_ROWS = 1 << 20


class DuplicateSample(msgspec.Struct):
    id: int
    is_exact: bool
    #: The document that stayed.
    kept_file: DocumentFile
    kept_row: int


class Resolution(msgspec.Struct):
    #: Parquet with `is_duplicate` and `is_exact` for each document, by id.
    verdicts: StoredFile
    samples: list[DuplicateSample]
    summary: DedupSummary


class Resolver:
    def __init__(self, groups: GroupList, cache: ArtifactCache, scratch_directory: Path) -> None:
        self._cache, self._first_rank = cache, groups.reference_count
        self._files = [file for group in groups.items for file in group.files]
        rank_count = self._files[-1].start_rank + self._files[-1].document_count
        #: For the corpus's documents, as `apply_edges` describes it.
        self._targets = allocate_array(scratch_directory / "targets", rank_count - self._first_rank, np.int64)
        self._is_exact = allocate_array(scratch_directory / "is_exact", len(self._targets), bool)
        #: By rank: the number of documents that were removed for matching it.
        self._match_counts = allocate_array(scratch_directory / "match_counts", rank_count, np.uint32)

    def resolve_edges(self, edges: list[Edges], key: ArtifactKey) -> Resolution:
        exact_files, similar_files = [item.exact for item in edges], [item.similar for item in edges if item.similar]
        with track_progress("dedup_resolve", sum(item.file.bytes for item in exact_files + similar_files)) as advance:
            for _, table in EXACT_EDGES.read_files(exact_files, self._cache):
                indexes = get_keys(table).view(np.int64) - self._first_rank
                self._targets[indexes], self._is_exact[indexes] = table["first"].to_numpy() + 1, True
                advance(table.nbytes)
            similar_rows = (table for _, table in SIMILAR_EDGES.read_files(similar_files, self._cache))
            for table in SIMILAR_EDGES.sort_tables(similar_rows):
                from shardmill.dedup.buckets import apply_edges  # numba takes a second to import.

                apply_edges(table, self._first_rank, self._targets)
                advance(table.nbytes)
        verdicts, samples = self._write_verdicts(key)
        truncated_count = sum(item.truncated_bucket_count for item in edges)
        return Resolution(verdicts, samples, self._summarize_clusters(truncated_count))

    def _find_kept_ranks(self, indexes: NDArray[np.int64]) -> NDArray[np.int64]:
        """A removed target has the same text or sketch, and so the same matches. No chain is followed."""
        ranks = self._targets[indexes] - 1
        while True:
            rows = np.flatnonzero(ranks >= self._first_rank)
            next_targets = self._targets[ranks[rows] - self._first_rank]
            if not next_targets.any():
                return ranks
            ranks[rows] = np.where(next_targets, next_targets - 1, ranks[rows])

    def _write_verdicts(self, key: ArtifactKey) -> tuple[StoredFile, list[DuplicateSample]]:
        corpus_files = (file for file in self._files if isinstance(file, CorpusFile))
        samples: dict[bool, list[DuplicateSample]] = {True: [], False: []}
        with (
            self._cache.create_file(key, "verdicts.parquet") as output,
            open_parquet_writer(output, _VERDICT_SCHEMA) as writer,
        ):
            for file in sorted(corpus_files, key=attrgetter("start_id")):
                extent = slice(start := file.start_rank - self._first_rank, start + file.document_count)
                is_duplicate, is_exact = self._targets[extent] != 0, self._is_exact[extent]
                writer.write_table(pa.table([is_duplicate, is_exact], schema=_VERDICT_SCHEMA))
                kept_ranks = self._find_kept_ranks((rows := np.flatnonzero(is_duplicate)) + start)
                np.add.at(self._match_counts, kept_ranks, np.uint32(1))
                for kind, kind_samples in samples.items():
                    for index in np.flatnonzero(is_exact[rows] == kind)[: MAX_SAMPLES_PER_REASON - len(kind_samples)]:
                        kept = self._locate_rank(int(kept_ranks[index]))
                        kind_samples.append(DuplicateSample(file.start_id + int(rows[index]), kind, *kept))
        return output.stored_file, samples[True] + samples[False]

    def _locate_rank(self, rank: int) -> tuple[DocumentFile, int]:
        file = self._files[bisect_right(self._files, rank, key=attrgetter("start_rank")) - 1]
        return file, rank - file.start_rank

    def _summarize_clusters(self, truncated_count: int) -> DedupSummary:
        size_counts = Counter[int]()
        for start in range(0, len(self._match_counts), _CHUNK_ROWS):
            match_counts = self._match_counts[start : start + _CHUNK_ROWS]
            values, counts = np.unique(match_counts[match_counts > 0], return_counts=True)
            size_counts.update(dict(zip((values + 1).tolist(), counts.tolist(), strict=True)))
        reference_matches = int(self._match_counts[: self._first_rank].sum(dtype=np.int64))
        return DedupSummary(sorted(size_counts.items()), reference_matches, truncated_count)
