"""Access to a release's files, checked against its manifest."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from shardmill.artifacts.layout import RELEASES
from shardmill.common.errors import CorruptFileError, UsageError, format_names
from shardmill.release.manifest import Manifest, ManifestFile
from shardmill.storage import FileInfo, ObjectStore, open_store

if TYPE_CHECKING:
    import pyarrow as pa

_READ_CHUNK_BYTES = 1 << 18


class ReleaseReader:
    def __init__(self, store: ObjectStore, manifest: Manifest) -> None:
        self.manifest, self.location = manifest, store.get_uri()
        self._stores_by_pid = {os.getpid(): store}
        self.name: str = manifest["name"]
        self.partition: str = manifest["partition"]
        self.version: str = manifest["version"]
        self.splits = list(manifest["splits"])

    def __repr__(self) -> str:
        return f"<Release {self.location}>"

    @property
    def store(self) -> ObjectStore:
        """A forked worker opens its own store: on shared connections, processes would read each other's responses."""
        if os.getpid() not in self._stores_by_pid:
            self._stores_by_pid[os.getpid()] = open_store(self.location)
        return self._stores_by_pid[os.getpid()]

    @property
    def store_location(self) -> str | None:
        """None for a release that has been copied out of its store."""
        match = re.fullmatch(rf"(.*)/{RELEASES}(/[^/]+){{3}}", self.location, re.S)
        return match and (match[1] or "/")

    def open_partition(self) -> ObjectStore | None:
        """Return the directory that has its LATEST; None for a release that has been copied out of its store."""
        directory, _, name = self.location.rpartition("/")
        return open_store(directory) if self.store_location and name == self.version else None

    @property
    def escapes_special_tokens(self) -> bool:
        """The oldest releases of format 1 do not record it."""
        return (self.manifest["tokenizer"] or {}).get("special_tokens") != "parse"

    def list_files(self, format: str, split: str) -> list[ManifestFile]:
        """Return the manifest's entries for `format` and `split`, in document order."""
        if split not in self.splits:
            raise UsageError(f"{self.location}: has no split {split!r}. Its splits are {format_names(self.splits)}.")
        return [file for file in self.manifest["files"] if (file["format"], file["split"]) == (format, split)]

    def verify_size(self, file: ManifestFile) -> FileInfo:
        if (info := self.store.stat_file(file["path"])) and info.size == file["bytes"]:
            return info
        cause = f"it has {info.size:,} bytes, expected {file['bytes']:,}" if info else "it is missing"
        raise self.make_corruption_error(file, cause)

    def verify_file(self, file: ManifestFile, sink: IO[bytes] | None = None) -> None:
        """Raise CorruptFileError unless the size and SHA-256 match the manifest. The same pass copies it to `sink`."""
        self.verify_size(file)
        hasher = hashlib.sha256()
        with self.store.open_file(file["path"]) as stream:
            while chunk := stream.read(_READ_CHUNK_BYTES):
                hasher.update(chunk)
                if sink:
                    sink.write(chunk)
        if hasher.hexdigest() != file["sha256"]:
            raise self.make_corruption_error(file, "its SHA-256 differs from the manifest's")

    @contextmanager
    def open_verified(self, file: ManifestFile, download_directory: Path | None = None) -> Iterator[BinaryIO]:
        """Parquet is read from its footer and hashed from its start. With a file on disk, one download serves both."""
        from shardmill.storage.scratch import create_scratch_directory

        with ExitStack() as stack:
            if not self.store.account:
                self.verify_file(file)
                yield stack.enter_context(self.store.open_file(file["path"]))
                return
            directory = download_directory or stack.enter_context(create_scratch_directory())
            self.verify_file(file, download := stack.enter_context(tempfile.TemporaryFile(dir=directory)))
            download.seek(0)
            yield download

    def read_tables(self, file: ManifestFile, stream: BinaryIO, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the row groups of the text file `file`, which is open as `stream`."""
        from shardmill.formats.parquet import read_row_groups

        row_count = 0
        with self.detect_corruption(file):
            for table in read_row_groups(stream, columns):
                row_count += len(table)
                yield table
        if row_count != file["documents"]:
            raise self.make_corruption_error(file, f"it has {row_count:,} documents, expected {file['documents']:,}")

    @contextmanager
    def detect_corruption(self, file: ManifestFile) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError) as error:
            raise self.make_corruption_error(file, error) from None

    def make_corruption_error(self, file: ManifestFile, cause: object) -> CorruptFileError:
        hint = "Check the release with `shardmill verify`, then copy or build it again."
        return CorruptFileError(f"{self.store.get_uri(file['path'])}: is corrupt ({cause}). {hint}")
