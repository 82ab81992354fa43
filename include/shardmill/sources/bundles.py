"""Bundles consecutive small shards, so that they share their records and parts in the store.

Unlike the files of a group, each is still validated and reported as a shard, and a release does not depend on them.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from shardmill.common.hashing import compute_digest
from shardmill.sources.file_groups import MEAN_GROUP_BYTES, divide_files
from shardmill.sources.members import may_be_archive
from shardmill.sources.source import Source

#: Up to this many consecutive small shards are not bundled.
MAX_UNBUNDLED_SHARDS = 16
#: For shards of a few kilobytes. A change to one shard validates its whole bundle again.
MEAN_BUNDLE_SHARDS, MAX_BUNDLE_SHARDS = 32, 128


def bundle_small_shards(shards: Iterable[Source]) -> Iterator[Source]:
    """Yield bundles and the other shards, in the order of `shards`."""

    def get_run_key(shard: Source) -> str | None:
        return shard.split if shard.is_small and not shard.max_records and not may_be_archive(shard) else None

    def get_identity(shard: Source) -> str:
        return f"{shard.name} {shard.size}"

    for key, items in groupby(shards, get_run_key):
        run = tuple(items)
        if key and len(run) > MAX_UNBUNDLED_SHARDS:
            ranges = divide_files(run, get_identity, MEAN_GROUP_BYTES // MEAN_BUNDLE_SHARDS, MAX_BUNDLE_SHARDS)
            yield from (_create_bundle(run[start:stop]) for start, stop in ranges)
        else:
            yield from run


def _create_bundle(shards: tuple[Source, ...]) -> Source:
    first, last = shards[0], shards[-1]
    title = first.uri if first is last else f"{first.uri} to {last.uri}"
    etag = compute_digest([(shard.uri, shard.size, shard.etag) for shard in shards])
    return Source(title, sum(shard.size or 0 for shard in shards), etag, split=first.split, shards=shards)
