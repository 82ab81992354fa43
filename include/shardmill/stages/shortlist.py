"""Shortlist: list the documents that `select` will need measured, so that many workers can measure them."""

from collections.abc import Sequence
from contextlib import closing

import msgspec

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import CuratedPart, Selection
from shardmill.artifacts.slices import encode_slices
from shardmill.curation.processor import ProcessorRunner
from shardmill.dedup.resolution import Resolution
from shardmill.stages.measure import MeasureItem
from shardmill.stages.plan import Plan
from shardmill.stages.select import make_selection_key, open_selector, prepare_shards
from shardmill.validation.results import ValidatedShard


class Shortlist(msgspec.Struct):
    items: list[MeasureItem]


def create_shortlist(
    shards: list[ValidatedShard],
    variant: str,
    plan: Plan,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    curated: Sequence[CuratedPart] = (),
    resolution: Resolution | None = None,
) -> Shortlist:
    """List the rows of the selector's first request for the measurement `variant`."""
    corpus, shards = plan.corpus, prepare_shards(shards, curated, plan.corpus)
    key, items = make_selection_key(shards, plan, cache, processors), list[MeasureItem]()
    if cache.load_record(key, Selection):
        return Shortlist([])
    with (
        open_selector(shards, resolution, corpus, cache, processors) as selector,
        closing(selector.decide_stepwise()) as steps,
    ):
        matching = ((request.processor_names, ids) for request, ids in steps if request.measurement == variant)
        names, id_batches = next(matching, ([], iter(())))
        for ids in id_batches:
            for *_, part_slice in selector.ledgers.split_ids(ids):
                file = cache.write_file(key, f"{variant}-{len(items)}.slices", encode_slices([part_slice]))
                items.append(MeasureItem(file, names, part_slice.estimate_text_bytes() * len(names)))
    return cache.save_record(key, Shortlist(items), variant)
