"""The DuckDB database in which documents are chosen: bounded in memory, spilling to scratch."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.config.environment import get_thread_count, get_working_memory
from shardmill.formats.parquet import regroup_tables
from shardmill.storage.scratch import make_scratch_error

if TYPE_CHECKING:
    import duckdb

#: Larger than a part's ids, so that few parts are processed in two batches.
ID_BATCH_BYTES = 32 << 20
_DISK_FULL_PATTERN = "max_temp_directory_size|No space left|quota exceeded|File too large"


class Database:
    def __init__(self, scratch: Path) -> None:
        self._scratch_directory = scratch

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        """A selection without `subset` or scorers runs no query, and saves the import."""
        import duckdb

        # The rest of the task's memory goes to Arrow and what DuckDB does not count.
        limit = max(get_working_memory() * 2 // 3, 200_000_000)
        config: dict[str, Any] = {
            "memory_limit": f"{limit}B",
            "threads": max(min(get_thread_count(), limit // 200_000_000), 1),
            "temp_directory": str(self._scratch_directory / "duckdb"),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        connection = duckdb.connect(config=config)
        connection.execute("SET enable_progress_bar = false")
        return connection

    def run_query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def fetch_value(self, sql: str) -> Any:
        return self.run_query(sql)[0][0]

    def create_table(self, name: str, tables: Iterable[pa.Table]) -> None:
        """There is at least one of `tables`. They may come from a query that is still running."""
        with self._connection.cursor() as cursor:
            for index, table in enumerate(regroup_tables(tables, 16 << 20)):
                cursor.register("incoming", table)
                statement = f"INSERT INTO {name}" if index else f"CREATE OR REPLACE TABLE {name} AS"
                cursor.execute(f"{statement} FROM incoming")
                cursor.unregister("incoming")

    def iterate_ids(self, sql: str) -> Iterator[NDArray[np.int64]]:
        """Yield the single column of `sql` in batches."""
        with self._connection.cursor() as cursor:
            for batch in regroup_tables(map(pa.table, cursor.sql(sql).to_arrow_reader()), ID_BATCH_BYTES):
                yield batch.column(0).to_numpy()

    def close(self) -> None:
        if "_connection" in vars(self):
            self._connection.close()


@contextmanager
def open_database(scratch_directory: Path) -> Iterator[Database]:
    try:
        with closing(Database(scratch_directory)) as database:
            yield database
    except Exception as error:
        import duckdb

        is_storage_error = isinstance(error, duckdb.Error | pa.ArrowException | OSError)
        # DuckDB removes its temporary files when a query fails, so the disk no longer looks full.
        if is_storage_error and re.search(_DISK_FULL_PATTERN, str(error)):
            raise make_scratch_error("DuckDB cannot spill to it") from None
        raise
