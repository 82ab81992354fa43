"""Reads any Parquet file in batches of bounded size, for any expansion ratio of its encodings."""

import io
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.formats.parquet import open_parquet

BUFFER_BYTES = 64 << 10
#: Arrow decodes this many rows at a time, at most: a row group's average size does not bound its largest rows.
MAX_ROWS_PER_READ = 256
#: The maximum decoded size of the dictionary-encoded values in one read, unless a single row is larger.
MAX_EXPANDED_BYTES = 64 << 20
#: Up to this many rows in a group, assuming the worst and reading few rows at a time costs less than measuring.
MAX_UNMEASURED_ROWS = 4096
#: Rows that share a prefix store it once, and nothing in the footer bounds its length.
MAX_DELTA_ENCODED_ROWS_PER_READ = 32
#: Lists that may expand more than this many times stay dictionary-encoded until their rows are measured.
MAX_LIST_EXPANSION = 100


class ReplayStream(io.RawIOBase):
    """Replays each recorded read once from memory. On a remote file, seeking back costs a new request."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._position = stream, 0
        self._recorded: dict[tuple[int, int], bytes] = {}
        self._is_recording = False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset = self._stream.seek(offset, whence)
        self._position = offset + self._position * (whence == io.SEEK_CUR)
        return self._position

    def read(self, size: int = -1) -> bytes:
        key = (self._position, size)
        if (data := self._recorded.pop(key, None)) is None:
            self._stream.seek(self._position)
            data = self._stream.read(size)
        if self._is_recording:
            self._recorded[key] = data
        self._position += len(data)
        return data

    @contextmanager
    def record_reads(self) -> Iterator[None]:
        self._recorded.clear()
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False


class BatchReader:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = ReplayStream(stream)
        self.file = self._open_file()
        self.schema: pa.Schema = self.file.schema_arrow
        #: The row groups that are read. The others still count in the row offsets.
        self.group_indexes: Container[int] = range(self.file.num_row_groups)

    def _open_file(self, **options: Any) -> pq.ParquetFile:
        return open_parquet(cast(BinaryIO, self._stream), BUFFER_BYTES, **options)

    def read_batches(self, size: int, start_row: int = 0) -> Iterator[tuple[int, pa.Table]]:
        """Yield (row offset, batch) for batches of about `size` bytes, skipping the first `start_row` rows."""
        row_offset = 0
        for group in range(self.file.num_row_groups):
            end = row_offset + self.file.metadata.row_group(group).num_rows
            if end > max(row_offset, start_row) and group in self.group_indexes:
                with self._stream.record_reads():
                    row_count, encoded_paths = self._plan_reads(group, size)
                file = self._open_encoded(encoded_paths) if encoded_paths else self.file
                for batch in join_batches(file.iter_batches(row_count, [group], use_threads=False), size):
                    if row_offset >= start_row:
                        yield row_offset, batch
                    row_offset += len(batch)
                if row_offset != end:
                    raise pa.ArrowInvalid(f"row group {group} has a different row count than the footer states")
            row_offset = end

    def _open_encoded(self, paths: list[str]) -> pq.ParquetFile:
        return self._open_file(metadata=self.file.metadata, read_dictionary=paths)

    def _plan_reads(self, group: int, size: int) -> tuple[int, list[str]]:
        """Return the number of rows to decode at a time, and the columns to leave dictionary-encoded."""
        metadata = self.file.metadata.row_group(group)
        all_chunks = map(metadata.column, range(metadata.num_columns))
        chunks = [chunk for chunk in all_chunks if chunk.physical_type == "BYTE_ARRAY"]
        is_delta_encoded = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks)
        max_rows = MAX_DELTA_ENCODED_ROWS_PER_READ if is_delta_encoded else MAX_ROWS_PER_READ
        row_count = min(max(size * metadata.num_rows // max(metadata.total_byte_size, 1), 1), max_rows)
        max_row_bytes, encoded_paths = 1, []
        for chunk in chunks:
            # The footer counts a dictionary's value once, however often it repeats.
            stored_bytes, list_item_count = chunk.total_uncompressed_size, chunk.num_values - metadata.num_rows
            has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
            if has_dictionary and stored_bytes * (row_count + list_item_count) > MAX_EXPANDED_BYTES:
                is_measured = list_item_count or metadata.num_rows > MAX_UNMEASURED_ROWS
                max_length = self._measure_longest_value(group, chunk.path_in_schema) if is_measured else stored_bytes
                max_row_bytes += max_length
                if max_length * list_item_count > max(MAX_EXPANDED_BYTES, MAX_LIST_EXPANSION * stored_bytes):
                    encoded_paths.append(chunk.path_in_schema)
        return min(row_count, max(MAX_EXPANDED_BYTES // max_row_bytes, 1)), encoded_paths

    def _measure_longest_value(self, group: int, path: str) -> int:
        """Reading a column's first row loads its complete dictionary."""
        first_row = next(self._open_encoded([path]).iter_batches(1, [group], [path], use_threads=False))
        arrays = (array for column in first_row.columns for array in _find_compact_arrays(column))
        return max((pc.max(pc.binary_length(array.dictionary)).as_py() or 0 for array in arrays), default=0)


def _find_compact_arrays(array: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """Yield the arrays in `array`, at any depth, that store no value per item: dictionary-encoded and null ones."""
    is_compact = pa.types.is_dictionary(array.type) or pa.types.is_null(array.type)
    if not (is_compact or pa.types.is_nested(array.type)):
        return
    if isinstance(array, pa.ChunkedArray):
        for chunk in array.chunks:
            yield from _find_compact_arrays(chunk)
    elif is_compact:
        yield array
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _find_compact_arrays(field)
    elif pa.types.is_map(array.type):
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        yield from _find_compact_arrays(array.values[start:stop])
    else:
        yield from _find_compact_arrays(array.flatten())


def _is_variable_width(value_type: pa.DataType) -> bool:
    return value_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def measure_decoded_bytes(batch: pa.RecordBatch | pa.Table) -> int:
    """Return the size of `batch` with its dictionary-encoded arrays expanded."""
    size = batch.nbytes
    for array in (array for column in batch.columns for array in _find_compact_arrays(column)):
        if pa.types.is_null(array.type) or not _is_variable_width(array.dictionary.type):
            size += 8 * len(array)
        else:
            size += pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
            size -= array.dictionary.nbytes
    return size


def join_batches(reads: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    buffered, buffered_bytes, has_dictionaries = [], 0, None
    for batch in reads:
        if has_dictionaries is None:
            has_dictionaries = any(True for column in batch.columns for _ in _find_compact_arrays(column))
        buffered.append(batch)
        buffered_bytes += measure_decoded_bytes(batch) if has_dictionaries else batch.nbytes
        if buffered_bytes >= size or len(buffered) == MAX_ROWS_PER_READ:
            yield pa.Table.from_batches(buffered)
            buffered, buffered_bytes = [], 0
    if buffered:
        yield pa.Table.from_batches(buffered)
