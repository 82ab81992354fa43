"""Select: decide from the ledgers which rows go to which mini-shard."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice

import msgspec
import xxhash

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import CuratedPart, MiniShard, Selection, ShuffleGroup
from shardmill.artifacts.slices import encode_slices
from shardmill.common.concurrency import map_small_requests
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import log
from shardmill.common.units import format_count
from shardmill.config.corpus import Corpus
from shardmill.curation.histograms import merge_histograms
from shardmill.curation.processor import ProcessorRunner
from shardmill.curation.samples import finalize_samples, merge_samples
from shardmill.curation.step import StepList
from shardmill.curation.totals import check_documents_remain, sum_step_counts
from shardmill.dedup.exact import DuplicateCounter
from shardmill.dedup.resolution import Resolution
from shardmill.release.references import ReferenceReleases
from shardmill.release.samples import Sample
from shardmill.selection.layout import Layout, MiniShardRows
from shardmill.selection.ledgers import DropReason, Ledgers
from shardmill.selection.locations import LineLocator
from shardmill.selection.samples import read_selection_samples
from shardmill.selection.selector import Selector
from shardmill.selection.statistics import Statistics
from shardmill.shuffling.order import create_groups, create_order, list_mini_shards
from shardmill.stages.plan import Plan
from shardmill.stages.shard_checks import check_across_shards
from shardmill.storage import StoredFile
from shardmill.storage.scratch import create_scratch_directory
from shardmill.validation.drift import describe_drift
from shardmill.validation.results import ValidatedShard, get_text_hashes, unbundle_shards

MAX_WARNINGS = 50


def prepare_shards(
    shards: list[ValidatedShard], curated: Sequence[CuratedPart], corpus: Corpus
) -> list[ValidatedShard]:
    """Decide which shards are excluded, and return the shards with only the documents that the steps kept."""
    check_across_shards(shards, corpus.schema_)
    if not curated:
        return shards
    check_documents_remain(corpus, list(curated), "documents")
    train_parts = [item for item in curated if shards[item.shard_index].source.split == "train"]
    check_documents_remain(corpus, train_parts, "documents of train")
    curated_shards = [msgspec.structs.replace(shard, parts=[]) for shard in shards]
    for item in curated:
        curated_shards[item.shard_index].parts.append(item.part)
    return curated_shards


def make_selection_key(
    shards: list[ValidatedShard], plan: Plan, cache: ArtifactCache, processors: ProcessorRunner
) -> ArtifactKey:
    """`shards` are from `prepare_shards`. A curated part's path changes with the steps."""
    corpus = plan.corpus
    # A part that `gc` removed may be recreated with different bytes, by another version of Arrow.
    parts = [([part.text for part in shard.parts], shard.source.split, shard.is_excluded) for shard in shards]
    settings = corpus.model_dump(include={"where", "subset"}), corpus.hash_splits, corpus.publish.shard_size
    dedup = cache.stage_versions.get("dedup"), corpus.dedup.export_settings(plan.reference_titles)
    inputs, uris = [shard.digest for shard in shards], plan.provenance_uris
    other_stages = dedup, cache.stage_versions.get("shuffle"), corpus.shuffle_seed, processors.get_fingerprints()
    return cache.make_key("select", "selections", inputs, parts, settings, other_stages, uris)


@contextmanager
def open_selector(
    shards: list[ValidatedShard],
    resolution: Resolution | None,
    corpus: Corpus,
    cache: ArtifactCache,
    processors: ProcessorRunner,
) -> Iterator[Selector]:
    with create_scratch_directory() as directory:
        yield Selector(corpus, Ledgers(shards, cache, processors), resolution, directory)


def _write_samples(samples: list[Sample], steps: StepList, cache: ArtifactCache, key: ArtifactKey) -> StoredFile:
    ranks = {entry.name: index for index, (entry, _) in enumerate(steps)} | {"where": len(steps)}
    samples.sort(key=lambda sample: (ranks.get(sample.reason.partition(".")[0], len(ranks)), sample.reason))
    data = msgspec.json.Encoder().encode_lines(finalize_samples(samples, steps))
    return cache.durable_store.write_bytes(key.get_samples_path(), data)


