"""Finds and verifies every release in a store."""

import re
from itertools import chain

from shardmill.artifacts import layout
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.release.manifest import MANIFEST_NAME, read_latest_version, read_manifest
from shardmill.release.verify import is_release_intact, verify_release
from shardmill.storage import ObjectStore


def list_version_directories(store: ObjectStore) -> list[str]:
    paths = [layout.RELEASES]
    for _ in ("name", "partition", "version"):
        paths = [child for path in paths for child in store.list_children(path) if isinstance(child, str)]
    return paths


def is_version_directory(path: str) -> bool:
    return bool(re.fullmatch(f".*/{layout.VERSION_PATTERN}", path))


def get_release_title(path: str) -> str:
    """Return CORPUS/PARTITION/VERSION for a version's directory."""
    return path.removeprefix(f"{layout.RELEASES}/")


def is_used_store(store: ObjectStore) -> bool:
    """Return whether a run has planned, downloaded or published in `store`."""
    files = chain(store.list_files(layout.PLANS), store.list_files(layout.DOWNLOAD_RECORDS))
    has_records = any(re.match(rf"{layout.ARTIFACT_DIRECTORY_PATTERN}\b", file.path) for file in files)
    return has_records or any(map(is_version_directory, list_version_directories(store)))


def audit_releases(store: ObjectStore, hash_all: bool) -> dict[str, list[str]]:
    """Return each release's errors by directory. Without `hash_all`, only modified files are read."""
    errors = {path: _audit_release(store, path, hash_all) for path in list_version_directories(store)}
    return {path: messages for path, messages in errors.items() if messages is not None}


def _audit_release(store: ObjectStore, path: str, hash_all: bool) -> list[str] | None:
    """Return None for a directory that is not a release, such as one that a run is still writing."""
    release, (partition, _, version) = store.get_substore(path), path.rpartition("/")
    # LATEST is updated after the manifest is written, so it is read first.
    is_latest = read_latest_version(store, partition) == version
    try:
        if (manifest := read_manifest(release)) is None:
            return [f"{MANIFEST_NAME}: missing"] if is_latest else None
        if not hash_all and is_release_intact(release):
            return []
        return verify_release(release, manifest, f"verify {get_release_title(path)}")
    except (CorruptFileError, UsageError) as error:
        return [str(error)]
    except (KeyError, TypeError) as error:
        return [f"{MANIFEST_NAME}: is corrupt ({error!r})"]
