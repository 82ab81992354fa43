"""Listing and opening shards in local directories, on Azure, on the Hub and on HTTP servers."""

import hashlib
import io
import re
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from msgspec.structs import replace

from shardmill.common.concurrency import map_requests, map_small_requests
from shardmill.common.errors import DataError, NotFoundError, ShardmillError, UsageError
from shardmill.common.locations import get_scheme, is_store_uri, make_absolute, redact_secrets
from shardmill.config.read_options import ReadOptions
from shardmill.formats.archives import pack_files
from shardmill.formats.hive import parse_hive_values
from shardmill.formats.shard import ShardReader
from shardmill.sources.members import ArchiveSelector, split_member_pattern
from shardmill.sources.patterns import CachedTree, match_pattern, matches_any_glob
from shardmill.sources.row_groups import RangeFetcher, create_extract_reader, make_range_fetcher, open_extract
from shardmill.sources.saved_datasets import find_unused_files
from shardmill.sources.skip_rules import (
    EXCLUDED,
    SkippedFile,
    describe_skipped,
    find_documentation_shards,
    find_empty_parts,
    log_skipped,
)
from shardmill.sources.source import MemberFilter, Source, verify_chunks
from shardmill.sources.table_formats import reject_tables
from shardmill.storage import FileInfo, ObjectStore, open_root, open_store
from shardmill.storage.credentials import Credentials

if TYPE_CHECKING:
    from shardmill.sources.http import RemoteFile
    from shardmill.sources.hub import HubTree

#: The query parameters of Azure's, Amazon's and Google's signatures. Any other parameter may identify a file.
_SIGNATURE_PARAMETER = re.compile(
    r"(s(v|s|rt|p|e|t|pr|r|i|ip|dd|es|ig|koid|ktid|kt|ke|ks|kv|aoid|uoid|cid)|x-amz-.*|x-goog-.*"
    r"|signature|expires|policy|key-pair-id|awsaccesskeyid|(access_)?token)=.*",
    re.I,
)


def _compute_fingerprint(url: str) -> str:
    """The result does not change when only the URL's signature is renewed."""
    query = url.partition("?")[2].split("&")
    if any(re.match(r"(x-\w+-)?sig(nature)?=|(access_)?token=", parameter, re.I) for parameter in query):
        query = [parameter for parameter in query if not _SIGNATURE_PARAMETER.fullmatch(parameter)]
    return hashlib.sha256("&".join([redact_secrets(url), *query]).encode()).hexdigest()[:16]


def _is_store_file(source: Source) -> bool:
    # Without its signature, a signed blob URL is indistinguishable from a store URI.
    return not source.fingerprint and is_store_uri(source.uri)


def create_reader(stream: BinaryIO, source: Source, options: ReadOptions) -> ShardReader:
    if source.row_groups:
        return create_extract_reader(stream, source, options)
    return ShardReader(stream, source.uri, options, source.hive_values, ArchiveSelector(source))


class Listing(NamedTuple):
    shards: list[Source]
    skipped: list[SkippedFile]


