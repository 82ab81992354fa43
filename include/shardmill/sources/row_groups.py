"""Some row groups of a Parquet file, as an extract: a header, and then only their bytes and the footer's."""

import io
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from msgspec.structs import replace

from shardmill.common.errors import CorruptFileError, DataError, SourceChangedError
from shardmill.common.hashing import compute_digest
from shardmill.config.read_options import ReadOptions
from shardmill.formats.detection import RECOVERY_HINT
from shardmill.formats.shard import ShardReader
from shardmill.sources.source import ByteRange, RowGroups, Source
from shardmill.storage import ObjectStore
from shardmill.storage.ranges import RangeReader, SeekableReader

if TYPE_CHECKING:
    import pyarrow.parquet as pq

    from shardmill.sources.http import RemoteFile

MAGIC = b"PAR1"
#: The footer's length, and MAGIC.
TRAILER_BYTES = 8

#: Takes an offset and a length, and fetches no other bytes.
type RangeFetcher = Callable[[int, int], bytes]


class RowGroup(NamedTuple):
    group_index: int
    row_count: int
    byte_ranges: list[ByteRange]

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.byte_ranges)


class Footer(NamedTuple):
    #: With the trailer.
    byte_range: ByteRange
    #: Those that have rows.
    row_groups: list[RowGroup]


def make_format_error(uri: str) -> DataError:
    return DataError(
        f"{uri}: is not a complete Parquet file, or is inside an archive or a compressed file, so "
        "`subset.draw: row_groups` cannot read part of it. Remove subset.draw, or list it under source.exclude."
    )


def make_range_fetcher(file: Source, location: RemoteFile | tuple[ObjectStore, str]) -> RangeFetcher:
    """Its calls fail if `file` has changed since it was listed."""

    def fetch_range(offset: int, length: int) -> bytes:
        if isinstance(location, tuple):
            store, path = location
            data, info = store.read_range(path, offset, length), store.stat_file(path)
            if not info or info.etag != file.etag:
                raise SourceChangedError(file.uri)
            return data
        if not (file.allows_range_reads and location.supports_ranges):
            raise DataError(
                f"{file.uri}: `subset.draw: row_groups` needs a server that supports range requests, and that reports "
                "the file's size and its ETag or Last-Modified. Remove subset.draw, or download the files first."
            )
        return b"".join(location.stream_bytes(file, offset, offset + length))

    return fetch_range


def read_footer_size(file: Source, fetch_range: RangeFetcher) -> int:
    """Return the size of the footer with its trailer."""
    size = file.size or 0
    trailer = fetch_range(size - TRAILER_BYTES, TRAILER_BYTES) if size > TRAILER_BYTES else b""
    footer_size = int.from_bytes(trailer[:4], "little") + TRAILER_BYTES
    if trailer[4:] not in (MAGIC, b"PARE") or footer_size + len(MAGIC) > size:
        raise make_format_error(file.uri)
    return footer_size


def read_footer(file: Source, fetch_range: RangeFetcher) -> Footer:
    from shardmill.formats.parquet import detect_hidden_data, is_encrypted, open_parquet

    size, footer_size = file.size or 0, read_footer_size(file, fetch_range)
    stream = io.BytesIO(MAGIC + fetch_range(size - footer_size, footer_size))
    try:
        if is_encrypted(stream):
            raise DataError(f"{file.uri}: this Parquet file is encrypted. {RECOVERY_HINT}")
        parquet_file = open_parquet(stream)
        with RangeReader(fetch_range, size) as remote_stream:
            if cause := detect_hidden_data(parquet_file, cast(BinaryIO, remote_stream)):
                raise DataError(f"{file.uri}: this file {cause}")
        groups = enumerate(map(parquet_file.metadata.row_group, range(parquet_file.num_row_groups)))
        row_groups = [RowGroup(index, item.num_rows, _list_ranges(item)) for index, item in groups if item.num_rows]
        ranges = (byte_range for group in row_groups for byte_range in group.byte_ranges)
        if not all(len(MAGIC) <= start < stop <= size - footer_size for start, stop in ranges):
            raise ValueError("a row group is outside the file")
    except (OSError, ValueError) as error:
        raise CorruptFileError(f"{file.uri}: its Parquet footer is corrupt ({error}). {RECOVERY_HINT}") from None
    return Footer((size - footer_size, size), row_groups)


