"""Lists a store's corpora, partitions and versions, for `shardmill list` and the catalog."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.release.diff import group_drift, summarize_changes
from shardmill.release.latest import read_record
from shardmill.release.manifest import Manifest, count_tokens, read_latest_version, read_manifest
from shardmill.release.trials import get_marker_path, is_trial
from shardmill.storage import FileInfo, ObjectStore

type ManifestLoader = Callable[[ObjectStore], Manifest | None]


class Version(NamedTuple):
    name: str
    created: str
    counts: dict[str, Any]
    token_count: int | None
    #: The shards with each (field, change).
    drift: dict[tuple[str, str], list[str]]
    #: The last earlier version that is not a trial, if any, and the differences from it.
    previous: str | None
    changes: list[str]
    is_trial: bool


class Partition(NamedTuple):
    name: str
    latest: str
    #: The versions that `shardmill promote` has replaced, and that no run makes LATEST.
    rolled_back: tuple[str, ...]
    #: Newest first.
    versions: list[Version]
    #: A message for each version whose manifest is corrupt or has a newer format, and for a dangling LATEST.
    errors: list[str]


def get_natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts `part-2` before `part-10`, and ignores case."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def list_directories(store: ObjectStore) -> list[str]:
    return sorted((child for child in store.list_children() if isinstance(child, str)), key=get_natural_key)


def read_partitions(
    releases: ObjectStore, names: Iterable[str] | None = None, load_manifest: ManifestLoader = read_manifest
) -> list[Partition]:
    """Return a corpus's partitions that have `names`; by default all, in descending order."""
    names = list_directories(releases)[::-1] if names is None else names
    return list(map_requests(partial(_read_partition, releases, load_manifest), names))


def _read_partition(releases: ObjectStore, load_manifest: ManifestLoader, name: str) -> Partition:
    def try_read_manifest(version: str) -> Manifest | None:
        try:
            manifest = load_manifest(partition.get_substore(version))
        except (CorruptFileError, UsageError) as error:
            errors.append(str(error))
            return None
        return manifest if manifest and manifest["version"] == version else None

    partition, errors = releases.get_substore(name), list[str]()
    # LATEST is updated after the manifest is written, so it is read first.
    latest, children = read_latest_version(partition), partition.list_children()
    paths = {child.path for child in children if isinstance(child, FileInfo)}
    directories = [child for child in children if isinstance(child, str)]
    manifests = list(filter(None, map_requests(try_read_manifest, directories)))
    errors.sort()
    if latest and all(manifest["version"] != latest for manifest in manifests):
        errors.append(f"{partition.get_uri('LATEST')}: names {latest!r}, which cannot be opened. Promote another.")
    versions, previous = list[Version](), None
    for manifest in sorted(manifests, key=lambda manifest: manifest["created"]):
        is_marked = get_marker_path(manifest["version"]) in paths
        versions.append(_summarize_version(manifest, previous, is_marked or is_trial(manifest, None)))
        previous = previous if versions[-1].is_trial else manifest
    rolled_back = read_record(partition).rolled_back if len(directories) > 1 else ()
    return Partition(name, latest, rolled_back, versions[::-1], errors)


def _summarize_version(manifest: Manifest, previous: Manifest | None, is_trial: bool) -> Version:
    return Version(
        manifest["version"],
        manifest["created"],
        manifest["counts"],
        count_tokens(manifest) if manifest["tokenizer"] else None,
        group_drift(manifest),
        previous["version"] if previous else None,
        list(summarize_changes(previous, manifest)) if previous else [],
        is_trial,
    )
