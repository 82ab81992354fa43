"""HTTP downloads that return the correct bytes or raise, even if the server violates the protocol."""

import logging
import time
from collections.abc import Generator
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from typing import Any

import httpx
import xxhash

from shardmill.common.errors import AccessError, NotFoundError, ShardmillError, SourceChangedError, UsageError
from shardmill.common.progress import log
from shardmill.sources import headers
from shardmill.sources.headers import BodyRange
from shardmill.sources.retry import TransientError, call_with_retry
from shardmill.sources.source import Source
from shardmill.storage.ranges import SeekableReader
from shardmill.storage.retry import describe_error

TIMEOUT_SECONDS = 30.0
MIN_RANGE_BYTES = 128 << 10
_AUTH_HINT = "Check the URL, and that its token has not expired and permits reading."
_RANGE_REJECTED_STATUSES = (400, 405, 416, 501)
SIGNATURE_EXPIRED_STATUSES = (400, 401, 403, 410)


@cache
def _get_client() -> httpx.Client:
    # httpx logs each URL with its query. It drops Authorization on a redirect to another host.
    for name in ("httpx", "httpcore"):
        logging.getLogger(name).setLevel(logging.WARNING)
    return httpx.Client(headers={"Accept-Encoding": "identity", "User-Agent": "shardmill"})


