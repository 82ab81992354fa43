"""Reads a few of the published documents for the report, evenly spaced. Each costs one row group."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import MiniShard, MiniShardText
from shardmill.common.concurrency import map_requests
from shardmill.common.memory import ByteSemaphore
from shardmill.formats.parquet import LARGE_ROW_GROUP_BYTES, decode_prefix, open_parquet, read_row_group
from shardmill.release.report import MAX_SAMPLE_LENGTH, PublishedSample

SAMPLES_PER_SPLIT = 5

_row_group_memory = ByteSemaphore(LARGE_ROW_GROUP_BYTES)


def choose_positions(document_count: int, sample_count: int) -> list[int]:
    """Return the middle of each of `sample_count` equal ranges, without repeats."""
    return sorted({(2 * index + 1) * document_count // (2 * sample_count) for index in range(sample_count)})


def locate_position(counts: Sequence[int], position: int) -> tuple[int, int]:
    """`counts` are the lengths of consecutive ranges. Return the index of the range, and the offset in it."""
    ends = np.cumsum(counts)
    index = int(ends.searchsorted(position, "right"))
    return index, position - int(ends[index]) + counts[index]


def read_text(stream: BinaryIO, row: int) -> tuple[str, int]:
    """Return the text's prefix and length. Read only the footer and one row group, whose pages have checksums."""
    file = open_parquet(stream, buffer_size=0)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    index, row = locate_position([group.num_rows for group in groups], row)
    with _row_group_memory.reserve_bytes(groups[index].total_byte_size):
        texts = read_row_group(file, index, ["text"])["text"][row : row + 1]
        return decode_prefix(texts[0], MAX_SAMPLE_LENGTH), pc.utf8_length(texts)[0].as_py()


def _read_sample(shards: list[tuple[MiniShard, MiniShardText]], cache: ArtifactCache, position: int) -> PublishedSample:
    index, row = locate_position([shard.document_count for shard, _ in shards], position)
    shard, text = shards[index]
    with cache.open_file(text.files["text"][0]) as stream:
        document = read_text(stream, row)
    return PublishedSample(shard.split, f"document {position + 1:,}", *document)


def read_published_samples(
    shards: list[MiniShard], texts: list[MiniShardText], cache: ArtifactCache
) -> Iterator[PublishedSample]:
    """`shards` are ordered by split."""
    for _, group in groupby(zip(shards, texts, strict=True), lambda pair: pair[0].split):
        pairs = list(group)
        positions = choose_positions(sum(shard.document_count for shard, _ in pairs), SAMPLES_PER_SPLIT)
        yield from map_requests(partial(_read_sample, pairs, cache), positions)
