"""Reads the drawn documents with their ids, once for each repeat."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.common.progress import ProgressCallback
from shardmill.formats.parquet import ROW_GROUP_BYTES
from shardmill.mixture.counting import CountedFile, FileCounter
from shardmill.mixture.files import SourceFile
from shardmill.mixture.sampling import ReleaseSlice
from shardmill.shuffling.rows import PositionedRows

#: Each document's ids, as the bytes of a .bin file.
IDS_COLUMN = "__ids"
SOURCE_COLUMN = "mix_source"
_SKIP_BYTES = 4 << 20


class _IdReader:
    """Reads a .bin file forwards. It has no checksums, so the skipped bytes are hashed too."""

    def __init__(self, stream: BinaryIO, id_bytes: int) -> None:
        self._stream, self._id_bytes, self._position, self._hash = stream, id_bytes, 0, hashlib.sha256()

    def _read_bytes(self, size: int) -> bytes:
        self._hash.update(data := self._stream.read(size))
        self._position += size
        if len(data) != size:
            raise ValueError(f"it ends before byte {self._position:,}")
        return data

    def _skip_to(self, position: int) -> None:
        while self._position < position:
            self._read_bytes(min(position - self._position, _SKIP_BYTES))

    def read_documents(self, offsets: NDArray[np.int64], lengths: NDArray[np.int32]) -> pa.Array:
        bounds = np.stack([offsets, offsets + lengths], 1).ravel() * self._id_bytes
        self._skip_to(start := int(bounds[0]))
        buffers = [None, pa.py_buffer(bounds - start), pa.py_buffer(self._read_bytes(int(bounds[-1]) - start))]
        # Every second value is a gap between two documents.
        return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)[::2]

    def verify_checksum(self, size: int, sha256: str) -> None:
        self._skip_to(size)
        if self._hash.hexdigest() != sha256:
            raise ValueError("its SHA-256 differs from the manifest's")


@contextmanager
def _open_ids(file: SourceFile, counted: CountedFile, counter: FileCounter) -> Iterator[_IdReader]:
    """The file is verified when the block ends."""
    id_bytes = np.dtype(counter.tokenizer.dtype).itemsize
    if counted.ids:
        with counter.cache.open_file(counted.ids) as stream:
            yield (reader := _IdReader(stream, id_bytes))
            reader.verify_checksum(counted.ids.bytes, counted.ids.sha256)
        return
    release, entry = counter.references.open_release(file.reference), file.token_files[0]
    release.verify_size(entry)
    with release.store.open_file(entry["path"]) as stream, release.detect_corruption(entry):
        yield (reader := _IdReader(stream, id_bytes))
        reader.verify_checksum(entry["bytes"], entry["sha256"])


def _repeat_rows(table: pa.Table, positions: NDArray[np.int64], item: ReleaseSlice) -> Iterator[PositionedRows]:
    """Yield the complete passes. Those of a small table are joined, since each table has a fixed cost."""
    batch_size = max(ROW_GROUP_BYTES // table.nbytes, 1) if item.pass_count > 1 else 1
    for start in range(0, item.pass_count, batch_size):
        passes = np.arange(start, min(start + batch_size, item.pass_count))
        rows = table.take(np.tile(np.arange(len(table)), len(passes))) if len(passes) > 1 else table
        yield rows, (passes[:, None] * item.pass_length + positions).ravel()


def _read_slice(item: ReleaseSlice, counter: FileCounter) -> Iterator[PositionedRows]:
    ledger = counter.read_ledger(counted := counter.count_file(file := item.file))
    is_sampled = item.match_sample(ledger["row"])
    is_drawn = ~np.isin(ledger["row"], np.frombuffer(item.excluded_rows, np.int64)) & (
        is_sampled | bool(item.pass_count)
    )
    rows, offsets, lengths = (ledger[name][is_drawn] for name in ("row", "offset", "token_count"))
    is_sampled, start, sample_position = is_sampled[is_drawn], 0, item.section_position + item.sample_position
    with _open_ids(file, counted, counter) as reader:
        for texts in file.read_texts(counter.references, rows):
            batch = slice(start, start := start + len(texts))
            ids, names = reader.read_documents(offsets[batch], lengths[batch]), pa.repeat(file.source_name, len(texts))
            table = pa.table({"text": texts, SOURCE_COLUMN: names, IDS_COLUMN: ids})
            positions = item.section_position + item.pass_position + np.arange(batch.start, batch.stop)
            yield from _repeat_rows(table, positions, item)
            if len(sample := table if is_sampled[batch].all() else table.filter(is_sampled[batch])):
                yield sample, np.arange(sample_position, sample_position := sample_position + len(sample))


def read_release_slices(
    slices: Iterable[ReleaseSlice], counter: FileCounter, advance: ProgressCallback
) -> Iterator[PositionedRows]:
    for item in slices:
        for table, positions in _read_slice(item, counter):
            advance(item.work_bytes * len(table) // item.document_count)
            yield table, positions


def unpack_ids(column: pa.ChunkedArray, dtype: str) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the concatenated ids of IDS_COLUMN, and each document's id count."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    start, sizes = np.frombuffer(array.buffers()[1], np.int64)[array.offset], pc.binary_length(array).to_numpy()
    ids = np.frombuffer(array.buffers()[2].slice(start, sizes.sum()), dtype)
    return ids, (sizes // ids.itemsize).astype(np.int32)
