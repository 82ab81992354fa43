"""Which releases are trials.

The manifest records `run --trial`. A trial from a DAG's form has the version that the same settings give in a corpus
file, and a release never changes. So a marker file beside it records the trial, until a full run publishes it.
"""

from datetime import datetime

from shardmill.release.manifest import Manifest, read_manifest
from shardmill.storage import ObjectStore


def get_marker_path(version: str) -> str:
    return f".trial-{version}"


def mark_trial(partition: ObjectStore, version: str, planned_time: float) -> None:
    """A release that was created before `planned_time` is another run's, and is not marked."""
    manifest = read_manifest(partition.get_substore(version))
    if manifest and datetime.fromisoformat(manifest["created"]).timestamp() >= planned_time:
        partition.write_bytes(get_marker_path(version), b"")


def unmark_trial(partition: ObjectStore, version: str) -> None:
    """Checks first, since a credential that publishes need not permit deleting."""
    if partition.stat_file(get_marker_path(version)):
        partition.delete_file(get_marker_path(version))


def is_trial(manifest: Manifest, partition: ObjectStore | None) -> bool:
    return bool(manifest.get("trial") or (partition and partition.stat_file(get_marker_path(manifest["version"]))))
