"""Writes the files of one part."""

import hashlib
from contextlib import ExitStack
from typing import Any

import msgspec
import pyarrow as pa

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import Part
from shardmill.formats.parquet import open_parquet_writer
from shardmill.storage import FileWriter
from shardmill.validation.results import get_text_hashes


class PartFiles:
    """Each file is created on its first write, and committed when `stack` closes."""

    def __init__(self, stack: ExitStack, cache: ArtifactCache, key: ArtifactKey, index: int) -> None:
        self._stack, self._cache, self._key, self._index = stack, cache, key, index
        #: Both by the name of the Part's field.
        self._files: dict[str, FileWriter] = {}
        self._table_writers: dict[str, Any] = {}
        self._content_hash = hashlib.sha256()
        self.part = Part()

    def append_documents(self, documents: pa.Table, ledger: pa.Table) -> None:
        self.append_table("text", documents)
        self.append_table("ledger", ledger)
        self._content_hash.update(get_text_hashes(ledger).data)
        self.part.document_count += len(documents)
        self.part.text_bytes += int(ledger["text_bytes"].to_numpy().sum())

    def append_table(self, name: str, table: pa.Table) -> None:
        if name not in self._files:
            file = self._stack.enter_context(self._cache.create_file(self._key, f"{self._index:05}.{name}.parquet"))
            self._files[name] = file
            self._table_writers[name] = self._stack.enter_context(open_parquet_writer(file, table.schema))
        self._table_writers[name].write_table(table)

    def append_quarantine(self, data: bytes) -> None:
        if "quarantine" not in self._files:
            path = self._key.get_quarantine_path(self._index)
            self._files["quarantine"] = self._stack.enter_context(self._cache.durable_store.create_file(path))
        self._files["quarantine"].write(data)

    def complete_part(self) -> Part:
        """Call it after `stack` has closed."""
        files = {name: file.stored_file for name, file in self._files.items()}
        return msgspec.structs.replace(self.part, content_digest=self._content_hash.hexdigest(), **files)
