"""Connection settings that make Airflow's processes wait for the write lock of their shared SQLite file."""

import sqlite3
from typing import Any, Self


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        # A transaction that has read cannot wait for the write lock: it fails immediately if another process writes.
        # Airflow creates each backfill run in a savepoint that reads first, so acquire the lock before the savepoint.
        if sql.startswith("SAVEPOINT") and not self.connection.in_transaction:
            super().execute("BEGIN IMMEDIATE")
        return super().execute(sql, parameters)


class _Connection(sqlite3.Connection):
    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)


ASYNC_CONNECT_ARGS = {"timeout": 60}
CONNECT_ARGS = {**ASYNC_CONNECT_ARGS, "factory": _Connection}
