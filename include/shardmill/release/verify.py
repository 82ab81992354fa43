"""Verification of a release's files against its manifest."""

from shardmill.common.concurrency import map_ordered
from shardmill.common.errors import CorruptFileError
from shardmill.common.progress import track_progress
from shardmill.config.environment import get_thread_count
from shardmill.release.manifest import MANIFEST_NAME, Manifest, ManifestFile, list_manifest_files, read_manifest
from shardmill.storage import ObjectStore

RECOVERY_HINT = (
    "Delete the files that `shardmill verify` names, and run the corpus again to restore them. If that publishes "
    "another version, as it does after an upgrade, use that one and delete this one."
)
PAGE_NAMES = ("README.md", "report.html")


def verify_release(release: ObjectStore, manifest: Manifest, progress_label: str = "verify") -> list[str]:
    """Hash every file, and return one message for each difference from `manifest`."""
    listing = {info.path: info for info in release.list_files()}
    files = list_manifest_files(manifest)
    with track_progress(progress_label, sum(file["bytes"] for file in files)) as advance_progress:

        def check_file(file: ManifestFile) -> str | None:
            if (info := listing.get(path := file["path"])) is None:
                return f"{path}: missing"
            if info.size != file["bytes"]:
                return f"{path}: has {info.size:,} bytes, expected {file['bytes']:,}"
            sha256 = release.compute_sha256(path)
            advance_progress(info.size)
            return None if sha256 == file["sha256"] else f"{path}: its SHA-256 differs from the manifest's"

        errors = list(filter(None, map_ordered(check_file, files, get_thread_count())))
    errors += [f"{name}: missing" for name in PAGE_NAMES if name not in listing]
    # A reader that globs a directory would train on any unlisted file in it.
    expected_paths = {file["path"] for file in files}
    directories = tuple({f"{path.partition('/')[0]}/" for path in expected_paths})
    data_paths = [path for path in listing if path.startswith(directories) and "/." not in path]
    errors += [f"{path}: not in the manifest" for path in data_paths if path not in expected_paths]
    counts = manifest["counts"]
    document_count = sum(file["documents"] for file in manifest["files"] if file["format"] == "text")
    removed_count = counts["quarantined"] + sum(counts["dropped"].values())
    if not document_count == counts["published"] == counts["read"] - removed_count:
        errors.append(f"{MANIFEST_NAME}: its counts are inconsistent")
    return errors


def require_valid_release(release: ObjectStore, manifest: Manifest) -> None:
    if errors := verify_release(release, manifest):
        raise CorruptFileError("\n".join([f"{release.get_uri()} is corrupt:", *errors, RECOVERY_HINT]))


def is_release_intact(release: ObjectStore) -> bool:
    """A fast check from one directory listing. It hashes only the files that are newer than the manifest."""
    try:
        if (manifest := read_manifest(release)) is None:
            return False
    except CorruptFileError:
        return False
    listing = {info.path: info for info in release.list_files()}

    def is_file_intact(file: ManifestFile) -> bool:
        if (info := listing.get(file["path"])) is None or info.size != file["bytes"]:
            return False
        is_unmodified = info.modified_time <= listing[MANIFEST_NAME].modified_time
        return is_unmodified or release.compute_sha256(info.path) == file["sha256"]

    return all(name in listing for name in PAGE_NAMES) and all(map(is_file_intact, list_manifest_files(manifest)))
