"""The step `decontaminate`: drops documents that share a word n-gram with an evaluation set."""

import unicodedata
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.common.errors import UsageError, format_names
from shardmill.common.progress import log
from shardmill.config.setting_errors import suggest_name
from shardmill.config.steps.lists import DecontaminateSettings
from shardmill.curation.kernels.hashed_ngrams import NgramIndexBuilder, match_ngrams
from shardmill.curation.kernels.words import split_words
from shardmill.curation.lists.evaluation_items import Item, extract_strings, list_field_paths, list_search_strings
from shardmill.curation.lists.records import read_records
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepInputs

#: A shorter item would match unrelated documents.
MIN_ITEM_WORDS = 8


class DecontaminateStep(Step[DecontaminateSettings]):
    unhashed_keys = frozenset({"against"})

    @classmethod
    def resolve_inputs(cls, name: str, settings: DecontaminateSettings, environment: StepEnvironment) -> StepInputs:
        return StepInputs(environment.resolve_files(settings.against), unicodedata.unidata_version)

    @property
    def _min_words(self) -> int:
        return min(MIN_ITEM_WORDS, self.settings.ngram)

    def load_resources(self) -> None:
        files = self.inputs.files
        builder = NgramIndexBuilder(len(files), self.settings.ngram, self._min_words)
        self._missing_fields, self._field_paths = set(self.settings.text), set[str]()
        self._counts = {file.label: self._index_file(index, builder) for index, file in enumerate(files)}
        if self._missing_fields:
            field = min(self._missing_fields)
            raise UsageError(
                f"no record of {format_names(self._counts)} has the field `{field}`, which `text` names. "
                + suggest_name(field, self._field_paths)
            )
        short_labels = [label for label, counts in self._counts.items() if counts["too_short"] == counts["items"]]
        if short_labels:
            message = f"{format_names(short_labels)}: no item has {self._min_words} words, so none can match."
            if len(short_labels) == len(files):
                raise UsageError(f"{message} Add fields to `text`, or lower `ngram`.")
            log.warning("%s", message)
        self._index = builder.build_index()

    def _index_file(self, file_index: int, builder: NgramIndexBuilder) -> dict[str, int]:
        """Return the file's counts. A record without any of the fields is too short."""
        file, fields = self.inputs.files[file_index], self.settings.text
        counts, field_paths, has_text = {"items": 0, "too_short": 0}, set[str](), False
        for records in read_records(self.environment, file, None):
            items = list(map(self._extract_item, records.values))
            if not items:
                continue
            field_paths.update(list_field_paths(records.values))
            found_fields = {field for field, *texts in zip(fields, *items, strict=True) if any(texts)}
            self._missing_fields -= found_fields
            has_text |= bool(found_fields)
            strings, too_short_count = list_search_strings(items, self._min_words)
            # A document that quotes an item arrives here with the item's addresses replaced.
            strings = list(dict.fromkeys([*strings, *self.earlier_steps.redact_texts(strings)]))
            builder.add_words(file_index, split_words(pa.array(strings, pa.string())))
            counts["items"] += len(items)
            counts["too_short"] += too_short_count
        if not counts["items"]:
            raise UsageError(f"{file.source.uri}: has no records. Replace it, or remove it from `against`.")
        if not has_text:
            raise UsageError(
                f"{file.source.uri}: no record has a field that `text` names ({', '.join(fields)}). "
                f"Add one of its fields to `text`: {format_names(field_paths)}."
            )
        self._field_paths |= field_paths
        return counts

    def _extract_item(self, record: Any) -> Item:
        """A record that is not an object, such as a line of text, is the value of the first field."""
        fields = self.settings.text
        record = record if isinstance(record, dict) else {fields[0]: record}
        return [list(extract_strings(record, field)) for field in fields]

    def describe_resources(self) -> dict[str, Any]:
        return {"files": self._counts}

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        matches = match_ngrams(split_words(batch["text"]), self._index)
        labels = pa.array([*self._counts, None], pa.string()).take(matches.first_files)
        return ProcessorOutput(
            signals={"file": labels},
            drop_reasons=pc.if_else(labels.is_valid(), "overlap", pa.scalar(None, pa.string())),
            counters=dict(zip(self._counts, matches.document_counts.tolist(), strict=True)),
        )