def _list_ranges(group: pq.RowGroupMetaData) -> list[ByteRange]:
    ranges = []
    for chunk in map(group.column, range(group.num_columns)):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        ranges.append((start, start + chunk.total_compressed_size))
    return _merge_ranges(ranges)


def _merge_ranges(ranges: list[ByteRange]) -> list[ByteRange]:
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _make_header(selection: RowGroups) -> bytes:
    """With it, the extract's hash also identifies the rows' positions."""
    return MAGIC + compute_digest(selection.indexes, selection.byte_ranges).encode()


def _list_offsets(selection: RowGroups) -> list[int]:
    """Return the offset of each byte range in the extract, and then the extract's size."""
    sizes = (stop - start for start, stop in selection.byte_ranges)
    return list(accumulate(sizes, initial=len(_make_header(selection))))


def select_row_groups(footer: Footer, groups: list[RowGroup]) -> RowGroups:
    ranges = _merge_ranges([footer.byte_range, *(item for group in groups for item in group.byte_ranges)])
    return RowGroups(tuple(sorted(group.group_index for group in groups)), tuple(ranges))


def make_extract_source(file: Source, selection: RowGroups) -> Source:
    size, etag = _list_offsets(selection)[-1], compute_digest(file.size, file.etag, selection.indexes)
    return replace(file, size=size, etag=etag, digest=None, row_groups=selection, parent=file)


def open_extract(selection: RowGroups, fetch_range: RangeFetcher) -> BinaryIO:
    """`fetch_range` reads the complete file."""
    header, offsets = _make_header(selection), _list_offsets(selection)

    def fetch_extract_range(position: int, length: int) -> bytes:
        stop = position + length
        chunks, position = [header[position:stop]], max(position, len(header))
        while position < stop:
            index = bisect_right(offsets, position) - 1
            length = min(offsets[index + 1], stop) - position
            chunks.append(fetch_range(selection.byte_ranges[index][0] + position - offsets[index], length))
            position += length
        return b"".join(chunks)

    return cast(BinaryIO, RangeReader(fetch_extract_range, offsets[-1]))


def create_extract_reader(extract: BinaryIO, source: Source, options: ReadOptions) -> ShardReader:
    from shardmill.formats.parquet_batches import BatchReader

    assert source.row_groups
    stream = cast(BinaryIO, _SparseFile(extract, source.row_groups))
    reader = ShardReader(stream, source.uri, options, source.hive_values)
    if not isinstance(reader.table, BatchReader):
        raise make_format_error(source.uri)
    reader.table.group_indexes = set(source.row_groups.indexes)
    return reader


class _SparseFile(SeekableReader):
    """An extract with its bytes at their original offsets, to which the footer refers. All other bytes are zero."""

    def __init__(self, extract: BinaryIO, selection: RowGroups) -> None:
        self._extract, self.size = extract, selection.byte_ranges[-1][1]
        self._ranges, self._offsets = [(0, len(MAGIC)), *selection.byte_ranges], [0, *_list_offsets(selection)]

    def _fetch_chunk(self, size_hint: int) -> bytes:
        if self.position >= self.size:
            return b""
        index = bisect_right(self._ranges, self.position, key=lambda byte_range: byte_range[0]) - 1
        start, stop = self._ranges[index]
        if self.position >= stop:
            return bytes(min(size_hint, self._ranges[index + 1][0] - self.position))
        self._extract.seek(self._offsets[index] + self.position - start)
        return self._extract.read(min(size_hint, stop - self.position))

    def _reset_fetching(self) -> None:
        pass
