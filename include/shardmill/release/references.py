"""Other releases that a plan reads, pinned to their versions."""

from functools import lru_cache

import msgspec

from shardmill.artifacts.layout import get_release_path
from shardmill.common.errors import StalePlanError
from shardmill.common.hashing import compute_digest
from shardmill.release.manifest import Manifest, read_manifest
from shardmill.release.reader import ReleaseReader
from shardmill.storage import ObjectStore, open_store
from shardmill.storage.credentials import Credentials

#: A manifest can take tens of megabytes, and a plan can have thousands.
MAX_OPEN_RELEASES = 16


class Reference(msgspec.Struct, frozen=True):
    #: Its version directory.
    location: str
    name: str
    partition: str
    version: str

    @classmethod
    def from_release(cls, release: ObjectStore, manifest: Manifest) -> Reference:
        return cls(release.get_uri(), manifest["name"], manifest["partition"], manifest["version"])

    @property
    def title(self) -> str:
        return f"{self.name}/{self.partition}/{self.version}"

    @property
    def digest(self) -> str:
        return compute_digest(self.title)


def is_published_by(manifest: Manifest, store: ObjectStore, name: str, partition: str) -> bool:
    """Compares manifests, since one store can have several locations."""
    return read_manifest(store.get_substore(get_release_path(name, partition, manifest["version"]))) == manifest


class ReferenceReleases(list[Reference]):
    """A plan's references, each opened on its first use."""

    def __init__(self, references: list[Reference], credentials: Credentials, conn_id: str | None) -> None:
        super().__init__(references)
        self._credentials, self._conn_id = credentials, conn_id
        self.open_release = lru_cache(MAX_OPEN_RELEASES)(self._open_release)

    def _open_release(self, index: int) -> ReleaseReader:
        store = open_store(self[index].location, self._credentials, self._conn_id)
        if manifest := read_manifest(store):
            return ReleaseReader(store, manifest)
        raise StalePlanError(
            f"{store.get_uri()}: the plan reads this release, and it has no manifest.json. "
            "Restore or rebuild it, and start a new run."
        )
