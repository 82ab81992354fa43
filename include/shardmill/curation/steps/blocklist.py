"""The step `blocklist`: drops documents by their domain, a field's value, or the words in their text."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.common.errors import UsageError
from shardmill.common.hashing import compute_digest
from shardmill.config.steps.lists import BLOCKLIST_RULES, BlocklistSettings
from shardmill.curation.lists.entries import EntryBlock, make_inline_block, read_entry_blocks
from shardmill.curation.lists.matchers import DomainMatcher, ListMatcher, ValueMatcher, WordMatcher
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepFile, StepInputs


def _resolve_list_files(rule: str, pattern: str, environment: StepEnvironment) -> list[StepFile]:
    try:
        return [msgspec.structs.replace(file, key=rule) for file in environment.resolve_files([pattern])]
    except UsageError as error:
        if "matches nothing" not in str(error):
            raise
        raise UsageError(f"{error} A string names a file; write entries as a list, as in `{rule}: [a, b]`.") from None


class BlocklistStep(Step[BlocklistSettings]):
    unhashed_keys = frozenset(BLOCKLIST_RULES)

    @classmethod
    def resolve_inputs(cls, name: str, settings: BlocklistSettings, environment: StepEnvironment) -> StepInputs:
        patterns = {rule: source for rule, source in settings.lists.items() if isinstance(source, str)}
        files = [file for rule, pattern in patterns.items() for file in _resolve_list_files(rule, pattern, environment)]
        inline_entries = {rule: source for rule, source in settings.lists.items() if rule not in patterns}
        digest = compute_digest([file.key for file in files], inline_entries, unicodedata.unidata_version)
        return StepInputs(files, digest)

    def load_resources(self) -> None:
        self._matchers = {rule: self._load_matcher(rule) for rule in self.settings.lists}

    def _load_matcher(self, rule: str) -> ListMatcher:
        blocks = self._read_blocks(rule)
        if rule == "values":
            return ValueMatcher(blocks, self.environment.field_types[str(self.settings.field)])
        matcher = DomainMatcher(blocks) if rule == "domains" else WordMatcher(blocks)
        if not len(matcher.entries.hashes):
            raise UsageError(f"`{rule}` has only local names, such as localhost, so it would block nothing.")
        return matcher

    def _read_blocks(self, rule: str) -> Iterator[EntryBlock]:
        if isinstance(entries := self.settings.lists[rule], list):
            yield make_inline_block(rule, entries)
        for file in self.inputs.files:
            if file.key == rule:
                yield from read_entry_blocks(self.environment, file)

    def describe_resources(self) -> dict[str, Any]:
        return {"entries": sum(len(matcher.entries.hashes) for matcher in self._matchers.values())}

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        rule_indexes, signals = np.full(len(batch), -1, np.int8), {}
        for rule_index, (rule, matcher) in enumerate(self._matchers.items()):
            name, *path = ["text"] if rule == "words" else str(self.settings.field).split(".")
            column = (pc.struct_field(batch[name], path) if path else batch[name]).chunk(0)
            if rule != "words":
                signals[str(self.settings.field)] = column
            rows = np.flatnonzero(column.is_valid())[matcher.match_column(column.drop_null())]
            rule_indexes[rows[rule_indexes[rows] < 0]] = rule_index
        reasons = pa.DictionaryArray.from_arrays(rule_indexes, list(self._matchers), mask=rule_indexes < 0)
        return ProcessorOutput(signals, reasons)
