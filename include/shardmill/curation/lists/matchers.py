"""The three rules of `blocklist`. Each keeps only hashes of its entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.curation.kernels.hashed_lists import hash_phrase_prefixes, match_domains, match_phrases, match_values
from shardmill.curation.kernels.hashes import Hashes, HashSet, hash_strings, make_bloom_filter, sort_unique
from shardmill.curation.kernels.unicode import INVISIBLE, SPACE, get_character_classes
from shardmill.curation.kernels.utf8 import get_string_buffers
from shardmill.curation.kernels.words import count_words, split_words
from shardmill.curation.lists.entries import EntryBlock
from shardmill.curation.lists.hosts import extract_hosts, parse_domain_entries
from shardmill.formats.json_columns import ARROW_TYPES

#: The time for each word of a text can grow with the longest entry.
MAX_PHRASE_BYTES = 1000


class ListMatcher(ABC):
    def __init__(self, blocks: Iterable[EntryBlock]) -> None:
        self.entries = HashSet.from_sorted(sort_unique(np.concatenate(list(map(self._hash_entries, blocks)))))

    @abstractmethod
    def _hash_entries(self, block: EntryBlock) -> Hashes:
        """Raise UsageError for an invalid entry."""

    @abstractmethod
    def match_column(self, column: pa.Array) -> NDArray[np.bool_]:
        """`column` has no nulls."""


class DomainMatcher(ListMatcher):
    def _hash_entries(self, block: EntryBlock) -> Hashes:
        return hash_strings(parse_domain_entries(block))

    def match_column(self, column: pa.Array) -> NDArray[np.bool_]:
        return match_domains(*get_string_buffers(extract_hosts(column)), self.entries)


class ValueMatcher(ListMatcher):
    def __init__(self, blocks: Iterable[EntryBlock], field_type: str) -> None:
        self._field_type = field_type
        super().__init__(blocks)

    def _hash_entries(self, block: EntryBlock) -> Hashes:
        try:
            return self._hash_values(block.entries.cast(ARROW_TYPES[self._field_type]))
        except pa.ArrowInvalid:
            index = next(index for index, entry in enumerate(block.entries) if not self._is_valid(entry))
            raise block.make_error(index, f"is not of the field's type, {self._field_type}.") from None

    def _is_valid(self, entry: pa.StringScalar) -> bool:
        try:
            return entry.cast(ARROW_TYPES[self._field_type]).is_valid
        except pa.ArrowInvalid:
            return False

    def _hash_values(self, values: pa.Array) -> Hashes:
        """Equal values have equal text, once an addition has turned -0.0 into 0.0."""
        return hash_strings((pc.add(values, 0.0) if self._field_type == "float" else values).cast(pa.string()))

    def match_column(self, column: pa.Array) -> NDArray[np.bool_]:
        return match_values(self._hash_values(column), self.entries)


class WordMatcher(ListMatcher):
    def __init__(self, blocks: Iterable[EntryBlock]) -> None:
        self._blank_characters = "".join(map(chr, np.flatnonzero(np.isin(get_character_classes(), [SPACE, INVISIBLE]))))
        self._prefix_hashes: list[Hashes] = []
        super().__init__(blocks)
        self._prefixes = make_bloom_filter(np.concatenate(self._prefix_hashes))
        self._prefix_hashes.clear()

    def _hash_entries(self, block: EntryBlock) -> Hashes:
        is_too_long = pc.greater(pc.binary_length(block.entries), MAX_PHRASE_BYTES)
        block.reject_entries(is_too_long, f"is over the limit of {MAX_PHRASE_BYTES:,} bytes for a phrase.")
        has_wildcard = pc.match_substring_regex(block.entries, r"^\*?\pL{4,}\*$|^\*\pL{4,}$")
        block.reject_entries(has_wildcard, "has a wildcard, but entries are literal. List each form of the word.")
        words = split_words(pc.utf8_trim(block.entries, self._blank_characters), keep_separators=True)
        block.reject_entries(count_words(words) == 0, "has only invisible characters or accents. Remove it.")
        prefix_hashes = hash_phrase_prefixes(words)
        self._prefix_hashes.append(sort_unique(prefix_hashes))
        return prefix_hashes[words.string_offsets[1:] - 1]

    def match_column(self, column: pa.Array) -> NDArray[np.bool_]:
        return match_phrases(split_words(column, keep_separators=True), self._prefixes, self.entries)
