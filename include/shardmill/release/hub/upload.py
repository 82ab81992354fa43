"""Uploads a release's files in commits of bounded size."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from shardmill.common.concurrency import map_requests
from shardmill.common.progress import ProgressCallback
from shardmill.release.hub.repository import Repository
from shardmill.release.manifest import ManifestFile
from shardmill.release.reader import ReleaseReader
from shardmill.storage.scratch import create_scratch_directory

#: The Hub's time for a commit grows with its files, and it accepts about 128 commits an hour.
MAX_COMMIT_FILES = 500
#: The most that a resumed push reads again.
MAX_COMMIT_BYTES = 20_000_000_000
#: Bounds the scratch space for a remote store's files, and hf_xet's buffers. A larger file is uploaded alone.
MAX_UPLOAD_BYTES = 1_000_000_000


def split_into_batches(files: list[ManifestFile], max_bytes: int) -> Iterator[list[ManifestFile]]:
    batch, size = list[ManifestFile](), 0
    for file in files:
        if batch and (len(batch) == MAX_COMMIT_FILES or size + file["bytes"] > max_bytes):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file["bytes"]
    if batch:
        yield batch


def make_deletion(path: str) -> ManifestFile:
    """Return an entry for `commit_files` that deletes `path`."""
    return {"path": path, "bytes": 0, "sha256": None}


def _create_addition(release: ReleaseReader, file: ManifestFile, scratch: Path) -> CommitOperationAdd:
    if release.store.account:
        with NamedTemporaryFile(dir=scratch, delete=False) as download:
            release.verify_file(file, download)
        path = download.name
    else:
        release.verify_file(file)
        path = release.store.get_uri(file["path"])
    addition = CommitOperationAdd(file["path"], path)
    addition.upload_info.sha256 = bytes.fromhex(file["sha256"])  # Otherwise it is computed again.
    return addition


def commit_files(
    repository: Repository,
    release: ReleaseReader,
    files: list[ManifestFile],
    message: str,
    revision: str,
    parent_commit: str | None,
    advance: ProgressCallback,
) -> None:
    """Verify and upload `files`, and add them to `revision` in one commit."""
    additions: list[CommitOperationAdd] = []
    deletions = [CommitOperationDelete(file["path"], is_folder=False) for file in files if not file["sha256"]]
    with create_scratch_directory() as scratch:
        for batch in split_into_batches([file for file in files if file["sha256"]], MAX_UPLOAD_BYTES):
            operations = list(map_requests(lambda file: _create_addition(release, file, scratch), batch))
            paths = [Path(str(operation.path_or_fileobj)) for operation in operations]
            repository.api.preupload_lfs_files(additions=operations, revision=revision, **repository.arguments)
            for operation, path in zip(operations, paths, strict=True):
                # The attribute is cleared for an uploaded file. The commit request itself carries the others.
                if not operation.path_or_fileobj and path.parent == scratch:
                    path.unlink()
            additions += operations
            advance(sum(file["bytes"] for file in batch))
        repository.api.create_commit(
            operations=[*deletions, *additions],
            commit_message=message,
            revision=revision,
            parent_commit=parent_commit,
            **repository.arguments,
        )
