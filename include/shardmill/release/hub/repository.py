"""A dataset repository on the Hub: what it holds, and which of its files a push may replace."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from shardmill.common.errors import CorruptFileError, UsageError, format_names
from shardmill.common.locations import redact_secrets
from shardmill.release.manifest import MANIFEST_NAME, Manifest, list_manifest_files, read_manifest
from shardmill.release.verify import PAGE_NAMES
from shardmill.storage import open_store
from shardmill.storage.scratch import create_scratch_directory

#: The files of a release that its manifest does not list.
METADATA_NAMES = (*PAGE_NAMES, MANIFEST_NAME)
#: The first two override the card in `load_dataset`, and the Hub omits from a commit what the third matches.
_INTERFERING_NAMES = (".huggingface.yaml", "dataset_infos.json", ".gitignore")


def list_release_paths(manifest: Manifest) -> list[str]:
    return [*(file["path"] for file in list_manifest_files(manifest)), *METADATA_NAMES]


class Repository:
    def __init__(self, uri: str) -> None:
        match = re.fullmatch(r"(?i:hf)://datasets/([^/]+/[^/]+)/?", uri)
        try:
            validate_repo_id(repo_id := match[1] if match else "")
        except HFValidationError:
            raise UsageError(f"{redact_secrets(uri)}: write the destination as hf://datasets/ORG/NAME.") from None
        self.api, self.uri = HfApi(library_name="shardmill"), f"hf://datasets/{repo_id}"
        #: The keyword arguments that name this repository in each call of `api`.
        self.arguments: dict[str, Any] = {"repo_id": repo_id, "repo_type": "dataset"}

    def list_files(self, revision: str) -> dict[str, RepoFile]:
        """The Hub maintains .gitattributes, so it is omitted."""
        entries = self.api.list_repo_tree(recursive=True, revision=revision, **self.arguments)
        return {item.path: item for item in entries if isinstance(item, RepoFile) and item.path != ".gitattributes"}

    def read_manifest(self, revision: str) -> Manifest | None:
        """Return None if manifest.json is not shardmill's."""
        with create_scratch_directory() as directory:
            path = self.api.hf_hub_download(
                filename=MANIFEST_NAME, revision=revision, cache_dir=directory, **self.arguments
            )
            try:
                return read_manifest(open_store(str(Path(path).parent)))
            except CorruptFileError:
                return None

    def list_obsolete_paths(self, revision: str, manifest: Manifest, force: bool) -> list[str]:
        """Return the paths that only the earlier release has. Raise if other files would be replaced or mixed in."""
        existing_paths, paths = self.list_files(revision).keys(), set(list_release_paths(manifest))
        earlier = self.read_manifest(revision) if MANIFEST_NAME in existing_paths else None
        earlier_paths = set(list_release_paths(earlier) if earlier else ())
        # `load_dataset` and the trainers glob a release's directories.
        reserved_names = {*(path.partition("/")[0] for path in paths), *_INTERFERING_NAMES}
        foreign_paths = existing_paths - earlier_paths
        if conflicts := [path for path in foreign_paths if not earlier or path.partition("/")[0] in reserved_names]:
            raise UsageError(
                f"{self.uri}: has files that shardmill did not push: {format_names(conflicts, 5)}. "
                "Delete them on the Hub, or push to a new repository."
            )
        if earlier and not force and any(earlier[key] != manifest[key] for key in ("name", "partition")):
            raise UsageError(
                f"{self.uri}: holds {earlier['name']}/{earlier['partition']}, and a repository holds one release. "
                "Push to another repository, or add --force to replace it."
            )
        return sorted((existing_paths & earlier_paths) - paths)