class RemoteFile:
    """Every request starts at `url`, so a signed redirect target is never stale. Messages show `location` instead."""

    def __init__(self, url: str, location: str, token: str | None = None, auth_hint: str = _AUTH_HINT) -> None:
        self._url, self._location, self._auth_hint = url, location, auth_hint
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        #: False once a range request had to be read from offset 0. Each further one would cost as much.
        self.supports_ranges = True

    def fetch_page(self) -> tuple[Any, str | None]:
        """Return the parsed JSON body, and the URL of the next page."""

        def attempt_fetch() -> tuple[Any, str | None]:
            with closing(self._send_get()) as response:
                response.read()
            try:
                return response.json(), response.links.get("next", {}).get("url")
            except ValueError:
                raise TransientError("the response is not JSON") from None

        return call_with_retry(attempt_fetch, self._location)

    def probe_source(self) -> Source:
        response, digest = call_with_retry(self._fetch_headers, self._location)
        if headers.has_weak_version(response):
            time.sleep(1)
            response, digest = call_with_retry(self._fetch_headers, self._location)
        size = body_range.size if (body_range := headers.parse_body_range(response)) else None
        return Source(self._location, size, headers.get_version(response), digest, ranges=response.status_code == 206)

    def _fetch_headers(self) -> tuple[httpx.Response, str | None]:
        """Request the first byte: unlike HEAD, that works with URLs that are signed for GET."""
        response = self._send_get("bytes=0-0")
        response.close()
        body_range = headers.parse_body_range(response)
        # A size of 1 may be the range's size instead of the file's.
        if body_range and body_range.start == 0 and (body_range.size or 0) > 1:
            full_response = self._send_head() if response.status_code == 206 else response
            if not full_response or headers.get_version(full_response) != headers.get_version(response):
                return response, headers.parse_digest(response)
            if headers.parse_body_range(full_response) in ((0, body_range.size, body_range.size), (0, None, None)):
                return response, headers.parse_digest(response) or headers.parse_digest(full_response)
        response = self._send_get()
        response.close()
        return response, headers.parse_digest(response)

    def _send_head(self) -> httpx.Response | None:
        """The response cross-checks the size, and has the checksums that a partial response omits."""
        with suppress(httpx.TransportError), closing(self._send_request("HEAD", None)) as response:
            response.read()
            if response.status_code == 200:
                return response
            if delay := headers.parse_retry_after(response):
                raise TransientError(f"{response.status_code} {response.reason_phrase}", delay)
        return None

    def stream_bytes(self, source: Source, start: int = 0, stop: int | None = None) -> Generator[bytes]:
        """Yield the bytes from `start` to `stop`. After a failure, resume at the first missing byte."""
        position, end = start, source.size if stop is None else stop
        # Without a version, a new response is accepted only if it begins with the bytes already yielded.
        prefix_hash = None if source.etag else xxhash.xxh3_128()

        def open_body() -> tuple[bytes, Generator[bytes]]:
            if prefix_hash and position > start:
                body = self._skip_prefix(self._read_body(source, start, stop), position - start, prefix_hash.digest())
            else:
                body = self._read_body(source, position, stop)
            if not (first_chunk := next(body, b"")) and end is not None:
                raise TransientError(f"the response ended at byte {position:,} of {end:,}")
            return first_chunk, body

        while end is None or position < end:
            first_chunk, body = call_with_retry(open_body, self._location)
            try:
                for chunk in chain([first_chunk] if first_chunk else [], body):
                    position += len(chunk)
                    if prefix_hash:
                        prefix_hash.update(chunk)
                    yield chunk
                if end is None:
                    return
            except httpx.TransportError as error:
                log.info("%s: %s; resuming at byte %s", self._location, describe_error(error), f"{position:,}")
            finally:
                body.close()

    def _skip_prefix(self, body: Generator[bytes], byte_count: int, expected_hash: bytes) -> Generator[bytes]:
        """Yield `body` without its first `byte_count` bytes, which must have `expected_hash`."""
        with closing(body):
            prefix_hash = xxhash.xxh3_128()
            for chunk in body:
                prefix_hash.update(chunk[:byte_count])
                remainder, byte_count = chunk[byte_count:], max(byte_count - len(chunk), 0)
                if not byte_count:
                    break
            else:
                raise TransientError("the response is shorter than the previous one")
            if prefix_hash.digest() != expected_hash:
                raise SourceChangedError(self._location)
            yield from chain([remainder] if remainder else [], body)

    def _read_body(self, source: Source, start: int, stop: int | None) -> Generator[bytes]:
        """Yield as many of the bytes from `start` to `stop` as one response contains."""
        response, body_range = self._request_range(source, start, stop) or self._request_full_file(source)
        offset, body_end = body_range.start, source.size if body_range.stop is None else body_range.stop
        with closing(response):
            for chunk in response.iter_raw():
                if body_end is not None and offset + len(chunk) > body_end:
                    raise self._make_size_error(source, f"at least {offset + len(chunk):,}")
                if requested_bytes := chunk[max(start - offset, 0) : None if stop is None else stop - offset]:
                    yield requested_bytes
                offset += len(chunk)
                # The connection is reusable only if the response is read to its end.
                if stop is not None and offset >= stop and offset != body_end:
                    return
        if offset < start:
            raise TransientError(f"the response ended at byte {offset:,}")

    def _request_range(self, source: Source, start: int, stop: int | None) -> tuple[httpx.Response, BodyRange] | None:
        """Return None unless the response verifiably contains byte `start` of this version of the file."""
        if not (start or stop) or source.size is None:
            return None
        response = self._send_get(f"bytes={start}-{'' if stop is None else stop - 1}")
        body_range = headers.parse_body_range(response)
        has_start = body_range and body_range.size == source.size and body_range.start <= start < (body_range.stop or 0)
        if body_range and has_start and self._verify_version(response, source):
            if start and not body_range.start:
                self.supports_ranges = False
            return response, body_range
        response.close()
        self.supports_ranges = False
        return None

    def _request_full_file(self, source: Source) -> tuple[httpx.Response, BodyRange]:
        response = self._send_get()
        self._verify_version(response, source)
        body_range = headers.parse_body_range(response)
        if body_range and body_range.start == 0 and (source.size is None or body_range.size in (None, source.size)):
            return response, body_range
        response.close()
        if body_range and body_range.start == 0:
            raise self._make_size_error(source, f"{body_range.size:,}")
        raise TransientError("the server sent a range that was not requested")

    def _verify_version(self, response: httpx.Response, source: Source) -> bool:
        """Return False if `response` has no version. Raise if its version differs from `source.etag`."""
        # A Hub URL contains a commit hash, and the Hub's mirrors have their own ETags.
        if source.url or not source.etag:
            return True
        if (version := headers.get_version(response, reference=source.etag)) not in (None, source.etag):
            response.close()
            raise SourceChangedError(self._location)
        return version is not None

    def _make_size_error(self, source: Source, actual_size: str) -> ShardmillError:
        if source.url:  # A file at a Hub commit cannot change.
            return source.make_mismatch_error(f"its size is {actual_size}, not {source.size:,}")
        return SourceChangedError(self._location)

    def _send_with_renewal(self, range_header: str | None) -> httpx.Response:
        """Send a GET request, and repeat it if the signature of its redirect target has expired."""
        response = self._send_request("GET", range_header)
        if response.history and response.status_code in SIGNATURE_EXPIRED_STATUSES:
            response.close()
            response = self._send_request("GET", range_header)
        return response

    def _send_get(self, range_header: str | None = None) -> httpx.Response:
        response = self._send_with_renewal(range_header)
        status, status_line = response.status_code, f"{response.status_code} {response.reason_phrase}"
        if status in (200, 206) or (range_header and status in _RANGE_REJECTED_STATUSES):
            return response
        response.close()
        if status in (408, 429) or status >= 500:
            raise TransientError(status_line, headers.parse_retry_after(response))
        if status in (404, 410):
            raise NotFoundError(f"{self._location}: {status_line}. Check the URL.")
        if error_code := response.headers.get("x-ms-error-code"):  # A signed URL of a blob.
            from shardmill.storage.azure_errors import describe_state_code

            if description := describe_state_code(error_code):
                raise AccessError(f"{self._location}: {description}")
        raise AccessError(f"{self._location}: {status_line}. {self._auth_hint}")

    def _send_request(
        self,
        method: str,
        range_header: str | None,
        url: httpx.URL | str | None = None,
        sends_token: bool = True,
        follows_redirects: bool = True,
    ) -> httpx.Response:
        request_headers = (self._headers if sends_token else {}) | ({"Range": range_header} if range_header else {})
        try:
            client = _get_client()
            request = client.build_request(method, url or self._url, headers=request_headers, timeout=TIMEOUT_SECONDS)
            return client.send(request, stream=True, follow_redirects=follows_redirects)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
            cause = type(error).__name__
        except httpx.LocalProtocolError, UnicodeError:  # Their messages would contain the token.
            cause = "the URL or token has a character that HTTP does not allow"
        raise UsageError(f"{self._location}: cannot be requested ({cause}). Check the URL and the token.")


class StreamReader(SeekableReader):
    """Reads a remote file over one connection. The length of the requested range doubles during a sequential read."""

    def __init__(self, remote: RemoteFile, source: Source) -> None:
        self._remote, self._source = remote, source
        self._chunks: Generator[bytes] | None = None

    @property
    def size(self) -> int:  # type: ignore[override]
        if self._source.size is None:
            raise UsageError(f"{self._source.uri}: the server does not report the file's size. Download it first.")
        return self._source.size

    def _fetch_chunk(self, size_hint: int) -> bytes:
        self._chunks = self._chunks or self._stream_ranges(self.position, max(size_hint, MIN_RANGE_BYTES))
        return next(self._chunks, b"")

    def _stream_ranges(self, start: int, length: int) -> Generator[bytes]:
        while self._source.allows_range_reads and self._remote.supports_ranges and start + length < self.size:
            yield from self._remote.stream_bytes(self._source, start, start + length)
            start, length = start + length, 2 * length
        yield from self._remote.stream_bytes(self._source, start)

    def _reset_fetching(self) -> None:
        if self._chunks:
            self._chunks.close()
        self._chunks = None
