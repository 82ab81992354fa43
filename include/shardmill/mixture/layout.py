"""Arranges a split's slices: their positions, and the groups that write them to the exchange."""

from collections.abc import Iterator

import msgspec

from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import MiniShard, ShuffleGroup
from shardmill.common.hashing import compute_digest
from shardmill.config.corpus import Corpus
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.sampling import ReleaseSlice
from shardmill.shuffling.order import create_order


def _assign_positions(sections: list[list[ReleaseSlice]]) -> list[tuple[int, int]]:
    """Set each slice's `section_position`. Return each section's documents and bytes of text."""
    totals, position = [], 0
    for slices in sections:
        for item in slices:
            item.section_position = position
        totals.append((sum(item.document_count for item in slices), sum(item.size for item in slices)))
        position += totals[-1][0]
    return totals


def _group_slices(slices: list[ReleaseSlice], min_work_bytes: int) -> Iterator[list[ReleaseSlice]]:
    """No file is divided, because each of its readers hashes all of it."""
    group, work_bytes = [], 0
    for item in slices:
        group.append(item)
        work_bytes += item.work_bytes
        if work_bytes >= min_work_bytes or item is slices[-1]:
            yield group
            group, work_bytes = [], 0


def create_mix_groups(
    split: str, sections: list[list[ReleaseSlice]], corpus: Corpus, counter: FileCounter, key: ArtifactKey
) -> Iterator[ShuffleGroup]:
    """`sections` has each source's slices. The groups' files belong to the artifact `key`."""
    order = create_order(corpus, split, _assign_positions(sections))
    slices = [item for section in sections for item in section]
    min_work_bytes = sum(item.work_bytes for item in slices) * order.file_bytes // sum(item.size for item in slices)
    for group in _group_slices(slices, min_work_bytes):
        digest = compute_digest(group, counter.fingerprint)
        file = counter.cache.write_file(key, f"{digest}.slices", msgspec.msgpack.encode(group))
        document_count, size = sum(item.document_count for item in group), sum(item.size for item in group)
        rows = MiniShard(digest, split, document_count, size, file)
        yield ShuffleGroup(rows, order, 0, sum(item.work_bytes for item in group))
