"""Converts the ledgers' line numbers to the member and the line that users see."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.members import load_member_names
from shardmill.artifacts.slices import PartSlice
from shardmill.formats.records import LINE_BITS, join_member, split_line_number
from shardmill.release.samples import Sample
from shardmill.validation.results import ValidatedShard, list_source_indexes


def make_provenance(part_slice: PartSlice, line_numbers: pa.Array, cache: ArtifactCache) -> pa.StructArray:
    uris = dict(enumerate(part_slice.provenance_uris))
    if names := load_member_names(cache, part_slice.part):
        uris = {index: join_member(uris[0], name) for index, name in names.items()}
    if len(uris) == 1 and not names:
        return pa.StructArray.from_arrays([pa.repeat(uris[0], len(line_numbers)), line_numbers], ["uri", "line"])
    indexes, lines = divmod(line_numbers.to_numpy(), 1 << LINE_BITS)
    row_uris = pa.array(list(uris.values()), pa.string()).take(np.searchsorted(list(uris), indexes))
    return pa.StructArray.from_arrays([row_uris, pa.array(lines)], ["uri", "line"])


class LineLocator:
    def __init__(self, shards: Sequence[ValidatedShard], cache: ArtifactCache) -> None:
        """`shards` are the results of `validate`, with their parts from before the steps."""
        self._shards = shards
        self._source_indexes = list_source_indexes(shards)
        self._load_names = lru_cache(4)(lambda shard, part: load_member_names(cache, shards[shard].parts[part]))

    def locate_line(self, shard_index: int, line_number: int) -> tuple[int, str, int]:
        """Return the index among the plan's `sources`, the member's name and the line."""
        source_index, parts = self._source_indexes[shard_index].start, self._shards[shard_index].parts
        if self._shards[shard_index].shards:
            index, line = divmod(line_number, 1 << LINE_BITS)
            return source_index + index, "", line
        part_index = min(bisect_left(parts, line_number, key=lambda part: part.end), len(parts) - 1)
        return source_index, *split_line_number(line_number, self._load_names(shard_index, part_index))

    def update_samples(self, samples: list[Sample]) -> None:
        for sample in sorted(samples, key=lambda sample: (sample.source, sample.line)):
            sample.source, sample.member, sample.line = self.locate_line(sample.source, sample.line)
        for sample in sorted(samples, key=lambda sample: sample.kept or (0, 0)):
            if sample.kept and not sample.kept_file:
                source_index, sample.kept_member, line = self.locate_line(*sample.kept)
                sample.kept = source_index, line
