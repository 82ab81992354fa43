"""Copying a shard into a store, or only hashing it, with verification of its reported size and checksum."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, BinaryIO

from shardmill.common.concurrency import map_ordered
from shardmill.common.errors import CorruptFileError, DataError, SourceChangedError, UsageError
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import ProgressCallback, track_progress
from shardmill.common.units import format_bytes
from shardmill.sources import Source, SourceResolver
from shardmill.sources.source import verify_chunks
from shardmill.storage import ObjectStore, StoredFile, open_root
from shardmill.storage.credentials import Credentials
from shardmill.storage.ranges import CHUNK_BYTES, MAX_CONNECTIONS

#: A download of at least this size uses several connections.
MULTIPART_THRESHOLD_BYTES = 4 * CHUNK_BYTES


def _stream_source(sources: SourceResolver, source: Source, start: int) -> Iterator[bytes]:
    remote, size = sources.get_remote(source), source.size or 0
    if remote is None or source.row_groups:
        with sources.open_shard(source) as stream:
            stream.seek(start)
            yield from _read_chunks(stream)
        return
    if source.allows_range_reads and size - start >= MULTIPART_THRESHOLD_BYTES:

        def fetch_range(offset: int) -> list[bytes]:
            return list(remote.stream_bytes(source, offset, min(offset + CHUNK_BYTES, size)))

        offsets = range(start, size, CHUNK_BYTES)
        with closing(map_ordered(fetch_range, offsets, MAX_CONNECTIONS, prefetch_count=1)) as ranges:
            for chunks in ranges:
                yield from chunks
                start += sum(map(len, chunks))
                if not remote.supports_ranges:
                    break
    # Each chunk is yielded as it arrives, so a killed task loses none.
    yield from remote.stream_bytes(source, start)


def _read_chunks(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


def hash_in_place(sources: SourceResolver, source: Source, on_progress: ProgressCallback) -> tuple[int, str]:
    chunks = [sources.read_file(source)] if source.is_small else _stream_source(sources, source, 0)
    return verify_chunks(source, chunks, lambda chunk: on_progress(len(chunk)))


def transfer_source(
    sources: SourceResolver,
    source: Source,
    store: ObjectStore,
    path: str,
    on_progress: ProgressCallback,
    max_bytes: int | None = None,
) -> StoredFile:
    """Copy a shard to `path`, resuming an earlier attempt at the same version."""
    version = compute_digest(path, source.uri, source.fingerprint, source.size, source.etag)
    with store.create_file(path, version if source.etag and source.size else None) as writer:
        on_progress(writer.offset)

        def write_chunk(chunk: bytes) -> None:
            writer.write(chunk)
            on_progress(len(chunk))
            if max_bytes and writer.tell() > max_bytes:
                raise DataError(f"{source.uri}: larger than source.max_bytes, {format_bytes(max_bytes)}. Increase it.")

        if not writer.offset:
            return StoredFile(path, *verify_chunks(source, _stream_source(sources, source, 0), write_chunk))
        for chunk in _stream_source(sources, source, writer.offset):
            write_chunk(chunk)
    # Azure and S3 cannot read an unfinished upload, so a resumed copy is verified after the commit.
    try:
        with store.open_file(path) as stream:
            return StoredFile(path, *verify_chunks(source, _read_chunks(stream), len))
    except CorruptFileError:
        store.delete_file(path)
        raise


def open_target(target: str, source: Source, credentials: Credentials, conn_id: str | None) -> tuple[ObjectStore, str]:
    """Return the store and path of `target`. Raise if it is `source` itself, under any URI."""
    root, path = open_root(target, credentials, conn_id)
    if not path or target.endswith("/"):
        raise UsageError(f"{target}: the target is a directory. Append a file name.")
    if root.is_same_file(path, source.uri, source.etag):
        raise UsageError(f"{target}: this is the source itself. Specify another file.")
    return root, path


def copy_file(
    source: str, target: str, credentials: Credentials, conn_id: str | None, source_conn_id: str | None
) -> dict[str, Any]:
    """Copy one file from any source to a store. Restarts once if the file changes during the copy."""
    sources = SourceResolver(credentials, source_conn_id)

    def attempt_copy() -> dict[str, Any]:
        shard = sources.find_single_shard(source)
        root, path = open_target(target, shard, credentials, conn_id)
        parent, _, name = path.rpartition("/")
        store = root.get_substore(parent)
        # A resumed copy is verified only once it is complete, and must not replace the target before that.
        staging_name = f".{compute_digest(name)}.unchecked" if shard.digest else name
        with track_progress("transfer", shard.size or 0) as on_progress:
            stored_file = transfer_source(sources, shard, store, staging_name, on_progress)
        if staging_name != name:
            store.copy_file(staging_name, name)
            store.delete_file(staging_name)
        return {"uri": root.get_uri(path), "bytes": stored_file.bytes, "sha256": stored_file.sha256}

    with suppress(SourceChangedError):
        return attempt_copy()
    return attempt_copy()
