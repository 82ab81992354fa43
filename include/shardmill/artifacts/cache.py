"""Stage outputs in the store, keyed by what they are derived from."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

import msgspec

from shardmill.artifacts.layout import RECORD_SUFFIX, RELEASES, ArtifactKey
from shardmill.common.errors import CorruptArtifactError, NotFoundError
from shardmill.common.hashing import compute_digest
from shardmill.storage import FileWriter, ObjectStore, StoredFile

#: A remote file of up to this size is fetched whole: its size, its footer and its data would take a request each.
MAX_SINGLE_READ_BYTES = 4_000_000
SHARED_STORE_HINT = "Start a new run. With several workers, all of them must share the store."


class Record(msgspec.Struct):
    """Written after `files`, so an artifact is complete when its record exists."""

    inputs: tuple[str, ...]
    files: list[StoredFile]
    value: msgspec.Raw


def load_json[T](store: ObjectStore, path: str, value_type: type[T]) -> T | None:
    """Return None if the file is missing, or is corrupt after a power failure."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(store.read_bytes(path) or b"", type=value_type)
    return None


def _find_files(value: object) -> Iterator[StoredFile]:
    if isinstance(value, StoredFile):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _find_files(msgspec.structs.astuple(value))
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_files(item)


class ArtifactCache:
    def __init__(self, store: ObjectStore, stage_versions: Mapping[str, int | str]) -> None:
        self.durable_store, self.stage_versions = store, stage_versions
        #: Artifacts are reproducible and numerous, so they are not flushed to disk.
        self.store = store.without_fsync()

    def make_key(self, stage: str, kind: str, inputs: Iterable[str], *settings: object) -> ArtifactKey:
        """`inputs` are digests from earlier records. `gc` keeps the artifact while a live plan leads to all of them."""
        inputs = tuple(inputs)
        return ArtifactKey(kind, compute_digest(stage, self.stage_versions[stage], *inputs, *settings), inputs)

    def get_or_create[T](self, key: ArtifactKey, value_type: type[T], create: Callable[[], T], name: str = "main") -> T:
        """One key can have several records, by `name`. That makes the creation of a large artifact resumable."""
        value = self.load_record(key, value_type, name)
        return self.save_record(key, create(), name) if value is None else value

    def load_record[T](self, key: ArtifactKey, value_type: type[T], name: str = "main") -> T | None:
        """Return None unless the record exists and its files are unchanged."""
        path = key.get_path(name + RECORD_SUFFIX)
        if (record := load_json(self.store, path, Record)) and self._has_files(key, path, record.files):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(record.value, type=value_type)
        return None

    def _has_files(self, key: ArtifactKey, record_path: str, files: list[StoredFile]) -> bool:
        """Hash only the files that were modified after their record. One listing replaces a request for each."""
        if not files:
            return True
        listing = {info.path: info for info in self.store.list_files(key.directory)} if self.store.account else {}
        record = listing.get(record_path) or self.store.stat_file(record_path)
        return bool(record and all(self.store.is_intact(file, record.modified_time, listing) for file in files))

    def save_record[T](self, key: ArtifactKey, value: T, name: str = "main") -> T:
        record = Record(key.inputs, list(_find_files(value)), msgspec.Raw(msgspec.json.encode(value)))
        self.write_file(key, name + RECORD_SUFFIX, msgspec.json.encode(record))
        return value

    def create_file(self, key: ArtifactKey, name: str) -> AbstractContextManager[FileWriter]:
        return self.store.create_file(key.get_path(name))

    def write_file(self, key: ArtifactKey, name: str, data: bytes) -> StoredFile:
        return self.store.write_bytes(key.get_path(name), data)

    @contextmanager
    def open_file(self, file: StoredFile) -> Iterator[BinaryIO]:
        """For a format with checksums, such as Parquet."""
        with self.detect_corruption(file):
            is_small = self.store.account and file.bytes <= MAX_SINGLE_READ_BYTES
            with io.BytesIO(self._read_file(file)) if is_small else self.store.open_file(file.path) as stream:
                yield stream

    @contextmanager
    def detect_corruption(self, file: StoredFile) -> Iterator[None]:
        """A read error triggers `verify_files`."""
        try:
            yield
        except OSError, ValueError, NotFoundError:
            self.verify_files([file])
            raise

    def read_verified(self, file: StoredFile) -> bytes:
        """For a small file whose format has no checksum."""
        if hashlib.sha256(data := self._read_file(file)).hexdigest() != file.sha256:
            raise self._discard_files([file.path])
        return data

    def _read_file(self, file: StoredFile) -> bytes:
        if (data := self.store.read_bytes(file.path)) is None:
            raise NotFoundError(f"{self.store.get_uri(file.path)}: is missing. {SHARED_STORE_HINT}")
        return data

    def verify_files(self, files: Iterable[StoredFile]) -> None:
        """Hash `files`. Delete the corrupt ones and raise, so that a new plan recreates them."""
        if corrupt_paths := {file.path for file in files if not self._has_checksum(file)}:
            raise self._discard_files(list(corrupt_paths))

    def _has_checksum(self, file: StoredFile) -> bool:
        with suppress(NotFoundError):  # Another reader may have discarded it first.
            return self.store.compute_sha256(file.path) == file.sha256
        return False

    def _discard_files(self, paths: list[str]) -> CorruptArtifactError:
        for path in paths:
            if not path.startswith(f"{RELEASES}/"):  # Its record is discarded instead, as the file is newer.
                self.store.delete_file(path)
        return CorruptArtifactError(map(self.store.get_uri, paths))
