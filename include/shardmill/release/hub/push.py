"""Replaces the release on a repository's main branch, atomically.

A push that fits in one commit is that commit. A larger one fills a draft pull request, and merges it at the end.
"""

from collections import Counter

from huggingface_hub import get_token

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import AccessError, ServiceError, UsageError
from shardmill.common.progress import log, track_progress
from shardmill.release.hub import upload
from shardmill.release.hub.client import AUTH_HINT, translate_hub_errors
from shardmill.release.hub.repository import METADATA_NAMES, Repository
from shardmill.release.manifest import ManifestFile, list_manifest_files
from shardmill.release.reader import ReleaseReader
from shardmill.release.trials import is_trial
from shardmill.release.verify import is_release_intact, require_valid_release
from shardmill.sources.retry import call_with_retry

#: The Hub rejects a commit that exceeds it.
MAX_DIRECTORY_ENTRIES = 10_000


def push_release(release: ReleaseReader, destination: str, is_public: bool, force: bool) -> str:
    """Return the repository's URI at the commit that holds the release."""
    repository = Repository(destination)
    if is_trial(release.manifest, release.open_partition()) and not force:
        raise UsageError(f"{release.location}: is a trial, built from part of the data. To push it, add --force.")
    if not get_token():
        raise AccessError(f"{repository.uri}: no token is set. {AUTH_HINT}")
    files = _list_release_files(release)

    def attempt_push() -> str:
        with translate_hub_errors(repository.uri):
            return _push_files(repository, release, files, is_public, force)

    return f"{repository.uri}@{call_with_retry(attempt_push, repository.uri)}"


def _list_release_files(release: ReleaseReader) -> list[ManifestFile]:
    """Run the fast checks. Each file is hashed later, just before its upload."""

    def describe_file(path: str) -> ManifestFile:
        info = release.store.stat_file(path)
        return {"path": path, "bytes": info and info.size, "sha256": release.store.compute_sha256(path)}

    files = list_manifest_files(release.manifest)
    ((directory, file_count),) = Counter(file["path"].rpartition("/")[0] for file in files).most_common(1)
    if file_count > MAX_DIRECTORY_ENTRIES:
        raise UsageError(
            f"{release.store.get_uri(directory)}: has {file_count:,} files, and the Hub allows "
            f"{MAX_DIRECTORY_ENTRIES:,} in a directory. Build the release with a larger publish.shard_size."
        )
    if not is_release_intact(release.store):
        require_valid_release(release.store, release.manifest)
    return [*files, *map_requests(describe_file, METADATA_NAMES)]


def _push_files(
    repository: Repository, release: ReleaseReader, files: list[ManifestFile], is_public: bool, force: bool
) -> str:
    """Return the commit. A repeated call continues the work of one that failed."""
    api, arguments = repository.api, repository.arguments
    title = f"Publish {release.name}/{release.partition}/{release.version}"
    api.create_repo(private=not is_public, exist_ok=True, **arguments)
    info = api.repo_info(**arguments)
    if not info.private and not is_public:
        raise UsageError(f"{repository.uri}: is public. Add --public, or push to a private or a new repository.")
    if info.private and is_public and not force:
        _require_no_history(repository, title)
    base_commit = str(info.sha)
    deletions = list(map(upload.make_deletion, repository.list_obsolete_paths(base_commit, release.manifest, force)))

    def plan_commits(revision: str) -> list[list[ManifestFile]]:
        """The Hub lists no SHA-256 for a small text file. huggingface_hub omits it from a commit if it is unchanged."""
        existing = repository.list_files(revision)
        hashes = {path: file.lfs.sha256 for path, file in existing.items() if file.lfs}
        changes = [file for file in deletions if file["path"] in existing]
        changes += [file for file in files if hashes.get(file["path"]) != file["sha256"]]
        return list(upload.split_into_batches(changes, upload.MAX_COMMIT_BYTES))

    commits, revision, pull_request = plan_commits(base_commit), "main", None
    if len(commits) > 1:
        pull_request = _open_pull_request(repository, f"{title} on {base_commit[:12]}")
        commits = plan_commits(revision := f"refs/pr/{pull_request}")
    with track_progress("push", sum(file["bytes"] for commit in commits for file in commit)) as advance:
        for commit in commits:
            parent_commit = None if pull_request else base_commit
            upload.commit_files(repository, release, commit, title, revision, parent_commit, advance)
    if pull_request:
        _merge_pull_request(repository, pull_request, base_commit)
    if info.private and is_public:
        api.update_repo_settings(private=False, **arguments)
    log.info("%s is %s. Read it with load_dataset(%r).", repository.uri, "public" if is_public else "private", info.id)
    return str(api.repo_info(**arguments).sha)


def _require_no_history(repository: Repository, title: str) -> None:
    """An earlier version may hold the text that this one has dropped or redacted."""
    *commits, _initial_commit = repository.api.list_repo_commits(**repository.arguments)
    if not all(commit.title.startswith(title) for commit in commits):
        raise UsageError(
            f"{repository.uri}: is private, and --public would also expose its earlier commits. "
            "Push to a new repository, or add --force."
        )


def _open_pull_request(repository: Repository, title: str) -> int:
    """Reuse the one of an interrupted push. Anyone may open one with this title, so its author must be this user."""
    api, arguments = repository.api, repository.arguments
    author = api.whoami()["name"]
    for item in api.get_repo_discussions(author=author, discussion_type="pull_request", **arguments):
        if (item.title, item.author) == (title, author) and item.status in ("draft", "open"):
            return item.num
    description = "`shardmill push` merges this when the upload is complete. Run it again to resume."
    return api.create_pull_request(title=title, description=description, **arguments).num


def _merge_pull_request(repository: Repository, number: int, base_commit: str) -> None:
    """A push that commits after this check conflicts in manifest.json, so the Hub refuses the merge."""
    api, arguments = repository.api, repository.arguments
    if api.repo_info(**arguments).sha != base_commit:
        raise ServiceError(f"{repository.uri}: its main branch changed during the push. Run again.")
    if api.get_discussion_details(discussion_num=number, **arguments).status == "draft":
        api.change_discussion_status(discussion_num=number, new_status="open", **arguments)
    api.merge_pull_request(discussion_num=number, **arguments)
