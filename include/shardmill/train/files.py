"""A release's files, verified against the manifest, as memory maps that all processes of a machine share."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from shardmill.common.errors import AccessError, ServiceError
from shardmill.common.hashing import compute_digest
from shardmill.common.memory import release_memory
from shardmill.release.manifest import MANIFEST_NAME, ManifestFile
from shardmill.release.reader import ReleaseReader
from shardmill.train.cache import Lease

#: Linux allows a process 65,530 memory maps, and a process may open several datasets.
MAX_MEMORY_MAPS = 8192


class MappedFiles(ABC):
    """Files by index. Each is verified and mapped on first access."""

    def __init__(self, release: ReleaseReader, files: list[ManifestFile]) -> None:
        self.release, self.files = release, files
        self._maps: dict[int, memoryview] = {}

    def __getitem__(self, index: int) -> memoryview:
        if (view := self._maps.get(index)) is None:
            # Python's mmap keeps a descriptor open for each file. Arrow's map outlives its descriptor.
            with pa.memory_map(str(self.get_verified_path(index))) as file:
                view = memoryview(file.read_buffer()).cast("B")
            if len(self._maps) >= MAX_MEMORY_MAPS:
                self._maps.popitem()
            self._maps[index] = view
        return view

    @abstractmethod
    def get_verified_path(self, index: int) -> Path: ...


class LocalFiles(MappedFiles):
    """Read in place. As in `is_release_intact`, only a file that is newer than the manifest is hashed."""

    def __init__(self, release: ReleaseReader, files: list[ManifestFile], owner: str) -> None:
        super().__init__(release, files)
        manifest_info = release.store.stat_file(MANIFEST_NAME)
        self._manifest_mtime = manifest_info.modified_time if manifest_info else 0
        # Every file of a copied release may be newer. An empty cache entry marks it as verified for other processes.
        self._marker_sizes = {key: 0 for file in files if (key := self._get_marker_key(file))}
        self._lease = None
        with suppress(AccessError, ServiceError):
            self._lease = Lease(owner, self._marker_sizes) if self._marker_sizes else None

    def get_verified_path(self, index: int) -> Path:
        file = self.files[index]
        if key := self._get_marker_key(file):
            if self._lease and key in self._marker_sizes:
                self._lease.ensure_entry(key, lambda _: verify_file(self.release, file))
            else:
                verify_file(self.release, file)
        return Path(self.release.store.get_uri(file["path"]))

    def _get_marker_key(self, file: ManifestFile) -> str | None:
        """Return the cache key for the file's current ETag, or None if it is unmodified since publication."""
        info = self.release.verify_size(file)
        is_modified = info.modified_time > self._manifest_mtime
        return compute_digest("checked", file["sha256"], info.etag) if is_modified else None


class DownloadedFiles(MappedFiles):
    """Cached by content hash, so that versions share their identical files."""

    def __init__(self, release: ReleaseReader, files: list[ManifestFile], owner: str) -> None:
        super().__init__(release, files)
        self._keys = [compute_digest("fetched", file["sha256"]) for file in files]
        self._lease = Lease(owner, {key: file["bytes"] for key, file in zip(self._keys, files, strict=True)})

    def get_verified_path(self, index: int) -> Path:
        return self._lease.ensure_entry(self._keys[index], partial(verify_file, self.release, self.files[index]))


def open_files(release: ReleaseReader, files: list[ManifestFile], owner: str) -> MappedFiles:
    return (DownloadedFiles if release.store.account else LocalFiles)(release, files, owner)


def verify_file(release: ReleaseReader, file: ManifestFile, sink: IO[bytes] | None = None) -> None:
    release.verify_file(file, sink)
    release_memory()  # Otherwise the freed buffers would stay resident in every rank and worker.
