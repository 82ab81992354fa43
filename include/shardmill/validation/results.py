"""The result of validating one shard."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, starmap

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.records import DownloadResult, Part
from shardmill.formats.records import LINE_BITS, join_member
from shardmill.release.quarantine import ShardQuarantine
from shardmill.sources import Source
from shardmill.sources.skip_rules import SkippedFile
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN
from shardmill.validation.drift import Drift
from shardmill.validation.suite import ExpectationResult


def get_text_hashes(ledger: pa.Table) -> NDArray[np.uint64]:
    """Return each row's 128-bit hash as two columns."""
    column = ledger[HASH_COLUMN].combine_chunks()
    return np.frombuffer(column.buffers()[1], "<u8", 2 * len(column), 16 * column.offset).reshape(-1, 2)


class ValidatedShard(msgspec.Struct, omit_defaults=True):
    source: Source
    download: DownloadResult
    #: The digest of the key of `parts`.
    digest: str
    parts: list[Part]
    results: list[ExpectationResult] = []
    drift: list[Drift] = []
    #: By `on_drift: exclude`.
    is_excluded: bool = False
    #: In a bundle: its shards, each with a summary as its only part. They have the results and the drift.
    shards: list[ValidatedShard] = []

    @property
    def document_count(self) -> int:
        return sum(part.document_count for part in self.parts)

    @property
    def invalid_counts(self) -> Counter[str]:
        return sum((Counter(part.invalid_counts) for part in self.parts), Counter())

    @property
    def record_count(self) -> int:
        return sum(part.document_count + part.empty_count + sum(part.invalid_counts.values()) for part in self.parts)

    @property
    def seen_fields(self) -> set[str]:
        return {name for part in self.parts for name in part.seen_fields}

    @property
    def extra_fields(self) -> set[str]:
        return {name for part in self.parts for name in part.extra_fields}

    @property
    def skipped_members(self) -> list[SkippedFile]:
        members = (member for part in self.parts for member in part.skipped_members)
        return [SkippedFile(join_member(self.source.uri, name), reason) for name, reason in members]

    def describe_quarantine(self, uri: str) -> ShardQuarantine:
        paths = [part.quarantine.path for part in self.parts if part.quarantine]
        return {"uri": uri, "read": self.record_count, "quarantined": self.invalid_counts.total(), "quarantine": paths}

    @property
    def is_whole_file(self) -> bool:
        return any(part.is_whole_file for part in self.parts)


def unbundle_shards(items: Iterable[ValidatedShard]) -> list[ValidatedShard]:
    """Return the result of each of the plan's `sources`."""
    return [shard for item in items for shard in item.shards or [item]]


def list_source_indexes(items: Iterable[ValidatedShard]) -> list[range]:
    """Return the indexes of each item's shards among the plan's `sources`."""
    return list(starmap(range, pairwise(accumulate((len(item.shards) or 1 for item in items), initial=0))))


def split_by_shard(table: pa.Table) -> Iterator[tuple[int, slice]]:
    """Yield the index and the rows of each shard in a bundle's ledger or rejects."""
    indexes = table[LINE_COLUMN].to_numpy() >> LINE_BITS
    starts = np.flatnonzero(np.diff(indexes, prepend=-1)).tolist()
    return ((int(indexes[start]), slice(start, stop)) for start, stop in pairwise([*starts, len(table)]))
