"""Local paths as a release records them. Releases get shared, so the directories above the sources are omitted."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from shardmill.artifacts.layout import ARTIFACT_DIRECTORY_PATTERN
from shardmill.common.locations import normalize_uri, strip_directories
from shardmill.formats.records import MEMBER_SEPARATOR

#: `gc` keeps an artifact whose key is in a release's source path, so a root ends above the key.
_ARTIFACT_SUFFIX = re.compile(rf"/{ARTIFACT_DIRECTORY_PATTERN}.*", re.S)
_WILDCARD_SUFFIX = re.compile(r"/[^/]*([*?[]|\{partition\}).*", re.S)


class RelativePaths:
    """Maps each local path to its path from the root of its source pattern, the part before any wildcard.

    With several roots, a path starts with as many of its root's last components as needed to be unique.
    Without `is_local_only`, URIs are mapped too.
    """

    def __init__(self, patterns: Iterable[str], shard_uris: Collection[str], is_local_only: bool = True) -> None:
        self._is_local_only = is_local_only
        files, patterns = set(map(self._get_path, shard_uris)) - {""}, set(map(self._get_path, patterns)) - {""}
        patterns = {pattern.partition(MEMBER_SEPARATOR)[0] for pattern in patterns}
        directories = {_WILDCARD_SUFFIX.sub("", pattern) for pattern in patterns - files}
        directories |= {uri.rpartition("/")[0] for uri in files}
        candidates = {PurePosixPath(_ARTIFACT_SUFFIX.sub("", directory) or "/") for directory in directories}
        roots = [root for root in candidates if candidates.isdisjoint(root.parents)]
        depth = 0
        while len(roots) > 1 and (not depth or max(Counter(root.parts[-depth:] for root in roots).values()) > 1):
            depth += 1
        self._labels = {root: PurePosixPath(*root.parts[1:][-depth:] if depth else ()) for root in roots}

    def _get_path(self, uri: str) -> str:
        """Return an empty string for a location that is not mapped."""
        if uri.startswith("/"):
            return uri
        return "" if self._is_local_only else "/" + normalize_uri(uri).partition("://")[2]

    def find_root(self, uri: str) -> PurePosixPath | None:
        path = PurePosixPath(self._get_path(uri))
        return next((parent for parent in (path, *path.parents) if parent in self._labels), None)

    def convert_uri(self, uri: str) -> str:
        if not self._get_path(uri):
            return uri
        if (root := self.find_root(uri)) is None:
            return strip_directories(uri)
        path = PurePosixPath(self._get_path(uri))
        return str(self._labels[root] / path.relative_to(root)) + "/" * uri.endswith("/")
