"""Download: copy a shard into the store, unless it can be read in place, and hash it."""

import hashlib
import math
from itertools import islice

import msgspec

from shardmill.artifacts.cache import ArtifactCache, load_json
from shardmill.artifacts.layout import ArtifactKey, get_download_record_path
from shardmill.artifacts.records import DownloadResult, ShardParts
from shardmill.common.errors import ShardmillError, merge_errors
from shardmill.common.progress import ProgressCallback
from shardmill.config.sections import SchemaSettings
from shardmill.formats.detection import get_format_from_name
from shardmill.formats.head import read_head_blocks
from shardmill.sources import Source, SourceResolver, create_reader
from shardmill.sources.transfer import hash_in_place, transfer_source
from shardmill.stages.plan import Plan
from shardmill.storage import StoredFile


def make_download_key(source: Source, plan_id: str, cache: ArtifactCache) -> ArtifactKey:
    """Changing this key discards the downloads of released versions."""
    version = source.uri, source.fingerprint, source.size, source.etag or plan_id
    # How a head is hashed depends on the schema, which is part of the plan, and on the members that are read.
    trial = [plan_id, source.member_filter] if source.max_records else []
    return cache.make_key("download", "raw", [], *version, *trial)


def make_parts_key(source: Source, sha256: str, schema: SchemaSettings, cache: ArtifactCache) -> ArtifactKey:
    if source.shards:
        shard_keys = [make_parts_key(shard, "", schema, cache).digest for shard in source.shards]
        return cache.make_key("validate", "parts", [sha256], shard_keys)
    named_format = get_format_from_name(source.uri)
    # Other extensions decide only how a file is refused, so renaming such a file keeps its version.
    format_hint = named_format if schema.document or named_format in ("text", "csv") else None
    settings = format_hint, source.hive_values, schema.read_options, source.member_filter
    return cache.make_key("validate", "parts", [sha256], *settings, *filter(None, [source.max_records]))


def _hash_head(source: Source, schema: SchemaSettings, sources: SourceResolver) -> DownloadResult:
    """Measure and hash only the records that a trial reads."""
    byte_count, digest = 0, hashlib.sha256()
    with sources.open_shard(source) as stream:
        reader = create_reader(stream, source, schema.read_options)
        for block in read_head_blocks(reader, source.max_records):
            records = block.parse()
            raw = list(islice(records.raw, len(records.values)))
            digest.update(msgspec.msgpack.encode((list(records.line_numbers), raw)))
            byte_count += sum(map(len, raw))
    return DownloadResult(byte_count, digest.hexdigest(), None)


def _is_reusable(result: DownloadResult, source: Source, plan: Plan, cache: ArtifactCache, record_path: str) -> bool:
    if not any(item.copy for item in result.shards or [result]):
        return True
    if cache.load_record(make_parts_key(source, result.sha256, plan.corpus.schema_, cache), ShardParts):
        return True
    if not result.copy:  # A bundle, whose shards' own records decide.
        return False
    # Many shards have no checksum of their own. Azure verifies what it stores; a disk may not.
    store = cache.store
    verified_time = info.modified_time if store.account and (info := store.stat_file(record_path)) else -math.inf
    return store.is_intact(StoredFile(result.copy, result.bytes, result.sha256), verified_time)


def _download_bundle(
    bundle: Source, plan: Plan, cache: ArtifactCache, sources: SourceResolver, advance: ProgressCallback
) -> DownloadResult:
    """A copied shard has a record of its own, so that it is not downloaded again when its bundle changes."""

    def try_download(source: Source) -> DownloadResult | ShardmillError:
        try:
            if sources.is_readable_in_place(source, cache.store):
                return DownloadResult(*hash_in_place(sources, source, advance), None)
            return download_shard(source, plan, cache, sources, advance)
        except ShardmillError as error:
            if error.retryable:  # The others would each wait for the same outage.
                raise
            return error

    outcomes = list(sources.map_files(try_download, bundle.shards))
    results = [item for item in outcomes if isinstance(item, DownloadResult)]
    if errors := [item for item in outcomes if isinstance(item, ShardmillError)]:
        raise merge_errors(errors)
    sha256 = hashlib.sha256("".join(result.sha256 for result in results).encode()).hexdigest()
    return DownloadResult(sum(result.bytes for result in results), sha256, None, results)


def download_shard(
    source: Source, plan: Plan, cache: ArtifactCache, sources: SourceResolver, advance: ProgressCallback
) -> DownloadResult:
    key, store = make_download_key(source, plan.id, cache), cache.store
    record_path = get_download_record_path(key.digest)
    result = load_json(store, record_path, DownloadResult)
    if result and _is_reusable(result, source, plan, cache, record_path):
        return result
    if source.shards:
        result = _download_bundle(source, plan, cache, sources, advance)
    elif source.max_records and source.size is not None:  # Without the size, a Parquet footer cannot be found.
        result = _hash_head(source, plan.corpus.schema_, sources)
    elif source.files:  # Local files are stored too, so that each is opened only once.
        with sources.open_shard(source) as stream:
            file = store.write_bytes(key.get_path("shard"), stream.read())
        result = DownloadResult(file.bytes, file.sha256, file.path)
    elif sources.is_readable_in_place(source, store):
        result = DownloadResult(*hash_in_place(sources, source, advance), None)
    else:
        file = transfer_source(sources, source, store, key.get_path("shard"), advance, plan.corpus.source.max_bytes)
        result = DownloadResult(file.bytes, file.sha256, file.path)
    store.write_bytes(record_path, msgspec.json.encode(result))
    return result
