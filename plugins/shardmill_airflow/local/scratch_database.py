"""Connection settings for the SQLite file of `shardmill run`, which is deleted at exit and so needs no fsync."""

import sqlite3
from typing import Any


class _Connection(sqlite3.Connection):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute("PRAGMA synchronous=OFF")


CONNECT_ARGS = {"factory": _Connection}
