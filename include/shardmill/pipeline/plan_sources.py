"""Gives a plan its shards, which decide its id, and stores it."""

import copy
import re
import secrets
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import Any

import msgspec

from shardmill.artifacts import layout
from shardmill.common.hashing import compute_digest
from shardmill.pipeline.context import PlanContext
from shardmill.sources import Source
from shardmill.stages.download import make_download_key


def list_shard_versions(shards: Iterable[Source]) -> list[object]:
    """A shard with no ETag may change at any time, so it never matches an earlier plan."""
    return [
        (shard.uri, shard.fingerprint, shard.size, shard.etag or secrets.token_hex(), shard.split, shard.hive_values)
        for shard in shards
    ]


def assign_sources(template: PlanContext, *segments: list[Source], **changes: Any) -> PlanContext:
    """`template`'s plan has no id and no sources. `changes` replace other fields of that plan.

    No bundle spans two of `segments`. The result shares the tokenizer, scorers and steps that `template` has loaded.
    """
    sources, stops = list(chain(*segments)), tuple(accumulate(map(len, segments[:-1])))
    plan = msgspec.structs.replace(template.plan, sources=sources, segment_stops=stops, **changes)
    member_filters = [source.member_filter for source in sources]
    # The patterns decide `provenance.uri`.
    roots = [plan.settings["source"]["uri"]] if template.corpus.publish.provenance else []
    plan.id = compute_digest(plan.recipe_digest, plan.partition, list_shard_versions(sources), member_filters, *roots)
    downloads = sources + [item for item in plan.items if item.shards]
    plan.inputs = [*plan.inputs, *(make_download_key(item, plan.id, template.cache).digest for item in downloads)]
    # A corpus may read another's artifacts or quarantined records.
    plan.inputs += [digest for source in sources for digest in re.findall(layout.KEY_PATTERN, source.uri)]
    context = copy.copy(template)
    context.plan, context.corpus = plan, plan.corpus
    return context


def store_plan(context: PlanContext) -> None:
    """From now on, `gc` keeps the plan's artifacts."""
    plan, store = context.plan, context.cache.store
    context.mark_live()
    store.write_bytes(f"{layout.get_starts_directory(plan.id)}/{secrets.token_hex(8)}", b"")
    store.write_bytes(layout.get_plan_path(plan.id), msgspec.json.encode(plan))
    for name, content in context.tokenizer_contents.items():
        store.write_bytes(plan.tokenizer_files[name].path, content)