def _create_mini_shards(
    layout: Layout, plan: Plan, steps: StepList, cache: ArtifactCache, key: ArtifactKey
) -> tuple[list[MiniShard], list[ShuffleGroup]]:
    def write_slices(split: str, pieces: Iterator[MiniShardRows]) -> list[MiniShard]:
        def write_piece(rows: MiniShardRows) -> MiniShard:
            digest = compute_digest(rows.identity, cache.stage_versions.get("curate"), steps.get_fingerprints())
            data = encode_slices(rows.slices)  # Copies of a shard have one `digest`, and different URIs.
            file = cache.write_file(key, f"{xxhash.xxh3_128_hexdigest(data)}.slices", data)
            return MiniShard(digest, split, sum(item.row_count for item in rows.slices), rows.text_bytes, file)

        return list(map_small_requests(write_piece, pieces, cache.store.account))

    corpus, mini_shards, groups = plan.corpus, list[MiniShard](), list[ShuffleGroup]()
    for split, document_count, text_bytes in layout.list_splits():
        if corpus.is_reordered:
            order = create_order(corpus, split, [(document_count, text_bytes)])
            split_groups = create_groups(
                order, write_slices(split, layout.divide_split_evenly(split, order.file_bytes))
            )
            groups += split_groups
            mini_shards += list_mini_shards(split_groups, corpus.publish.shard_size, cache.stage_versions["shuffle"])
        else:
            mini_shards += write_slices(split, layout.divide_split(split))
    return mini_shards, groups


def select_documents(
    shards: list[ValidatedShard],
    plan: Plan,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    steps: StepList,
    references: ReferenceReleases,
    curated: Sequence[CuratedPart] = (),
    resolution: Resolution | None = None,
) -> Selection:
    def create_selection() -> Selection:
        with open_selector(curated_shards, resolution, corpus, cache, processors) as selector, ExitStack() as stack:
            deque(selector.decide_stepwise(), maxlen=0)
            statistics, layout = Statistics(selector), Layout(selector, plan.provenance_uris)
            counter = DuplicateCounter(stack)
            for span, ledger, scores in statistics.read_scored_ledgers():
                statistics.add_ledger(span, ledger, scores)
                layout.add_ledger(span, ledger)
                if not resolution:
                    counter.add_hashes(get_text_hashes(ledger)[selector.drop_reasons[span.ids] != DropReason.WHERE])
            unremoved_count = counter.count_duplicates()
            mini_shards, groups = _create_mini_shards(layout, plan, steps, cache, key)
            sample_files = [(item.shard_index, file) for item in curated for file in item.sample_files]
            samples = [*merge_samples(sample_files, cache), *read_selection_samples(selector, references)]
        locator, totals = LineLocator(shards, cache), statistics.to_dict()
        totals["signals"] = merge_histograms((file for item in curated for file in item.histogram_files), cache)
        locator.update_samples(samples)
        for examples in totals["examples"].values():
            examples[:] = [locator.locate_line(*example) for example in examples]
        dropped = {reason.name.lower(): int(statistics.reason_counts[reason]) for reason in DropReason if reason}
        return Selection(
            items=mini_shards,
            groups=groups,
            dropped_counts=dropped,
            duplicate_count=dropped["duplicate"] + unremoved_count,
            dedup=resolution.summary if resolution else None,
            statistics=totals,
            step_counts=sum_step_counts(corpus, curated),
            where_counts=selector.where_counts,
            samples=_write_samples(samples, steps, cache, key) if samples else None,
        )

    corpus = plan.corpus
    curated_shards = prepare_shards(shards, curated, corpus)
    key = make_selection_key(curated_shards, plan, cache, processors)
    for shard in islice((shard for shard in unbundle_shards(shards) if shard.drift), MAX_WARNINGS):
        action = "The shard is excluded." if shard.is_excluded else "Added fields are kept in `extra`."
        log.warning("drift in %s: %s. %s", shard.source.uri, describe_drift(shard.drift), action)
    failures = (
        (shard.source.uri, result)
        for shard in unbundle_shards(shards)
        for result in shard.results
        if not result.success
    )
    for uri, result in islice(failures, MAX_WARNINGS):
        log.warning("%s: %s fails %s: %s", result.severity, uri, result.title, result)
    selection = cache.get_or_create(key, Selection, create_selection)
    document_count = sum(shard.document_count for shard in selection.items)
    log.info(
        "select: %s in %s", format_count(document_count, "document"), format_count(len(selection.items), "mini-shard")
    )
    return selection
