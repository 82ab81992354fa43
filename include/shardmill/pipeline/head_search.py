"""Finds the shortest prefix of train's shards that holds a `subset: {method: head}`.

The search reads consecutive segments of the shards. Each round is a plan that runs up to `select`, which either
succeeds or reports how much is available. The final plan groups and bundles its shards by the same segments, so it
reuses their artifacts. The segments follow from the shards' sizes and content alone.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise

import msgspec

from shardmill.artifacts import layout
from shardmill.artifacts.cache import load_json
from shardmill.common.errors import ShardmillError, ShortageError, StalePlanError
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.pipeline.checks import check_settings, probe_new_shards
from shardmill.pipeline.context import PlanContext
from shardmill.pipeline.listing import check_download_size, group_whole_files
from shardmill.pipeline.plan_sources import assign_sources, store_plan
from shardmill.sources import Source
from shardmill.sources.partial_read import PartialRead

#: A segment has at most this many times the bytes of the previous one.
MAX_SEGMENT_GROWTH = 2
#: A segment has this fraction of the bytes that are estimated to be missing, so that it rarely has an unneeded shard.
SEGMENT_FRACTION = 0.5
#: With `dedup`, each round compares the entire prefix again, so fewer rounds are worth that risk.
DEDUP_SEGMENT_FRACTION = 0.8


class _SearchResult(msgspec.Struct):
    #: The index in train's shards at which each segment ends.
    stops: list[int]
    plan_id: str


def is_prefix_sufficient(corpus: Corpus) -> bool:
    """Return whether no shard after those that hold the subset can change its documents."""
    subset, schema = corpus.subset, corpus.schema_
    has_inferred_exclusions = schema.on_drift == "exclude" and not schema.fields
    return bool(subset and subset.method == "head" and not subset.is_percentage and not has_inferred_exclusions)


class HeadSearch:
    def __init__(self, template: PlanContext, shards: list[Source]) -> None:
        assert template.corpus.subset
        self._template, self._corpus, self._subset = template, template.corpus, template.corpus.subset
        self._train = [shard for shard in shards if shard.split == "train"]
        self._held_out = group_whole_files([shard for shard in shards if shard.split != "train"], self._corpus)
        self._offsets = list(accumulate((shard.size or 1 for shard in self._train), initial=0))
        self._round_plan_ids: list[str] = []
        self._sufficient_stops: set[int] = set()

    def create_plan(self, is_dry_run: bool) -> PlanContext:
        """With `is_dry_run`, a prefix that no earlier run has found is represented by its first shard."""
        plan, store = self._template.plan, self._template.cache.store
        path = layout.get_partial_read_path(compute_digest(plan.recipe_digest, plan.partition, self._train[0].uri))
        known = load_json(store, path, _SearchResult)
        if known and (context := self._assign_prefix(known.stops)).plan.id == known.plan_id:
            return context
        if is_dry_run or len(self._train) == 1:
            return self._assign_prefix([1], is_lower_bound=len(self._train) > 1)
        check_settings(self._template)
        context = self._assign_prefix(stops := self._find_stops())
        context.search_plan_ids = self._round_plan_ids
        if stops[-1] in self._sufficient_stops:
            store.write_bytes(path, msgspec.json.encode(_SearchResult(stops, context.plan.id)))
        return context

    def _list_segments(self, bounds: list[int]) -> list[list[Source]]:
        return [group_whole_files(self._train[start:stop], self._corpus) for start, stop in pairwise(bounds)]

    def _assign_prefix(self, stops: list[int], is_lower_bound: bool = False) -> PlanContext:
        unread = PartialRead.from_unread_shards("head", self._train[stops[-1] :], self._corpus)
        unread.is_lower_bound = is_lower_bound
        segments = [*self._list_segments([0, *stops]), self._held_out]
        return assign_sources(self._template, *segments, partial_read=unread if unread.unread_count else None)

    def _find_stops(self) -> list[int]:
        """If the prefix has an invalid shard, or all shards are too few, the final plan reports that as any other."""
        fraction = DEDUP_SEGMENT_FRACTION if self._corpus.dedup.is_enabled else SEGMENT_FRACTION
        bounds, available, segment_bytes = [0], 0, 0.0

        def is_final_stop(stop: int) -> bool:
            return self._count_available([*bounds, stop], available) is None

        while (start := bounds[-1]) < len(self._train):
            stop = max(bisect_right(self._offsets, self._offsets[start] + segment_bytes) - 1, start + 1)
            if (total := self._count_available([*bounds, stop], available)) is None:
                return [*bounds[1:], bisect_left(range(stop), True, start + 1, key=is_final_stop)]
            missing_ratio = (self._subset.size - total) / (total - available) if total > available else math.inf
            growth = min(fraction * missing_ratio, MAX_SEGMENT_GROWTH)
            bounds.append(stop)
            available, segment_bytes = total, growth * (self._offsets[stop] - self._offsets[start])
            progress = f"{available:,} of {self._subset.size:,} {self._subset.unit}"
            log.info("head: %s in %s of %s shards", progress, f"{stop:,}", f"{len(self._train):,}")
        return bounds[1:]

    def _count_available(self, bounds: list[int], previous_count: int) -> int | None:
        """Return the size, in the subset's unit, that the segments have. `previous_count` excludes the last one.

        Return None if no more shards should be read: these hold the subset, or one of them fails.
        """
        if self._corpus.dedup.is_enabled:  # A document is removed only for a held-out or an earlier one.
            segments, previous_count = [*self._list_segments(bounds), self._held_out], 0
        else:
            segments = self._list_segments(bounds[-2:])
        try:
            self._check_download_size(bounds[-1])
            self._run_round(segments, self._subset.size - previous_count)
            self._sufficient_stops.add(bounds[-1])
        except ShortageError as error:
            return previous_count + error.available
        except ShardmillError as error:
            if error.retryable or isinstance(error, StalePlanError):
                raise
        return None

    def _check_download_size(self, stop: int) -> None:
        template = self._template
        if self._offsets[stop] + sum(source.size or 0 for source in self._held_out) > self._corpus.source.max_bytes:
            check_download_size(self._corpus, self._train[:stop] + self._held_out, template.sources, template.store)

    def _run_round(self, segments: list[list[Source]], size: int) -> None:
        from shardmill.pipeline.runner import StageRunner

        plan = self._template.plan
        settings = plan.settings | {"subset": plan.settings["subset"] | {self._subset.unit: size}}
        if self._corpus.schema_.document == "file":  # These apply to all files of the final plan together.
            settings["schema"] = settings["schema"] | {"max_bad": 1.0, "expectations": []}
        digest = compute_digest("head", plan.recipe_digest, size)
        context = assign_sources(self._template, *segments, settings=settings, recipe_digest=digest)
        if not self._round_plan_ids:
            probe_new_shards(context)
        store_plan(context)
        self._round_plan_ids.append(context.plan.id)
        StageRunner(context, is_last_plan=False).get_result("select")
