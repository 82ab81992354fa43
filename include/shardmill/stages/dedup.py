"""Dedup: group the documents, sign each group, split the keys into ranges, compare within each, and resolve."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.exchange import BucketRange, divide_buckets
from shardmill.artifacts.records import CuratedPart
from shardmill.artifacts.slices import PartSlice
from shardmill.common.progress import ProgressCallback
from shardmill.config.corpus import Corpus
from shardmill.config.environment import get_thread_count
from shardmill.curation.memory import get_batch_thread_count
from shardmill.curation.processor import ProcessorRunner
from shardmill.dedup.comparison import write_edges
from shardmill.dedup.exchanges import Edges, SignedGroup
from shardmill.dedup.groups import CorpusFile, Group, GroupList, ReferenceFile, create_groups, estimate_work_bytes
from shardmill.dedup.resolution import Resolution, Resolver
from shardmill.dedup.signing import DocumentBatch, read_corpus_file, read_reference_file, write_signatures
from shardmill.release.references import ReferenceReleases
from shardmill.selection.ledgers import Ledgers, read_ledger
from shardmill.selection.where import append_scores, create_conditions, find_failed_rules
from shardmill.stages.select import prepare_shards
from shardmill.storage.scratch import create_scratch_directory
from shardmill.validation.conform import HASH_COLUMN
from shardmill.validation.results import ValidatedShard


class RangeList(msgspec.Struct):
    items: list[BucketRange]
    reference_count: int


def group_documents(
    shards: list[ValidatedShard],
    corpus: Corpus,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    references: ReferenceReleases,
    curated: Sequence[CuratedPart] = (),
) -> GroupList:
    spans = Ledgers(prepare_shards(shards, curated, corpus), cache, processors).spans
    files = [
        CorpusFile(span.part, span.source.uri, shards[span.shard_index].digest, span.ids.start)
        for span in sorted(spans, key=lambda span: span.source.split == "train")
    ]
    return create_groups(references, files)


def sign_group(
    group: Group,
    corpus: Corpus,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    references: ReferenceReleases,
    advance: ProgressCallback,
    concurrent_shards: float,
) -> SignedGroup:
    """A document that fails `where` is left out, so that it removes no other."""
    corpus_files = [file for file in group.files if isinstance(file, CorpusFile)]
    reference_files = [file for file in group.files if isinstance(file, ReferenceFile)]
    scorers, bands = corpus.full_scorers if corpus.where else [], corpus.dedup.bands

    def read_corpus() -> Iterator[tuple[CorpusFile, Iterator[DocumentBatch]]]:
        conditions = create_conditions(corpus)
        slices = (PartSlice(file.part, file.uri, None) for file in corpus_files)
        for file, scores in zip(corpus_files, processors.map_signals(scorers, slices), strict=True):
            ledger = read_ledger(cache, file.part, None if conditions else [HASH_COLUMN])
            mask = find_failed_rules(conditions, append_scores(ledger, scorers, scores), file.uri) < 0
            yield file, read_corpus_file(file, ledger, mask, cache, needs_text=bool(bands))

    def read_references() -> Iterator[tuple[ReferenceFile, Iterator[DocumentBatch]]]:
        return ((file, read_reference_file(file, references.open_release(file.reference))) for file in reference_files)

    def read_batches() -> Iterator[DocumentBatch]:
        for file, batches in read_corpus() if corpus_files else read_references():
            for batch in batches:
                advance(estimate_work_bytes(file) * len(batch.ranks) // file.document_count)
                yield batch

    def create_signatures() -> SignedGroup:
        thread_count = min(
            int(np.ceil(get_thread_count() / concurrent_shards)), get_batch_thread_count(concurrent_shards)
        )
        return write_signatures(read_batches(), start_rank, bands, thread_count, cache, key)

    if corpus_files:
        where = corpus.where and (corpus.where, cache.stage_versions["select"], processors.get_fingerprints(scorers))
        inputs = [file.shard_digest for file in corpus_files]
        contents: list[object] = [where, *((file.part.text, file.part.ledger) for file in corpus_files)]
    else:
        inputs = [references[reference_files[0].reference].digest]
        contents = [file.entry["sha256"] for file in reference_files]
    key = cache.make_key("dedup", "signatures", dict.fromkeys(inputs), contents, bands)
    start_rank = group.files[0].start_rank
    return msgspec.structs.replace(cache.get_or_create(key, SignedGroup, create_signatures), start_rank=start_rank)


def split_keys(groups: GroupList, signed: list[SignedGroup]) -> RangeList:
    return RangeList(divide_buckets([group.bands or group.hashes for group in signed]), groups.reference_count)


def compare_range(
    item: BucketRange,
    ranges: RangeList,
    signed: list[SignedGroup],
    corpus: Corpus,
    cache: ArtifactCache,
    advance: ProgressCallback,
) -> Edges:
    settings = corpus.dedup.threshold, ranges.reference_count
    key = cache.make_key("dedup", "edges", [group.digest for group in signed], item.start, item.stop, settings)
    buckets = range(item.start, item.stop)
    return cache.get_or_create(key, Edges, lambda: write_edges(signed, buckets, *settings, cache, key, advance))


def resolve_edges(groups: GroupList, edges: list[Edges], cache: ArtifactCache) -> Resolution:
    def create_resolution() -> Resolution:
        with create_scratch_directory() as directory:
            return Resolver(groups, cache, directory).resolve_edges(edges, key)

    key = cache.make_key("dedup", "duplicates", [item.digest for item in edges], groups)
    return cache.get_or_create(key, Resolution, create_resolution)
