"""Inventory: list the parts of the validated shards, so that `curate` can be mapped over them."""

from collections.abc import Iterator

import msgspec

from shardmill.artifacts.records import Part
from shardmill.config.corpus import Corpus
from shardmill.stages.shard_checks import check_across_shards
from shardmill.validation.results import ValidatedShard


class InventoryItem(msgspec.Struct):
    part: Part
    shard_index: int
    shard_digest: str
    uri: str
    is_held_out: bool
    size: int


class Inventory(msgspec.Struct):
    items: list[InventoryItem]


def list_parts(shards: list[ValidatedShard], corpus: Corpus) -> Inventory:
    def iterate_items(index: int, shard: ValidatedShard) -> Iterator[InventoryItem]:
        for part in shard.parts:
            if part.document_count and not shard.is_excluded:
                is_held_out = shard.source.split != "train"
                yield InventoryItem(part, index, shard.digest, shard.source.uri, is_held_out, part.text_bytes)

    check_across_shards(shards, corpus.schema_)
    return Inventory([item for index, shard in enumerate(shards) for item in iterate_items(index, shard)])
