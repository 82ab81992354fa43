"""The metadata of a listed shard, and the verification of its content."""

import hashlib
from collections.abc import Callable, Iterable

import msgspec

from shardmill.common.errors import CorruptFileError
from shardmill.formats.hive import HiveValues

#: A trial reads this many files of a split.
MAX_TRIAL_SHARDS = 4
#: A file of up to this size is read in one request, and may share a task with others.
MAX_SMALL_FILE_BYTES = 4_000_000

type ByteRange = tuple[int, int]


class MemberFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which members of an archive a shard has. The patterns and globs apply to member names."""

    #: Empty for all members.
    patterns: tuple[str, ...] = ()
    #: Those of the other splits, except train.
    claimed_patterns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    not_held_out: tuple[str, ...] = ()
    #: Empty if the members' names may mention any splits.
    split: str = ""


class RowGroups(msgspec.Struct, frozen=True):
    """The drawn row groups of a Parquet file."""

    indexes: tuple[int, ...]
    #: The start and stop offsets of their data and of the footer, ascending.
    byte_ranges: tuple[ByteRange, ...]


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """Contains no secret, so it can be stored and logged."""

    uri: str
    #: None if the server reports no size.
    size: int | None
    #: Changes whenever the content may have changed. None if the server sends neither ETag nor Last-Modified.
    etag: str | None
    #: A checksum that the source reports, as `algorithm:hex`.
    digest: str | None = None
    #: On the Hub: the file's URL at the commit that was listed.
    url: str | None = None
    #: For a URL with a query or a password: distinguishes it from other URLs with the same redacted form.
    fingerprint: str | None = None
    #: Whether an HTTP server honours range requests.
    ranges: bool = False
    split: str = "train"
    #: From the `key=value` directories in its path.
    hive_values: HiveValues = ()
    #: In a trial: only this many records are read. 0 for all.
    max_records: int = 0
    member_filter: MemberFilter | None = None
    #: For a group of small files, whose `uri` is their common directory with a final slash.
    files: tuple[Source, ...] = ()
    #: For a bundle of small shards, whose `uri` is only for messages.
    shards: tuple[Source, ...] = ()
    #: For an extract of the Parquet file `parent`. Then `size` and `etag` are the extract's.
    row_groups: RowGroups | None = None
    parent: Source | None = None

    @property
    def allows_range_reads(self) -> bool:
        """Whether the responses to separate range requests can be verified to belong to one version of the file."""
        return bool(self.ranges and self.size and self.etag)

    @property
    def is_small(self) -> bool:
        """Without an ETag, a file may change at any time, and so would invalidate the work on others."""
        is_file = not (self.files or self.row_groups)
        return is_file and self.size is not None and self.size <= MAX_SMALL_FILE_BYTES and bool(self.etag)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    def make_mismatch_error(self, mismatch: str) -> CorruptFileError:
        return CorruptFileError(
            f"{self.uri}: {mismatch} as the source reports, so it was not stored. "
            "Run again; if the error persists, the source file is corrupt."
        )


def verify_chunks(source: Source, chunks: Iterable[bytes], on_chunk: Callable[[bytes], object]) -> tuple[int, str]:
    """Return the size and SHA-256 of `chunks`. Raise if they contradict `source.size` or `source.digest`."""
    algorithm, _, expected = (source.digest or "sha256:").partition(":")
    hashers = {name: hashlib.new(name, usedforsecurity=False) for name in {"sha256", algorithm}}
    size = 0
    for chunk in chunks:
        on_chunk(chunk)
        size += len(chunk)
        for hasher in hashers.values():
            hasher.update(chunk)
    actual = hashers[algorithm].hexdigest()
    if source.size in (None, size) and expected in ("", actual):
        return size, hashers["sha256"].hexdigest()
    if expected:
        raise source.make_mismatch_error(f"its {algorithm} checksum is {actual}, not {expected}")
    raise source.make_mismatch_error(f"its size is {size:,}, not {source.size:,}")


def sample_evenly[T](items: list[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced items, including the first and the last."""
    count = min(max_count, len(items))
    return [items[step * (len(items) - 1) // max(count - 1, 1)] for step in range(count)]
