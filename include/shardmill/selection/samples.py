"""Samples of the documents that `where`, `dedup` and `subset` dropped."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from shardmill.curation.samples import truncate_text
from shardmill.dedup.groups import CorpusFile, ReferenceFile
from shardmill.dedup.resolution import DuplicateSample
from shardmill.formats.parquet import read_masked_rows
from shardmill.release.references import ReferenceReleases
from shardmill.release.samples import MAX_SAMPLES_PER_REASON, Sample
from shardmill.selection.ledgers import DropReason, read_ledger
from shardmill.selection.selector import Selector
from shardmill.selection.where import append_scores
from shardmill.validation.conform import LINE_COLUMN
from shardmill.validation.suite import flatten_table


def _find_subset_ids(selector: Selector) -> list[int]:
    ids: list[int] = []
    for span in selector.ledgers.spans:
        if missing_count := MAX_SAMPLES_PER_REASON - len(ids):
            rows = np.flatnonzero(selector.drop_reasons[span.ids] == DropReason.SUBSET)[:missing_count]
            ids += (rows + span.ids.start).tolist()
    return ids


def _read_documents(selector: Selector, ids: set[int]) -> Iterator[tuple[int, Sample]]:
    """Their signals are the numbers and tags that `where` can use."""
    corpus, ledgers, cache = selector.corpus, selector.ledgers, selector.ledgers.cache
    text_fields = {leaf.name for leaf in corpus.schema_.leaf_fields if leaf.type in ("string", "json")}
    signal_names = [name for name in corpus.column_types if name not in {*text_fields, *corpus.pool_scorers}]
    for span, part_ids, part_slice in ledgers.split_ids(np.array(sorted(ids), np.int64)):
        ledger = flatten_table(read_ledger(cache, span.part).filter(part_slice.mask))
        scores = (ledgers.processors.get_signal(name, part_slice) for name in corpus.full_scorers)
        ledger = append_scores(ledger, corpus.full_scorers, scores)
        assert span.part.text
        with cache.open_file(span.part.text) as stream:
            tables = read_masked_rows(stream, part_slice.mask, ["text"])
            texts = [truncate_text(text) for table in tables for text in table["text"]]
        lines, rows = ledger[LINE_COLUMN].to_pylist(), ledger.select(signal_names).to_pylist()
        for row_id, line, text, row in zip(part_ids.tolist(), lines, texts, rows, strict=True):
            signals = {name: value for name, value in row.items() if value is not None}
            yield row_id, Sample("", line, text, span.shard_index, signals=signals)


def _read_references(duplicates: list[DuplicateSample], references: ReferenceReleases) -> dict[int, Sample]:
    """Return the kept documents that are in a reference, by the id of their duplicate."""
    documents, duplicates = {}, sorted(duplicates, key=lambda item: item.kept_file.start_rank)
    for file, group in groupby(duplicates, lambda item: item.kept_file):
        if isinstance(file, ReferenceFile):
            rows_by_id, mask = {item.id: item.kept_row for item in group}, np.zeros(file.document_count, bool)
            mask[list(rows_by_id.values())] = True
            release, path = references.open_release(file.reference), file.entry["path"]
            with release.store.open_file(path) as stream, release.detect_corruption(file.entry):
                texts = [truncate_text(text) for table in read_masked_rows(stream, mask, ["text"]) for text in table[0]]
            texts_by_row = dict(zip(np.flatnonzero(mask).tolist(), texts, strict=True))
            title = references[file.reference].title
            for row_id, row in rows_by_id.items():
                documents[row_id] = Sample("", row + 1, texts_by_row[row], kept_file=(title, path))
    return documents


def read_selection_samples(selector: Selector, references: ReferenceReleases) -> list[Sample]:
    duplicates = selector.resolution.samples if selector.resolution else []
    reasons = selector.sampled_reasons | {
        item.id: "duplicate" if item.is_exact else "near_duplicate" for item in duplicates
    }
    reasons |= dict.fromkeys(_find_subset_ids(selector) if selector.corpus.subset else (), "subset")
    kept_ids = {
        item.id: item.kept_file.start_id + item.kept_row
        for item in duplicates
        if isinstance(item.kept_file, CorpusFile)
    }
    documents = dict(_read_documents(selector, {*reasons, *kept_ids.values()}))
    kept = _read_references(duplicates, references) | {row_id: documents[kept_ids[row_id]] for row_id in kept_ids}
    for row_id, reason in reasons.items():
        (sample := documents[row_id]).reason = reason
        if other := kept.get(row_id):
            sample.kept, sample.kept_file = (other.source, other.line), other.kept_file
            sample.kept_text = None if other.text == sample.text else other.text
    return [documents[row_id] for row_id in sorted(reasons)]