class SourceResolver:
    """Lists and opens shards with one credential. `urls` supplies the secrets that a stored Source omits."""

    def __init__(
        self, credentials: Credentials | None = None, conn_id: str | None = None, urls: Iterable[str] = ()
    ) -> None:
        self._credentials, self._conn_id = credentials or Credentials(), conn_id
        urls = (split_member_pattern(url)[0] for url in urls if get_scheme(url) == "http")
        self._urls = {_compute_fingerprint(url): url for url in urls}
        self._hub_trees: dict[str, HubTree] = {}
        self._lock = threading.Lock()

    def find_shards(self, pattern: str) -> list[Source]:
        """Return the shards that a path, directory, glob or URL matches, sorted by URI. There is at least one."""
        listing = self.list_files(pattern, Path.cwd(), [])
        log_skipped(listing.skipped)
        return listing.shards

    def list_files(self, pattern: str, base_directory: Path, exclude_globs: list[str]) -> Listing:
        """Raise if `pattern` matches no shard, before `exclude_globs` are applied."""
        pattern, member_pattern = split_member_pattern(pattern)
        shards, skipped = self._match_files(pattern, partial(matches_any_glob, globs=exclude_globs))
        member_filter = MemberFilter((member_pattern,)) if member_pattern else None
        for index, shard in enumerate(shards):
            if (hive_values := parse_hive_values(shard.uri, base_directory)) or member_filter:
                shards[index] = replace(shard, hive_values=hive_values, member_filter=member_filter)
        return Listing(shards, skipped)

    def _match_files(self, pattern: str, is_excluded: Callable[[str], bool]) -> Listing:
        if get_scheme(pattern) == "http":
            if is_excluded(uri := redact_secrets(pattern)):
                return Listing([], [SkippedFile(uri, EXCLUDED)])
            return Listing([self._probe_url(pattern)], [])
        root, path = self._open_tree(pattern)
        tree = CachedTree(root)
        entries: dict[str, FileInfo] = {}
        skipped = set()
        for entry, reason in match_pattern(tree, path):
            uri = f"{root.get_uri(entry)}/" if isinstance(entry, str) else root.get_uri(entry.path)
            if reason:
                skipped.add(SkippedFile(uri, reason))
            if isinstance(entry, FileInfo):
                entries[uri] = entry

        def make_source(uri: str, entry: FileInfo) -> Source:
            if isinstance(root, ObjectStore):
                return Source(uri, entry.size, entry.etag, entry.digest)
            return root.make_source(entry)

        def read_file(entry: FileInfo) -> bytes:
            return self.read_file(make_source(root.get_uri(entry.path), entry))

        unused = find_unused_files(tree, [entry.path for entry in entries.values()], path, read_file, root.get_uri)
        matched_uris = entries.keys() - {file.uri for file in skipped}
        skipped |= {SkippedFile(uri, reason) for item, reason in unused if (uri := root.get_uri(item)) in matched_uris}
        skipped |= find_empty_parts(skipped, (uri for uri, entry in entries.items() if not entry.size))
        uris = entries.keys() - {file.uri for file in skipped}
        if not uris:
            hint = "Check the path, which is case-sensitive."
            if skipped:
                hint = f"It {'; '.join(describe_skipped(skipped).values())}. To read one, use its full path."
            raise NotFoundError(f"{redact_secrets(pattern)}: matches nothing. {hint}")
        documentation_shards = find_documentation_shards(skipped, [uri for uri in uris if not is_excluded(uri)])
        uris |= {file.uri for file in documentation_shards}
        excluded_uris = set(filter(is_excluded, uris))
        skipped = skipped - documentation_shards | {SkippedFile(uri, EXCLUDED) for uri in excluded_uris}
        entries = {uri: entries[uri] for uri in sorted(uris - excluded_uris)}
        for uri in entries:
            if not uri.isascii() and re.search("[\ud800-\udfff]", uri):
                raise DataError(f"{uri!a}: the file name is not UTF-8. Rename it, for example with `convmv`.")
        paths = [entry.path for entry in entries.values()]
        reject_tables(tree, paths, root.get_uri, resolve_links=get_scheme(pattern) == "local")
        shards = [make_source(uri, entry) for uri, entry in entries.items()]
        # A skipped file's name may be invalid UTF-8, which JSON cannot represent.
        sanitized_files = [replace(file, uri=file.uri.encode(errors="replace").decode()) for file in skipped]
        return Listing(shards, sorted(sanitized_files))

    def find_single_shard(self, pattern: str) -> Source:
        if len(shards := self.find_shards(make_absolute(pattern))) > 1:
            raise UsageError(f"{pattern}: matches {len(shards):,} files. Specify a single file.")
        return shards[0]

    def can_list_directory(self, directory: str) -> bool:
        """Return whether `directory` exists and the credential may list it."""
        try:
            if get_scheme(directory) == "http":
                return bool(self._probe_url(f"{directory}/"))
            tree, path = self._open_tree(directory)
            return tree.has_directory(path)
        except ShardmillError as error:
            if error.retryable:
                raise
            return False

    def open_shard(self, source: Source) -> BinaryIO:
        """Return a seekable stream, whose reads fail if the shard has changed since it was listed."""
        if source.row_groups and source.parent:
            return open_extract(source.row_groups, self.open_ranges(source.parent))
        if source.files:
            return io.BytesIO(self._pack_group(source))
        if remote := self.get_remote(source):
            from shardmill.sources.http import StreamReader

            return cast(BinaryIO, StreamReader(remote, source))
        root, path = self._open_root(source.uri)
        return root.open_file(path, source.etag)

    def open_ranges(self, source: Source) -> RangeFetcher:
        """Unlike `open_shard`, the result never reads ahead."""
        return make_range_fetcher(source, self.get_remote(source) or self._open_root(source.uri))

    def read_file(self, source: Source) -> bytes:
        """Return the content of a small file. In a store, that takes one request."""
        if _is_store_file(source):
            root, path = self._open_root(source.uri)
            return root.read_version(path, source.etag, source.size or 0)
        with self.open_shard(source) as stream:
            return stream.read()

    def map_files[T](self, function: Callable[[Source], T], files: Sequence[Source]) -> Generator[T]:
        """`function` reads a small file. An HTTP server gets fewer concurrent requests than a store."""
        if not _is_store_file(files[0]):
            return map_requests(function, files)
        return map_small_requests(function, files, self._open_root(files[0].uri)[0].account)

    def _pack_group(self, group: Source) -> bytes:
        store = open_store(group.uri, self._credentials, self._conn_id) if _is_store_file(group) else None

        def read_member(file: Source) -> tuple[str, bytes]:
            name = file.uri.removeprefix(group.uri)
            data = store.read_version(name, file.etag, file.size or 0) if store else self.read_file(file)
            if file.digest or len(data) != file.size:
                verify_chunks(file, [data], len)
            return name, data

        return pack_files(self.map_files(read_member, group.files))

    def is_readable_in_place(self, source: Source, store: ObjectStore) -> bool:
        """Return whether `source` needs no download: it is a local file, or a blob in `store`'s account."""
        if source.row_groups:
            return False
        return _is_store_file(source) and self._open_root(source.uri)[0].account in ("", store.account)

    def get_remote(self, source: Source) -> RemoteFile | None:
        """Return None for a local file or a blob."""
        if _is_store_file(source):
            return None
        if source.url:
            from shardmill.sources.hub import create_hub_remote

            return create_hub_remote(source.url, source.uri, self._hub_token)
        from shardmill.sources.http import RemoteFile

        return RemoteFile(self.get_signed_uri(source), source.uri)

    def get_signed_uri(self, source: Source) -> str:
        """Return `source.uri` with its query and password restored."""
        if source.fingerprint and source.fingerprint not in self._urls:
            raise UsageError(f"{source.uri}: the corpus file no longer has this URL. Start a new run.")
        return self._urls[source.fingerprint] if source.fingerprint else source.uri

    def _probe_url(self, url: str) -> Source:
        from shardmill.sources.http import RemoteFile

        if "*" in (redacted_url := redact_secrets(url)):
            raise UsageError(
                f"{redacted_url}: an HTTP server cannot be listed, so `*` matches nothing. List each URL. "
                "For Azure, remove the SAS token from the URL and set it as the credential."
            )
        self._urls[fingerprint := _compute_fingerprint(url)] = url
        source = RemoteFile(url, redacted_url).probe_source()
        return replace(source, fingerprint=fingerprint if redacted_url != url else None)

    def _open_tree(self, uri: str) -> tuple[HubTree | ObjectStore, str]:
        if get_scheme(uri) != "hub":
            return self._open_root(uri)
        from shardmill.sources.hub import HubTree, split_hub_uri

        root, path = split_hub_uri(uri)
        with self._lock:  # All patterns in one data set share a tree, and therefore a commit.
            if root not in self._hub_trees:
                self._hub_trees[root] = HubTree(root, self._hub_token)
        return self._hub_trees[root], path

    def _open_root(self, uri: str) -> tuple[ObjectStore, str]:
        return open_root(uri, self._credentials, self._conn_id)

    @cached_property
    def _hub_token(self) -> str | None:
        return self._credentials.get_hub_token(self._conn_id)
