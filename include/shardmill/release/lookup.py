"""Finds the release that a location names."""

from shardmill.common.errors import NotFoundError, UsageError, format_names
from shardmill.release.manifest import Manifest, read_latest_version, read_manifest
from shardmill.storage import ObjectStore


def locate_release(store: ObjectStore, version: str | None = None) -> tuple[ObjectStore, Manifest] | None:
    """`store` is a version directory, or a partition directory in which `version` or LATEST selects the release."""
    manifest = read_manifest(store)
    if manifest is None and (selected_version := version or read_latest_version(store)):
        store = store.get_substore(selected_version)
        if not (manifest := read_manifest(store) if selected_version.isalnum() else None):
            raise NotFoundError(f"{store.get_uri()}: this version does not exist.")
    if manifest and version not in (None, manifest["version"]):
        raise UsageError(f"{store.get_uri()}: is version {manifest['version']}, not {version}.")
    return (store, manifest) if manifest else None


def require_release(store: ObjectStore, version: str | None = None) -> tuple[ObjectStore, Manifest]:
    if release := locate_release(store, version):
        return release
    subdirectories = [child for child in store.list_children() if isinstance(child, str)]
    cause = "it has no manifest.json and no LATEST" if store.has_directory("") else "the directory does not exist"
    hint = f" Its subdirectories are {format_names(subdirectories, 10)}." if subdirectories else ""
    raise NotFoundError(
        f"{store.get_uri()}: is not a release: {cause}. "
        f"Pass STORE/releases/NAME/PARTITION, or a version directory in it.{hint}"
    )
