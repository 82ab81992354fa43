"""Writes a group's rows to the exchange, and reads those of a mini-shard in their new order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.exchange import Exchange, ExchangeFile
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import MiniShard, ShuffleGroup
from shardmill.artifacts.sorting import get_buffer_bytes
from shardmill.config.environment import get_tokenizer_thread_count
from shardmill.formats.parquet import ROW_GROUP_BYTES
from shardmill.shuffling.order import compute_keys
from shardmill.validation.suite import flatten_table

#: Local reads are cheap, so a local store gets up to this many times the files if that avoids spilling.
MAX_LOCAL_FILE_FACTOR = 3
#: Rows, and the position of each in its split.
type PositionedRows = tuple[pa.Table, NDArray[np.int64]]


class ExchangedGroup(msgspec.Struct):
    split: str
    #: The rows' Arrow schema.
    schema: bytes
    bucket_bits: int
    files: list[ExchangeFile]

    def open_exchange(self) -> Exchange:
        """The columns are nested in one, since a declared field may be named `key`."""
        row_type = pa.struct(pa.ipc.read_schema(pa.py_buffer(self.schema)))
        return Exchange("rows", self.bucket_bits, get_buffer_bytes(get_tokenizer_thread_count()), row=row_type)


def write_rows(
    group: ShuffleGroup, batches: Iterator[PositionedRows], cache: ArtifactCache, key: ArtifactKey
) -> ExchangedGroup:
    """A large group writes several files, which costs less than spilling and merging them."""
    first_batch = next(batches)
    result = ExchangedGroup(
        group.rows.split, first_batch[0].schema.serialize().to_pybytes(), group.order.bucket_bits, []
    )
    exchange, file_count = result.open_exchange(), max(round(group.rows.size / group.order.file_bytes), 1)
    batches, row_count = chain([first_batch], batches), 0
    avoids_spill = not cache.store.account and group.order.file_bytes <= MAX_LOCAL_FILE_FACTOR * exchange.buffer_bytes
    while row_count < group.rows.document_count:
        with ExitStack() as stack:
            writer = exchange.create_writer(stack)
            for table, positions in batches:
                writer.add_table(exchange.make_table(compute_keys(group.order, positions), table.to_struct_array()))
                row_count += len(table)
                is_complete = row_count * file_count >= group.rows.document_count * min(
                    len(result.files) + 1, file_count
                )
                if is_complete or (avoids_spill and writer.is_full):
                    break
            else:
                raise AssertionError(f"{row_count} rows were read, expected {group.rows.document_count}")
            result.files.append(exchange.write_file(writer, cache, key))
    row_count += sum(len(table) for table, _ in batches)  # The last step of `batches` may verify a file.
    assert row_count == group.rows.document_count
    return result


def read_rows(shard: MiniShard, groups: Sequence[ExchangedGroup], cache: ArtifactCache) -> Iterator[pa.Table]:
    """Yield the row groups of `shard`."""
    groups = [group for group in groups if group.split == shard.split]
    files = [file for group in groups for file in group.files]
    tables = groups[0].open_exchange().read_sorted(files, cache, range(*shard.buckets))
    return _split_row_groups(pa.Table.from_struct_array(table["row"]) for table in tables)


def _measure_rows(table: pa.Table) -> NDArray[np.int64]:
    columns = flatten_table(table).columns
    lengths = (pc.binary_length(column).fill_null(0).to_numpy() for column in columns if column.type == pa.string())
    return sum(lengths, np.full(len(table), 4 * len(columns), np.int64))


def _split_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The boundaries follow from the rows alone. Those of `tables` depend on SHARDMILL_MEMORY."""
    pending, offset = list[pa.Table](), 0
    for table in tables:
        offsets = np.append(offset, offset + np.cumsum(_measure_rows(table)))
        bounds = [0, *(np.flatnonzero(np.diff(offsets // ROW_GROUP_BYTES)) + 1).tolist()]
        for start, stop in pairwise(bounds):
            yield pa.concat_tables([*pending, table[start:stop]])
            pending = []
        pending += [table[bounds[-1] :]] if bounds[-1] < len(table) else []
        offset = offsets[-1]
    if pending:
        yield pa.concat_tables(pending)
