"""Lists the shards that a corpus file names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from shardmill.artifacts.layout import DEMO, STORE_DIRECTORIES
from shardmill.common.concurrency import map_requests
from shardmill.common.errors import NotFoundError, PartitionMissingError, UsageError
from shardmill.common.hashing import compute_digest
from shardmill.common.locations import get_common_prefix, get_scheme, normalize_uri
from shardmill.common.units import format_bytes, format_count
from shardmill.config.corpus import Corpus
from shardmill.config.sections import SourceSettings
from shardmill.config.settings import PARTITION_PATTERN
from shardmill.release.relative_paths import RelativePaths
from shardmill.sources import Listing, Source, SourceResolver
from shardmill.sources.file_groups import MAX_UNGROUPED_FILES, group_small_files
from shardmill.sources.held_out import check_split_names
from shardmill.sources.members import may_be_archive, select_member_globs
from shardmill.sources.source import MemberFilter
from shardmill.storage import ObjectStore


def resolve_partition(corpus: Corpus, partition: str | None) -> str:
    if not corpus.is_partitioned:
        if partition not in (None, "", "all"):
            key = "its `mix`" if corpus.mix else "its source.uri"
            raise UsageError(f"{corpus.name} has no partitions: {key} does not contain {{partition}}.")
        return "all"
    if not partition:
        raise UsageError(f"{corpus.name} is built one partition at a time. Name one, with --partition or in the form.")
    if not re.fullmatch(PARTITION_PATTERN, partition):
        raise UsageError(f"{partition!r} is not a partition name: use letters, digits, and _ - . = after the first.")
    return partition


def list_shards(
    corpus: Corpus, directory: Path, partition: str, sources: SourceResolver, store: ObjectStore
) -> Listing:
    """Return the shards by name, each with its split, and the skipped files. `directory` is the corpus file's."""
    settings = corpus.source
    requested = [(split, pattern) for split, patterns in settings.uri.items() for pattern in patterns]
    store_prefixes = [f"{normalize_uri(store.get_uri(name))}/" for name in STORE_DIRECTORIES]

    def list_pattern(template: str) -> Listing:
        pattern = template.replace("{partition}", partition)
        if get_scheme(pattern) == "demo":
            from shardmill.sources.demo import write_demo_shards

            pattern = write_demo_shards(store.get_substore(DEMO))
        try:
            listing = sources.list_files(pattern, directory, settings.exclude)
        except NotFoundError as error:
            parent = template.partition("{partition}")[0].rpartition("/")[0]
            if "{partition}" in template and sources.can_list_directory(parent):
                raise PartitionMissingError(f"The partition {partition} does not exist. {error}") from None
            raise
        # A store inside the source directory must not feed its own output back in.
        prefixes = tuple(prefix for prefix in store_prefixes if not f"{normalize_uri(pattern)}/".startswith(prefix))

        def is_output(uri: str) -> bool:
            is_under_prefix = (uri if uri.startswith("/") else normalize_uri(uri)).startswith(prefixes)
            return is_under_prefix and sources.is_readable_in_place(Source(uri, None, None), store)

        return Listing(
            [source for source in listing.shards if source.fingerprint or not is_output(source.uri)],
            [file for file in listing.skipped if not is_output(file.uri)],
        )

    listings = list(map_requests(list_pattern, [pattern for _, pattern in requested]))
    uri_groups = defaultdict(list)
    for (split, _), listing in zip(requested, listings, strict=True):
        uri_groups[split].append([source.uri for source in listing.shards if not source.member_filter])
    reassigned = check_split_names(settings, partition, uri_groups)
    matches: dict[tuple[str, str], dict[str, list[Source]]] = defaultdict(dict)
    for (split, _), listing in zip(requested, listings, strict=True):
        for source in listing.shards:
            if split != "train" or source.uri not in reassigned:
                matches[source.uri, source.fingerprint or ""].setdefault(split, []).append(source)
    shards = [shard for key in sorted(matches) for shard in _assign_splits(matches[key], settings)]
    chosen = []
    for split in settings.uri:
        split_shards = [source for source in shards if source.split == split]
        if not split_shards:
            raise NotFoundError(f"source.exclude and the other splits leave no shard for the split {split}.")
        if settings.seed is not None:
            prefix_length = len(get_common_prefix(source.uri for source in split_shards))
            split_shards.sort(key=lambda source: compute_digest(settings.seed, source.uri[prefix_length:]))
        chosen += split_shards[: settings.max_files]
    shard_uris = {uri for uri, _ in matches}
    skipped = {file for listing in listings for file in listing.skipped if file.uri not in shard_uris}
    return Listing(sorted(chosen, key=lambda source: (source.uri, source.fingerprint or "")), sorted(skipped))


def _assign_splits(matches: dict[str, list[Source]], settings: SourceSettings) -> Iterator[Source]:
    """`matches` are one file as each split's patterns list it. Only an archive can be divided among splits."""
    patterns = {
        split: tuple(sorted({source.member_filter.patterns[0] for source in items if source.member_filter}))
        * all(source.member_filter for source in items)
        for split, items in matches.items()
    }
    for split, (source, *_) in matches.items():
        claims = [items for name, items in patterns.items() if name not in (split, "train")]
        if not all(claims):
            raise UsageError(f"{source.uri}: source.uri puts it in two splits. Narrow one of the patterns.")
        member_filter = None
        if may_be_archive(source):
            globs = (select_member_globs(source.uri, items) for items in (settings.exclude, settings.not_held_out))
            member_filter = MemberFilter(patterns[split], sum(claims, ()), next(globs), next(globs), split)
        yield replace(source, split=split, member_filter=member_filter)


def group_whole_files(shards: list[Source], corpus: Corpus) -> list[Source]:
    """No group spans the roots of two patterns, or a release would show the directories above them."""
    if corpus.schema_.document != "file" or len(shards) <= MAX_UNGROUPED_FILES:
        return shards
    if len(corpus.source.patterns) == 1:
        return group_small_files(shards)
    uris = {shard.uri.rpartition("/")[0]: shard.uri for shard in shards}
    paths = RelativePaths(corpus.source.patterns, list(uris.values()), is_local_only=False)
    roots = {directory: paths.find_root(uri) for directory, uri in uris.items()}
    return group_small_files(shards, lambda shard: roots[shard.uri.rpartition("/")[0]])


def check_download_size(corpus: Corpus, shards: list[Source], sources: SourceResolver, store: ObjectStore) -> str:
    """Return a summary of the sizes. Raise if the download exceeds source.max_bytes."""
    size = sum(source.size or 0 for source in shards if not sources.is_readable_in_place(source, store))
    if size > corpus.source.max_bytes:
        raise UsageError(
            f"{corpus.name}: its {len(shards):,} shards are a download of {format_bytes(size)}, and source.max_bytes "
            f"is {format_bytes(corpus.source.max_bytes)}. Raise it, or select fewer shards with source.max_files."
        )
    total = format_bytes(sum(source.size or 0 for source in shards))
    file_count = sum(len(source.files) or 1 for source in shards)
    groups = f" of {file_count:,} files" if file_count > len(shards) else ""
    return f"{format_count(len(shards), 'shard')}{groups}, {total}, of which {format_bytes(size)} to download"
