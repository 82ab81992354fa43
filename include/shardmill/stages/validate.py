"""Validate: parse every record of a shard, and run the Great Expectations suite on the shard."""

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import BinaryIO

import pyarrow as pa
from msgspec.structs import replace

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import DownloadResult, Part, ShardParts
from shardmill.common.concurrency import map_small_requests
from shardmill.common.errors import DataError, merge_errors
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import ProgressCallback
from shardmill.config.environment import get_thread_count
from shardmill.formats.parquet import open_parquet, read_row_groups, regroup_tables
from shardmill.formats.shard import BLOCK_BYTES
from shardmill.release.quarantine import save_failed_shard
from shardmill.sources import Source, SourceResolver
from shardmill.sources.skip_rules import log_skipped
from shardmill.stages.bundle_parts import write_bundle_parts
from shardmill.stages.download import make_parts_key
from shardmill.stages.parts import write_parts
from shardmill.stages.plan import Plan
from shardmill.stages.shard_checks import check_shard
from shardmill.storage import StoredFile
from shardmill.validation import gx
from shardmill.validation.results import ValidatedShard, split_by_shard, unbundle_shards
from shardmill.validation.suite import ExpectationResult, ExpectationSuite

TEXT_CHUNK_BYTES = 32 << 20


def validate_shard(
    source: Source,
    download: DownloadResult,
    plan: Plan,
    cache: ArtifactCache,
    sources: SourceResolver,
    advance: ProgressCallback,
    concurrent_shards: float,
) -> Callable[[], ValidatedShard]:
    """`source` may be a bundle. The expectations are deferred, so that parsing continues while their library loads."""
    schema = plan.corpus.schema_
    key = make_parts_key(source, download.sha256, schema, cache)
    verdict_name = f"verdict-{compute_digest(schema.max_bad, schema.expectations)}"
    stored = cache.load_record(key, ShardParts)
    verdicts = stored and cache.load_record(key, list[list[ExpectationResult]], verdict_name)
    if not verdicts:
        gx.start_worker()

    def read_content(shard: Source, result: DownloadResult) -> bytes:
        if result.copy:
            return cache.read_verified(StoredFile(result.copy, result.bytes, result.sha256))
        return sources.read_file(shard)

    def open_content() -> BinaryIO:
        if source.is_small and (download.copy or not source.max_records):
            return io.BytesIO(read_content(source, download))
        return cache.store.open_file(download.copy) if download.copy else sources.open_shard(source)

    def create_parts() -> ShardParts:
        if source.shards:
            pairs = zip(source.shards, download.shards, strict=True)
            with closing(map_small_requests(lambda pair: read_content(*pair), pairs, cache.store.account)) as contents:
                return write_bundle_parts(contents, source, schema, cache, key, advance)
        # More threads only contend for the GIL, unless cores would otherwise be idle.
        is_pipelined = download.bytes > BLOCK_BYTES and concurrent_shards < get_thread_count()
        with open_content() as stream:
            return ShardParts(write_parts(stream, source, schema, cache, key, advance, is_pipelined))

    def run_expectations() -> ValidatedShard:
        suite, shards, errors = ExpectationSuite(schema), unbundle_shards([item]), []
        counts = [shard.document_count for shard in shards]
        results = verdicts or suite.validate_shards(partial(_read_chunks, cache, item), counts)
        if not verdicts:
            cache.save_record(key, results, verdict_name)
        for index, shard in enumerate(shards):
            shard.results = results[index]
            if shard.results and not shard.results[0].success:  # The first expectation is schema.max_bad.
                save_failed_shard(cache.store, plan.id, plan.corpus.name, shard.describe_quarantine(shard.source.uri))
            try:
                quarantine_path = key.get_quarantine_path(index if item.shards else None)
                check_shard(shard, schema, suite, cache.store.get_uri(quarantine_path))
            except DataError as error:
                errors.append(error)
        if errors:
            raise merge_errors(errors)
        return item

    stored = stored or cache.save_record(key, create_parts())
    item = ValidatedShard(replace(source, files=(), shards=()), replace(download, shards=[]), key.digest, stored.parts)
    item.shards = [
        ValidatedShard(shard, result, make_parts_key(shard, result.sha256, schema, cache).digest, [summary])
        for shard, result, summary in zip(source.shards, download.shards, stored.summaries, strict=True)
    ]
    log_skipped(item.skipped_members)
    return run_expectations


def _read_chunks(
    cache: ArtifactCache, item: ValidatedShard, columns: set[str], includes_valid: bool
) -> Iterator[tuple[int, pa.Table]]:
    for part in item.parts:
        for table in _read_part(cache, part, columns, includes_valid):
            yield from ((index, table[rows]) for index, rows in split_by_shard(table)) if item.shards else [(0, table)]


def _read_part(cache: ArtifactCache, part: Part, columns: set[str], includes_valid: bool) -> Iterator[pa.Table]:
    """The invalid and the empty records follow the valid ones."""
    if includes_valid and part.ledger and part.text:
        roots = sorted({name.partition(".")[0] for name in columns})
        with cache.open_file(part.ledger) as stream:
            file = open_parquet(stream)
            ledger = file.read([name for name in roots if name in file.schema_arrow.names], use_threads=False)
        if "text" in columns:
            with cache.open_file(part.text) as stream:
                for texts in regroup_tables(read_row_groups(stream, ["text"]), TEXT_CHUNK_BYTES):
                    yield ledger.slice(0, len(texts)).append_column("text", texts["text"])
                    ledger = ledger.slice(len(texts))
        else:
            yield ledger
    if part.rejects:
        with cache.open_file(part.rejects) as stream:
            yield from regroup_tables(read_row_groups(stream), TEXT_CHUNK_BYTES)
