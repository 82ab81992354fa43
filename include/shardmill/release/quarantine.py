"""Reads the quarantined records of a release, or of a run that has failed."""

from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from typing import Any, TypedDict

import msgspec

from shardmill.artifacts.cache import load_json
from shardmill.artifacts.layout import QUARANTINE, get_failed_shards_directory, is_partial_file
from shardmill.common.concurrency import map_requests
from shardmill.common.hashing import compute_digest
from shardmill.common.ranges import split_range
from shardmill.formats.records import join_member
from shardmill.release.store_records import read_store_records
from shardmill.storage import ObjectStore


class ShardQuarantine(TypedDict):
    """A subset of the keys of a manifest's `sources`."""

    uri: str
    read: int
    quarantined: int
    quarantine: list[str]


class _Record(msgspec.Struct):
    line: int
    reason: str
    detail: str
    raw: str
    member: str = ""


def save_failed_shard(store: ObjectStore, plan_id: str, corpus_name: str, shard: ShardQuarantine) -> None:
    """A failed run has no manifest to list its quarantine files. `gc` removes this record together with the plan."""
    path = f"{get_failed_shards_directory(plan_id, corpus_name)}/{compute_digest(shard)}"
    store.write_bytes(path, msgspec.json.encode(shard))


def load_failed_shards(store: ObjectStore, plan_id: str, corpus_name: str) -> list[ShardQuarantine]:
    paths = [file.path for file in store.list_files(get_failed_shards_directory(plan_id, corpus_name))]
    shards = map_requests(lambda path: load_json(store, path, ShardQuarantine), filterfalse(is_partial_file, paths))
    return sorted(filter(None, shards), key=lambda shard: shard["uri"])


def read_quarantine(
    store: ObjectStore, shards: Iterable[ShardQuarantine], start: int, stop: int
) -> Iterator[dict[str, Any]]:
    """Yield the records from index `start` to `stop`; `text` is the raw record. Only their shards are read."""
    for shard, shard_start, shard_stop in split_range(((item, item["quarantined"]) for item in shards), start, stop):
        files = (read_store_records(store, QUARANTINE, path, _Record) for path in shard["quarantine"])
        for record in islice(chain.from_iterable(files), shard_start, shard_stop):
            # Identical shards share their quarantine files, whose records name the first such shard.
            location = {"uri": join_member(shard["uri"], record.member), "line": record.line}
            yield {"reason": record.reason, **location, "detail": record.detail, "text": record.raw}
