"""Applies steps in their order to one batch of documents."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.artifacts.records import StepCounts
from shardmill.common.memory import release_memory
from shardmill.config.steps import StepEntry
from shardmill.curation.histograms import StepHistograms, add_histograms
from shardmill.curation.memory import reserve_batch_memory
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.samples import truncate_text
from shardmill.curation.step import Step
from shardmill.formats.json_columns import ARROW_TYPES
from shardmill.formats.parquet import LARGE_ROW_GROUP_BYTES
from shardmill.release.samples import EDITED_RULE, EMPTY_RULE, MAX_SAMPLES_PER_REASON, Sample
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN, hash_texts

#: The characters after which a part gives no more samples of one reason.
MAX_SAMPLED_LENGTH = 200_000


class CuratedBatch(NamedTuple):
    rows: pa.Table
    #: One for each step.
    counts: list[StepCounts]
    samples: list[Sample]
    histograms: StepHistograms


def make_tag_type(entry: StepEntry) -> pa.StructType:
    return pa.struct({name: ARROW_TYPES[value_type] for name, value_type in entry.tag_types.items()})


def _convert_signal(values: pa.Array | NDArray[Any]) -> pa.Array:
    """NaN becomes null."""
    return pa.array(values, from_pandas=True) if isinstance(values, np.ndarray) else values


def _omit_if_all_null(column: pa.Array | None) -> pa.Array | None:
    return column if column and column.null_count < len(column) else None


def _replace_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)


def _hash_edited_texts(rows: pa.Table) -> pa.Table:
    hashes = rows[HASH_COLUMN].combine_chunks()
    is_edited = hashes.is_null()
    edited = rows["text"].filter(is_edited) if is_edited.false_count else rows["text"]
    texts = edited.cast(pa.binary()).to_pylist()
    return _replace_column(rows, HASH_COLUMN, pc.replace_with_mask(hashes, is_edited, hash_texts(texts)))


class StepChain:
    """Its rows have a part's text columns, then LINE_COLUMN and HASH_COLUMN."""

    def __init__(self, steps: Sequence[tuple[StepEntry, Step]], is_held_out: bool) -> None:
        self._steps, self._is_held_out = steps, is_held_out
        self.counts = [StepCounts(resources=step.describe_resources()) for _, step in steps]
        self.samples: list[Sample] = []
        self.histograms: StepHistograms = {}
        #: By reason. Only `collect_batch` updates them, so the samples do not depend on timing.
        self._sample_counts, self._sample_lengths = Counter[str](), Counter[str]()

    def _needs_samples(self, reason: str) -> bool:
        has_room = self._sample_lengths[reason] < MAX_SAMPLED_LENGTH
        return has_room and self._sample_counts[reason] < MAX_SAMPLES_PER_REASON

    def collect_batch(self, batch: CuratedBatch) -> pa.Table:
        """Add the batch to `counts`, `samples` and `histograms`, and return its rows. Call it in batch order."""
        add_histograms(self.histograms, batch.histograms)
        for total, counts in zip(self.counts, batch.counts, strict=True):
            total.add_counts(counts)
        for sample in batch.samples:
            if self._needs_samples(sample.reason):
                self._sample_counts[sample.reason] += 1
                self._sample_lengths[sample.reason] += len(sample.text)
                self.samples.append(sample)
        return batch.rows

    def process_rows(self, rows: pa.Table) -> CuratedBatch:
        """This method is thread-safe."""
        counts, samples = list[StepCounts](), list[Sample]()
        histograms: StepHistograms = {}
        for entry, step in self._steps:
            rows = rows.combine_chunks()
            is_applied = len(rows) and (entry.settings.applies_to_held_out or not self._is_held_out)
            # A transform's memory is that of its workers, which must not wait for each other.
            with nullcontext() if entry.type == "transform" else reserve_batch_memory(rows["text"]):
                output = step.process_batch(rows) if is_applied else ProcessorOutput()
            counts.append(StepCounts(counters=dict(output.counters)))
            if output.histograms:
                histograms[entry.name] = dict(output.histograms)
            if entry.tag_types:
                rows = rows.add_column(rows.column_names.index("extra"), entry.name, _make_tags(entry, output, rows))
            else:
                rows = self._apply_output(entry.name, output, rows, counts[-1], samples)
            del output
            if rows.get_total_buffer_size() > LARGE_ROW_GROUP_BYTES:
                release_memory()
        rows = _hash_edited_texts(rows) if rows[HASH_COLUMN].null_count else rows
        return CuratedBatch(rows, counts, samples, histograms)

    def _apply_output(
        self, name: str, output: ProcessorOutput, rows: pa.Table, counts: StepCounts, samples: list[Sample]
    ) -> pa.Table:
        """Return the rows that remain, with a null hash for each edited text."""

        def add_samples(rule: str, mask: NDArray[np.bool_], edited_text: pa.Array | None = None) -> None:
            if not self._needs_samples(reason := f"{name}.{rule}"):
                return
            for row in np.flatnonzero(mask)[:MAX_SAMPLES_PER_REASON].tolist():
                values = (
                    (key, _convert_signal(column[row : row + 1])[0].as_py()) for key, column in output.signals.items()
                )
                sample = Sample(reason, rows[LINE_COLUMN][row].as_py(), truncate_text(rows["text"][row]))
                sample.signals = {key: value for key, value in values if value is not None}
                if edited_text:
                    sample.before, sample.text = sample.text, truncate_text(edited_text[row])
                samples.append(sample)

        reasons = output.drop_reasons.cast(pa.string()) if output.drop_reasons else pa.nulls(len(rows), pa.string())
        text, extra = _omit_if_all_null(output.edited_text), _omit_if_all_null(output.edited_extra)
        if text and (is_blank := pc.or_(pc.equal(text, ""), pc.utf8_is_space(text))).true_count:
            reasons = pc.coalesce(reasons, pc.if_else(is_blank, EMPTY_RULE, None))
        is_kept, encoded = reasons.is_null(), reasons.dictionary_encode()
        rule_indexes = encoded.indices.to_numpy(zero_copy_only=False)
        for index, rule in enumerate(encoded.dictionary.to_pylist()):
            counts.dropped[rule] = int(np.count_nonzero(mask := rule_indexes == index))
            add_samples(rule, mask)
        if edits := [pc.and_(column.is_valid(), is_kept) for column in (text, extra) if column]:
            counts.edited_count = pc.or_(edits[0], edits[-1]).true_count
        if text:
            add_samples(EDITED_RULE, edits[0].to_numpy(zero_copy_only=False), text)
            rows = _replace_column(rows, "text", pc.coalesce(text, rows["text"]) if text.null_count else text)
            rows = _replace_column(rows, HASH_COLUMN, pc.if_else(text.is_valid(), None, rows[HASH_COLUMN]))
        if extra:
            rows = _replace_column(rows, "extra", pc.coalesce(extra, rows["extra"]))
        return rows.filter(is_kept) if counts.dropped else rows


def _make_tags(entry: StepEntry, output: ProcessorOutput, rows: pa.Table) -> pa.Array:
    """The tags are null if the step was not applied."""
    tag_type = make_tag_type(entry)
    if not output.signals and output.drop_reasons is None:
        return pa.nulls(len(rows), tag_type)
    values = {**output.signals, "reason": output.drop_reasons or pa.nulls(len(rows))}
    children = [_convert_signal(values[field.name]).cast(field.type) for field in tag_type]
    return pa.StructArray.from_arrays(children, fields=list(tag_type))
