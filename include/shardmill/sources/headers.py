"""Parsing of the HTTP response headers that describe a file."""

import base64
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx


class BodyRange(NamedTuple):
    """A response body's offsets in the file, and the file's size. None for a value that the headers omit."""

    start: int
    stop: int | None
    size: int | None


def parse_body_range(response: httpx.Response) -> BodyRange | None:
    """Return None unless the headers consistently describe one contiguous range of the file."""
    header = response.headers.get("Content-Length", "")
    length = int(header) if header.isdecimal() else None
    match = re.fullmatch(r"bytes[ =](\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", "").strip())
    if match and response.is_success:
        start, stop = int(match[1]), int(match[2]) + 1
        if length in (None, stop - start):
            return BodyRange(start, stop, None if match[3] == "*" else int(match[3]))
    return BodyRange(0, length, length) if response.status_code == 200 else None


def get_version(response: httpx.Response, reference: str | None = None) -> str | None:
    """Return the ETag, else Last-Modified. With `reference`, return only the header that is comparable to it."""
    etag, date = response.headers.get("ETag", "").removeprefix("W/") or None, response.headers.get("Last-Modified")
    if reference is None:
        return etag or date
    return etag if reference.startswith('"') or _parse_date(reference) is None else date


def has_weak_version(response: httpx.Response) -> bool:
    """Return whether the version is a Last-Modified of the current second, which a later change could share."""
    mtime = _parse_date(response.headers.get("Last-Modified"))
    return "ETag" not in response.headers and mtime is not None and mtime == _parse_date(response.headers.get("Date"))


def parse_digest(response: httpx.Response) -> str | None:
    """Return the checksum of the entire file, as `algorithm:hex`."""
    for hop in (*response.history, response):
        if match := re.fullmatch(r'"?([0-9a-f]{64})"?', hop.headers.get("X-Linked-ETag", "")):
            return f"sha256:{match[1]}"
    headers = response.headers
    if sha := re.search(r"sha-256=:?([a-z0-9+/]{43}=)", headers.get("Repr-Digest") or headers.get("Digest", ""), re.I):
        return f"sha256:{base64.b64decode(sha[1]).hex()}"
    md5 = headers.get("x-ms-blob-content-md5") or (headers.get("Content-MD5") if response.status_code == 200 else None)
    return f"md5:{base64.b64decode(md5).hex()}" if md5 and re.fullmatch(r"[A-Za-z0-9+/]{22}==", md5) else None


def parse_retry_after(response: httpx.Response) -> float | None:
    """Return the delay in seconds that the server requests."""
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    if retry_time := _parse_date(value):
        # Relative to the server's clock, because the local clock may be skewed.
        return max(retry_time - (_parse_date(response.headers.get("Date")) or time.time()), 0)
    match = re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))  # The Hub sends this header.
    return float(match[1]) if match else None


def _parse_date(date: str | None) -> float | None:
    with suppress(ValueError, TypeError):
        return parsedate_to_datetime(date or "").timestamp()
    return None
