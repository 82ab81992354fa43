"""Parquet, read and written in bounded memory, with page checksums."""

import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill.common.memory import release_memory

#: The nonce and tag that follow the plaintext footer of a file with encrypted columns.
FOOTER_SIGNATURE_BYTES = 28
#: Of the files that shardmill writes.
ROW_GROUP_BYTES = 1 << 20
#: A ledger's small integers. As plain 64-bit values, they take longer to compress than a short text.
_DELTA_COLUMNS = ("text_bytes", "__line")
#: Only a very long document makes one this large.
LARGE_ROW_GROUP_BYTES = 32 << 20


def open_parquet(stream: BinaryIO, buffer_size: int = 1 << 20, **options: Any) -> pq.ParquetFile:
    # Without both of the first two options, Arrow's memory grows with the file.
    return pq.ParquetFile(stream, pre_buffer=False, buffer_size=buffer_size, page_checksum_verification=True, **options)


def is_encrypted(stream: BinaryIO) -> bool:
    """Arrow aborts the process when asked for an encrypted column's metadata, so this must be checked first."""
    stream.seek(-min(stream.seek(0, io.SEEK_END), 8), io.SEEK_END)
    trailer = stream.read(8)
    if trailer.endswith(b"PARE"):
        return True
    footer_length = int.from_bytes(trailer[:4], "little")
    return footer_length - pq.read_metadata(stream).serialized_size == FOOTER_SIGNATURE_BYTES


def detect_hidden_data(file: pq.ParquetFile, stream: BinaryIO) -> str | None:
    """Return the cause if reading `file` would silently lose data."""
    metadata = file.metadata
    last_group = metadata.row_group(metadata.num_row_groups - 1) if metadata.num_row_groups else None
    chunks = map(last_group.column, range(last_group.num_columns)) if last_group else ()
    ends = ((chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size for chunk in chunks)
    end = max(ends, default=4)
    # The last footer of concatenated files can match the first file's rows by chance.
    if stream.seek(0, io.SEEK_END) - metadata.serialized_size >= 2 * end:
        stream.seek(end)
        if b"PAR1PAR1" in stream.read(metadata.serialized_size + (4 << 20)):
            return "is several concatenated Parquet files, of which only one can be read. Use the original files."
    return None


def read_row_group(file: pq.ParquetFile, group: int, columns: list[str] | None) -> pa.Table:
    table = file.read_row_group(group, columns, use_threads=False)
    if table.get_total_buffer_size() > LARGE_ROW_GROUP_BYTES:
        release_memory()  # The pool has retained the compressed and the decompressed page.
    return table


def read_row_groups(stream: BinaryIO, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Read a file that shardmill wrote, whose row groups are about a megabyte each."""
    file = open_parquet(stream, buffer_size=0)
    for group in range(file.num_row_groups):
        yield read_row_group(file, group, columns)


def read_masked_rows(stream: BinaryIO, mask: NDArray[np.bool_], columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield the rows where `mask` is true. A row group with no such row is not read."""
    file = open_parquet(stream, buffer_size=0)
    start = 0
    for group in range(file.num_row_groups):
        group_mask = mask[start : (start := start + file.metadata.row_group(group).num_rows)]
        if group_mask.any():
            table = read_row_group(file, group, columns)
            yield table if group_mask.all() else table.filter(group_mask)


def count_text_bytes(texts: pa.ChunkedArray) -> int:
    """Each value also has an offset of four bytes."""
    return texts.nbytes - 4 * len(texts)


def decode_prefix(text: pa.StringScalar, length: int) -> str:
    """Return the first `length` characters, without decoding the rest."""
    return str(text.as_buffer()[: 4 * length], "utf-8", "ignore")[:length]


def regroup_tables(tables: Iterable[pa.Table], min_bytes: int) -> Iterator[pa.Table]:
    """Concatenate `tables` into tables of at least `min_bytes`, except for the last."""
    buffered, buffered_bytes = [], 0
    for table in tables:
        buffered.append(table)
        buffered_bytes += table.nbytes
        if buffered_bytes >= min_bytes:
            yield pa.concat_tables(buffered)
            buffered, buffered_bytes = [], 0
    if buffered:
        yield pa.concat_tables(buffered)


def open_parquet_writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    """Each written table becomes one row group."""
    delta_columns = {name: "DELTA_BINARY_PACKED" for name in _DELTA_COLUMNS if name in schema.names}
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        column_encoding=delta_columns or None,
        write_statistics=False,
        write_page_checksum=True,
    )
