"""Groups small files that are one document each, so that they share a shard's task, records and output files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import xxhash

from shardmill.common.hashing import compute_digest
from shardmill.common.locations import get_common_prefix
from shardmill.formats.detection import is_compressed_without_extension, may_be_text
from shardmill.sources.source import Source

#: Up to this many consecutive small files remain a shard each.
MAX_UNGROUPED_FILES = 100
MEAN_GROUP_BYTES, MAX_GROUP_BYTES = 24_000_000, 48_000_000
#: Added to each file's size, so that tiny files have boundaries too.
FILE_OVERHEAD_BYTES = 1000
MAX_GROUP_FILES = 48_000


def group_small_files(shards: list[Source], get_root: Callable[[Source], object] = lambda shard: None) -> list[Source]:
    """Each split keeps the order of its files. No group has files with different results of `get_root`."""

    def get_run_key(shard: Source) -> object:
        is_text = may_be_text(shard.uri) and not is_compressed_without_extension(shard.uri)
        is_groupable = is_text and shard.is_small and not shard.fingerprint
        return is_groupable and (shard.split, shard.hive_values, get_root(shard))

    grouped: list[tuple[int, Source]] = []
    indexed = sorted(enumerate(shards), key=lambda pair: pair[1].split)
    for key, run in groupby(indexed, lambda pair: get_run_key(pair[1])):
        indexes, files = zip(*run, strict=True)
        if key and len(files) > MAX_UNGROUPED_FILES:
            grouped += ((indexes[start], _create_group(files[start:stop])) for start, stop in _divide_run(files))
        else:
            grouped += zip(indexes, files, strict=True)
    return [shard for _, shard in sorted(grouped, key=lambda pair: pair[0])]


def _get_directory(files: tuple[Source, ...]) -> str:
    return get_common_prefix(file.uri for file in files)


def divide_files(
    files: Sequence[Source], get_identity: Callable[[Source], str], overhead_bytes: int, max_count: int
) -> Iterator[tuple[int, int]]:
    """A file's identity decides whether it ends a range, so adding or removing a file leaves most ranges unchanged."""
    start = range_bytes = 0
    for stop, file in enumerate(files, 1):
        range_bytes += (size := file.size or 0)
        is_boundary = xxhash.xxh3_64_intdigest(get_identity(file).encode()) % MEAN_GROUP_BYTES < size + overhead_bytes
        if is_boundary or range_bytes >= MAX_GROUP_BYTES or stop - start >= max_count or stop == len(files):
            yield start, stop
            start, range_bytes = stop, 0


def _divide_run(files: tuple[Source, ...]) -> Iterator[tuple[int, int]]:
    prefix_length = len(_get_directory(files))
    return divide_files(files, lambda file: file.uri[prefix_length:], FILE_OVERHEAD_BYTES, MAX_GROUP_FILES)


def _create_group(files: tuple[Source, ...]) -> Source:
    etag = compute_digest([(file.uri, file.size, file.etag) for file in files])
    size, first = sum(file.size or 0 for file in files), files[0]
    return Source(_get_directory(files), size, etag, split=first.split, hive_values=first.hive_values, files=files)
