"""Reads a file on the Hub. The Hub limits the rate of resolve requests, but not of the signed URLs that they return."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import httpx

from shardmill.sources.http import SIGNATURE_EXPIRED_STATUSES, RemoteFile

MAX_CACHED_TARGETS = 4096
#: A request fails after this many URLs that it has just resolved were rejected.
MAX_RESOLVE_ATTEMPTS = 2
_STALE_TARGET_STATUSES = (*SIGNATURE_EXPIRED_STATUSES, 404)
_creation_lock = threading.Lock()


class _Target(NamedTuple):
    url: httpx.URL | str
    #: False once a redirect has left the Hub's origin.
    accepts_token: bool


@dataclass(repr=False)
class _TargetCache:
    #: Held during a resolve request, so that concurrent ranges wait for its result.
    lock: threading.Lock = field(default_factory=threading.Lock)
    target: _Target | None = None

    def discard_target(self, target: _Target) -> None:
        """Another thread may have renewed it already."""
        with self.lock:
            if self.target is target:
                self.target = None


@lru_cache(MAX_CACHED_TARGETS)
def _get_target_cache(url: str, token: str | None) -> _TargetCache:
    """A probe, a download and a reader in one process share a signed URL. It is never stored."""
    return _TargetCache()


class HubFile(RemoteFile):
    """`url` contains a commit hash, so its redirect target has the same content for as long as it is valid."""

    def __init__(self, url: str, location: str, token: str | None, auth_hint: str) -> None:
        super().__init__(url, location, token, auth_hint)
        with _creation_lock:  # `lru_cache` would call the function once for each concurrent caller.
            self._cache = _get_target_cache(url, token)

    def _send_with_renewal(self, range_header: str | None) -> httpx.Response:
        resolve_count = 0
        while True:
            with self._cache.lock:
                if not self._cache.target:
                    resolve_count += 1
                    if response := self._resolve_target(range_header):
                        return response
                target = self._cache.target
            assert target
            try:
                response = self._send_request("GET", range_header, target.url, sends_token=target.accepts_token)
            except httpx.ConnectError, httpx.ConnectTimeout:  # The Hub may name another host on the next attempt.
                self._cache.discard_target(target)
                raise
            if response.status_code not in _STALE_TARGET_STATUSES:
                return response
            self._cache.discard_target(target)
            if resolve_count == MAX_RESOLVE_ATTEMPTS:
                return response
            response.close()

    def _resolve_target(self, range_header: str | None) -> httpx.Response | None:
        """Update the cache. Return the Hub's response if it is an error, or the content that `range_header` needs.

        The request has no Range header, so that the signature cannot be restricted to one range.
        """
        response = self._send_request("GET", None, follows_redirects=False)
        if redirect := response.next_request:
            self._cache.target = _Target(redirect.url, "Authorization" in redirect.headers)
            try:
                response.read()  # The connection is reusable only if the response is read to its end.
            finally:
                response.close()
            return None
        if response.status_code != 200:
            return response
        self._cache.target = _Target(self._url, True)
        if not range_header or range_header.startswith("bytes=0-"):
            return response
        response.close()
        return None
