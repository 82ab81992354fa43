"""A split's order, and its mini-shards: ranges of the exchange's buckets. Both depend only on content and settings."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from shardmill.artifacts.exchange import BUCKET_BITS, MIN_SEGMENT_BYTES, split_range
from shardmill.artifacts.records import MiniShard, ShuffleGroup, SplitOrder
from shardmill.artifacts.sorting import KEY_BITS
from shardmill.common.errors import DataError
from shardmill.common.hashing import compute_digest
from shardmill.common.units import format_bytes
from shardmill.config.corpus import Corpus
from shardmill.selection.keys import KEY_COUNT, compute_random_keys, make_seed

#: Every reader loads the index of every file, which has an entry for each bucket.
MAX_BUCKET_BITS, MAX_FILE_COUNT = 14, 256
_POSITIONS_PER_BATCH = 1 << 20


def _count_mini_shards(text_bytes: int, shard_size: int) -> int:
    return max(round(text_bytes / shard_size), 1)


def create_order(corpus: Corpus, split: str, sections: list[tuple[int, int]]) -> SplitOrder:
    """`sections` are those of SplitOrder."""
    text_bytes, shard_size = sum(size for _, size in sections), corpus.publish.shard_size
    if (shard_count := _count_mini_shards(text_bytes, shard_size)) > 1 << MAX_BUCKET_BITS:
        raise DataError(
            f"publish.shard_size would give {split} more than {1 << MAX_BUCKET_BITS:,} mini-shards, the limit of "
            f"`shuffle` and `mix`. Increase it to {format_bytes(1.01 * text_bytes / (1 << MAX_BUCKET_BITS))}."
        )
    # With four buckets or more for each mini-shard, their sizes are nearly equal.
    bucket_bits = min(max((4 * shard_count).bit_length(), BUCKET_BITS), MAX_BUCKET_BITS)
    # The size and the count both grow with the square root of the total, while a mini-shard needs enough of each file.
    file_count = min(math.sqrt(text_bytes / 2 / MIN_SEGMENT_BYTES), shard_size / MIN_SEGMENT_BYTES, MAX_FILE_COUNT)
    seed = None
    if corpus.shuffle_seed is not None:
        seed = make_seed("shuffle", corpus.shuffle_seed, corpus.mix and corpus.mix.seed, split)
    return SplitOrder(seed, sections, bucket_bits, math.ceil(text_bytes / max(file_count, 1)))


def compute_keys(order: SplitOrder, positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    if order.seed is not None:
        return compute_random_keys(order.seed, positions)
    # Ascending keys. Each section has a range in proportion to its text, so that the mini-shards have similar sizes.
    total_bytes = sum(size for _, size in order.sections)
    steps = [(KEY_COUNT - 1) * size // total_bytes // count for count, size in order.sections]
    starts = np.array([0, *accumulate(count for count, _ in order.sections)])
    bases = [0, *accumulate(step * count for step, (count, _) in zip(steps, order.sections, strict=True))]
    sections = starts.searchsorted(positions, "right") - 1
    offsets = (positions - starts[sections]).astype(np.uint64) * np.array(steps, np.uint64)[sections]
    return np.array(bases, np.uint64)[sections] + offsets


def create_groups(order: SplitOrder, shards: Sequence[MiniShard]) -> list[ShuffleGroup]:
    """`shards` have all rows of one split."""
    starts = accumulate((shard.document_count for shard in shards), initial=0)
    return [ShuffleGroup(shard, order, start, shard.size) for shard, start in zip(shards, starts, strict=False)]


def list_mini_shards(groups: Sequence[ShuffleGroup], shard_size: int, stage_version: object) -> Iterator[MiniShard]:
    """`groups` are those of one split. A range of buckets that gets no document is omitted."""
    order, split = groups[0].order, groups[0].rows.split
    document_count, text_bytes = map(sum, zip(*order.sections, strict=True))
    counts = np.zeros(1 << order.bucket_bits, np.int64)
    for start in range(0, document_count, _POSITIONS_PER_BATCH):
        keys = compute_keys(order, np.arange(start, min(start + _POSITIONS_PER_BATCH, document_count)))
        counts += np.bincount((keys >> np.uint64(KEY_BITS - order.bucket_bits)).view(np.int64), minlength=len(counts))
    split_digest = compute_digest([group.rows.digest for group in groups], order, stage_version)
    for buckets in split_range(range(len(counts)), _count_mini_shards(text_bytes, shard_size)):
        if count := int(counts[buckets.start : buckets.stop].sum()):
            bounds, size = (buckets.start, buckets.stop), text_bytes * len(buckets) // len(counts)
            yield MiniShard(compute_digest(split_digest, bounds), split, count, size, None, bounds)
