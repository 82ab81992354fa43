"""Assigns the kept rows to splits and mini-shards."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardmill.artifacts.slices import PartSlice
from shardmill.common.errors import DataError
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import log
from shardmill.selection.boundaries import choose_boundaries, find_candidates
from shardmill.selection.ledgers import DropReason, Span
from shardmill.selection.selector import Selector
from shardmill.validation.results import get_text_hashes

#: Below this size, mini-shards of similar sizes are worth more than not rewriting a part.
MIN_REUSED_PART_BYTES = 32_000_000
MAX_MINI_SHARDS = 100_000
NO_SPLIT = 255


class Segment(NamedTuple):
    """The rows that one part contributes to one split."""

    span: Span
    document_count: int
    text_bytes: int
    #: For a boundary, with offsets from the segment's first row.
    candidates: NDArray[np.float64]
    #: For each shard in the part: a digest of its rows' content, and those rows.
    shards: list[tuple[str, slice]]


class MiniShardRows(NamedTuple):
    slices: list[PartSlice]
    text_bytes: int
    #: Identifies the rows by content, whichever shards share their parts.
    identity: list[object]


def _sum_bytes(segments: list[Segment]) -> int:
    return sum(segment.text_bytes for segment in segments)


def _group_segments(segments: list[Segment], size: int) -> Iterator[list[Segment]]:
    """A complete part of about `size` is a group of its own, so that its file is reused.

    The segments between two such parts are divided together. With under half of `size`, they join one of the parts.
    """

    def is_reusable(segment: Segment) -> bool:
        is_complete = segment.document_count == segment.span.part.document_count and not segment.span.is_bundle
        return is_complete and max(size / 3, MIN_REUSED_PART_BYTES) <= segment.text_bytes < 1.5 * size

    previous, pending = list[Segment](), list[Segment]()
    for segment in segments:
        if not is_reusable(segment):
            pending.append(segment)
            continue
        yield previous
        if _sum_bytes(pending) >= size / 2:
            yield pending
            pending = []
        previous, pending = [*pending, segment], []
    yield from [previous, pending] if _sum_bytes(pending) >= size / 2 else [previous + pending]


class Layout:
    def __init__(self, selector: Selector, provenance_uris: list[str]) -> None:
        """`provenance_uris` are those of the plan's `sources`, or empty."""
        corpus = selector.corpus
        self._names, self._shard_size = corpus.split_names, corpus.publish.shard_size
        self._drop_reasons, self._shards = selector.drop_reasons, selector.ledgers.shards
        self._provenance_uris = provenance_uris
        self._split_indexes = selector.allocate_array("split_indexes", np.uint8)
        self._sizes = selector.allocate_array("sizes", np.uint32)
        self._segments: dict[str, list[Segment]] = {name: [] for name in self._names}
        fractions = np.cumsum(list(corpus.hash_splits.values())).tolist()
        self._hash_bounds = np.array([int(fraction * 2**64) for fraction in fractions], np.uint64)
        self._hash_splits = [self._names.index(name) for name in (*corpus.hash_splits, "train") if name in self._names]

    def add_ledger(self, span: Span, ledger: pa.Table) -> None:
        sizes = self._sizes[span.ids] = ledger["text_bytes"].to_numpy()
        hashes, lines, shards = get_text_hashes(ledger), span.get_lines(ledger), []
        is_held_out = span.source.split != "train"  # Some steps, and so their tags, skip those splits.
        for index, rows in span.split_ledger(ledger):
            digests = (xxhash.xxh3_128_hexdigest(array[rows].data) for array in (hashes, lines))
            origin = self._shards[index].digest, is_held_out, self._provenance_uris[index : index + 1]
            shards.append((compute_digest(*origin, *digests), rows))
        indexes = np.full(len(sizes), self._names.index(span.source.split), np.uint8)
        if span.source.split == "train" and len(self._hash_bounds):
            ranges = self._hash_bounds.searchsorted(hashes[:, 0], "right")
            indexes[:] = np.take(self._hash_splits, ranges)
        indexes[self._drop_reasons[span.ids] != DropReason.KEPT] = NO_SPLIT
        self._split_indexes[span.ids] = indexes
        for index, name in enumerate(self._names):
            if document_count := int(np.count_nonzero(mask := indexes == index)):
                candidates = find_candidates(hashes[mask, 1], lengths := sizes[mask], self._shard_size)
                self._segments[name].append(Segment(span, document_count, int(lengths.sum()), candidates, shards))

    def list_splits(self) -> Iterator[tuple[str, int, int]]:
        """Yield the name, the documents and the bytes of text of each split that is not empty."""
        if sum(map(_sum_bytes, self._segments.values())) / self._shard_size > MAX_MINI_SHARDS:
            raise DataError(f"publish.shard_size would give more than {MAX_MINI_SHARDS:,} mini-shards. Increase it.")
        for name, segments in self._segments.items():
            if segments:
                yield name, sum(segment.document_count for segment in segments), _sum_bytes(segments)
            else:
                log.warning("The split %s gets no document, so the release does not have it.", name)

    def divide_split(self, split: str) -> Iterator[MiniShardRows]:
        """Yield consecutive mini-shards of about `publish.shard_size` bytes."""
        for group in filter(None, _group_segments(self._segments[split], self._shard_size)):
            starts = accumulate((segment.text_bytes for segment in group), initial=0)
            candidates = np.concatenate(
                [np.add(item.candidates, (0, start)) for item, start in zip(group, starts, strict=False)]
            )
            yield from self._cut_segments(
                split, group, choose_boundaries(candidates, _sum_bytes(group), self._shard_size)
            )

    def divide_split_evenly(self, split: str, size: int) -> Iterator[MiniShardRows]:
        total_bytes = _sum_bytes(segments := self._segments[split])
        offsets = np.linspace(0, total_bytes, max(round(total_bytes / size), 1), endpoint=False)
        return self._cut_segments(split, segments, offsets[1:].tolist())

    def _cut_segments(self, split: str, segments: list[Segment], boundaries: list[float]) -> Iterator[MiniShardRows]:
        """A document belongs to the mini-shard that holds its midpoint."""
        slices, identity, offsets = list[PartSlice](), list[object](), np.array(boundaries)
        offset = current_index = current_bytes = 0
        for span, _, text_bytes, _, shards in segments:
            rows = np.flatnonzero(self._split_indexes[span.ids] == self._names.index(split))
            lengths = self._sizes[span.ids][rows].astype(np.int64)
            indexes = offsets.searchsorted(offset + np.cumsum(lengths) - lengths / 2)
            offset += text_bytes
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(indexes)) + 1).tolist(), len(rows)]):
                if slices and indexes[start] != current_index:
                    yield MiniShardRows(slices, current_bytes, identity)
                    slices, current_bytes, identity = [], 0, []
                current_index = indexes[start]
                current_bytes += int(lengths[start:stop].sum())
                slices.append(part_slice := PartSlice.from_rows(span.part, span.source.uri, rows[start:stop]))
                part_slice.provenance_uris = self._provenance_uris[span.source_indexes.start : span.source_indexes.stop]
                mask = part_slice.mask
                identity += (
                    (digest, np.packbits(mask[piece]).tobytes()) for digest, piece in shards if mask[piece].any()
                )
        yield MiniShardRows(slices, current_bytes, identity)
