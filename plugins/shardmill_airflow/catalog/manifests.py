"""A cache of parsed manifests. One that lists many source shards takes far longer to read than a page to render."""

import threading

from cachetools import LRUCache

from shardmill.common.errors import NotFoundError, SourceChangedError
from shardmill.release.manifest import MANIFEST_NAME, Manifest, parse_manifest, read_manifest
from shardmill.storage import ObjectStore

#: The total size of the cached manifests' files. Parsed, they take about three times as much memory.
MAX_CACHED_BYTES = 100 * 10**6

#: Keyed by URI and ETag. Each value has the file's size.
_cache = LRUCache[tuple[str, str], tuple[Manifest, int]](MAX_CACHED_BYTES, getsizeof=lambda entry: entry[1])
_lock = threading.Lock()


def read_cached_manifest(release: ObjectStore) -> Manifest | None:
    """Like `read_manifest`, but the result is shared and must not be modified.

    Each call requests the file's ETag with `release`'s credential, so a change or a refusal applies at once.
    """
    if (info := release.stat_file(MANIFEST_NAME)) is None:
        return None
    uri = release.get_uri(MANIFEST_NAME)
    with _lock:
        if entry := _cache.get((uri, info.etag)):
            return entry[0]
    try:
        manifest = parse_manifest(release.read_version(MANIFEST_NAME, info.etag, info.size), uri)
    except NotFoundError, SourceChangedError:
        return read_manifest(release)
    if info.size <= MAX_CACHED_BYTES:
        with _lock:
            _cache[uri, info.etag] = manifest, info.size
    return manifest
