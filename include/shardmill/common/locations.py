"""Parses and normalizes paths and URIs, and redacts their secrets."""

import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from shardmill.common.errors import UsageError

_BLOB_HOST = r"(?P<account>[a-z0-9]+)\.(?:blob|dfs)\.core\.windows\.net"
_AZURE_URI_PATTERNS = [
    re.compile(rf"(?:az|abfss?|wasbs?)://(?P<container>[^/@:]+)@{_BLOB_HOST}/?(?P<path>.*)", re.I | re.S),
    re.compile(r"(?:az|abfss?|wasbs?)://(?P<container>[^/@:]+)(?:/(?P<path>.*))?", re.I | re.S),
    # With a query, such a URL is signed, and is fetched over plain HTTP.
    re.compile(rf"(?P<web>https)://{_BLOB_HOST}/(?P<container>[^/?]+)/?(?P<path>[^?]*)", re.I),
]
_S3_URI_PATTERN = re.compile(r"s3[an]?://(?P<bucket>[^/]*)/?(?P<path>.*)", re.I | re.S)
_ACCOUNT_KEY_PATTERN = r"((?:AccountKey|SharedAccessSignature)=)([^;\s]+)"
#: In each pattern, the second group is a secret.
_SECRET_PATTERNS = [
    _ACCOUNT_KEY_PATTERN,
    r"(https?://)([^/\s]*@)",
    r"(://)([^/\s:@\[]*:(?!\d*/)\S*@)",  # A password may contain a slash.
    r"(https?://[^?\n]*)(\?\S*)",
    r"()([?&]\S*(?:sig|signature|token)=\S*)",
]
_SCHEME_TYPES = {"file": "local", "http": "http", "https": "http", "hf": "hub", "demo": "demo"}


class BlobLocation(NamedTuple):
    account: str | None
    container: str
    path: str


def parse_blob_uri(uri: str) -> BlobLocation | None:
    """Return None if `uri` is not in Azure Blob Storage."""
    for pattern in _AZURE_URI_PATTERNS:
        if match := pattern.fullmatch(uri):
            if re.search(r"\?(.*&)?sig=", uri):
                raise UsageError(
                    f"{redact_secrets(uri)}: a SAS token does not belong in this location. Put it in the Airflow "
                    "connection, or in AZURE_STORAGE_SAS_TOKEN together with AZURE_STORAGE_ACCOUNT."
                )
            parts = match.groupdict("")
            path = unquote(parts["path"]) if "web" in parts else parts["path"]
            return BlobLocation(parts.get("account", "").lower() or None, parts["container"], path.strip("/"))
    return None


class S3Location(NamedTuple):
    bucket: str
    path: str


def parse_s3_uri(uri: str) -> S3Location | None:
    """Return None if `uri` is not in S3. The path is the key as it is, without percent-decoding."""
    if not (match := _S3_URI_PATTERN.fullmatch(uri)):
        return None
    has_password = "@" in match["bucket"] or (":" in match["bucket"] and "@" in uri)
    if has_password or re.search(r"[?&]\S*(signature|token)=", uri, re.I):
        raise UsageError(
            "An s3:// location cannot contain a credential. Put it in the Airflow connection, or in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and write s3://bucket/path."
        )
    if not re.fullmatch(r"[\w.-]{1,255}", match["bucket"], re.A):
        raise UsageError(
            f"{redact_secrets(uri)}: the bucket name is invalid. Write s3://bucket/path; a server's address goes in "
            "AWS_ENDPOINT_URL, or in the Airflow connection's `endpoint_url`."
        )
    return S3Location(match["bucket"], match["path"].strip("/"))


def get_scheme(uri: str) -> str:
    """Return local, azure, s3, http, hub or demo."""
    if re.search(_ACCOUNT_KEY_PATTERN, uri, re.I):
        raise UsageError(
            "A connection string is not a location. Put it in AZURE_STORAGE_CONNECTION_STRING or in the Airflow "
            "connection, and write az://container/path."
        )
    if "://" not in uri:
        return "local"
    if parse_blob_uri(uri):
        return "azure"
    if parse_s3_uri(uri):
        return "s3"
    if not (scheme := _SCHEME_TYPES.get(uri.partition("://")[0].lower())):
        hint = "Use a path, https://, hf://, az://container/path or s3://bucket/path."
        raise UsageError(f"{redact_secrets(uri)}: unknown scheme. {hint}")
    if scheme == "hub" and find_secrets(uri):
        raise UsageError(
            f"{redact_secrets(uri)}: a token does not belong in this location. Put it in HF_TOKEN, or in the "
            "Airflow connection `source.conn_id`."
        )
    return scheme


def is_store_uri(uri: str) -> bool:
    """Return whether a storage backend serves `uri`. The other schemes are read-only sources."""
    return get_scheme(uri) not in ("http", "hub", "demo")


def make_absolute(uri: str | os.PathLike[str], base_directory: Path | None = None) -> str:
    """Resolve a local path against `base_directory` (default: the working directory). Other URIs are unchanged."""
    uri = os.fspath(uri)
    if get_scheme(uri) != "local" or (uri.startswith("/") and os.path.normpath(uri) == uri):
        return uri
    path = Path(unquote(uri[7:]) if uri.lower().startswith("file://") else uri).expanduser()
    path = (base_directory or Path.cwd()) / path
    # After a symbolic link, only the file system can resolve `..`.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def get_common_prefix(uris: Iterable[str]) -> str:
    """Return the longest common prefix of `uris` that ends with a slash."""
    extremes = (min(uris), max(uris)) if (uris := list(uris)) else ()  # All others share what these two share.
    components = zip(*(uri.split("/")[:-1] for uri in extremes), strict=False)
    return "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, components))


def strip_directories(name: str) -> str:
    """Return the last component of an absolute local path. Other names are unchanged."""
    return Path(name).name if name.startswith("/") else name


def find_secrets(text: str) -> list[str]:
    """Return the substrings that `redact_secrets` removes."""
    secrets = (match[2].strip("?&@") for pattern in _SECRET_PATTERNS for match in re.finditer(pattern, text, re.I))
    return [secret for secret in dict.fromkeys(secrets) if secret]


def redact_secrets(text: str) -> str:
    """Remove account keys, and the passwords and queries of URLs, from `text`."""
    for pattern in _SECRET_PATTERNS:
        text = re.sub(pattern, r"\1", text, flags=re.I)
    return text


def normalize_uri(uri: str) -> str:
    """Return `uri` in a form for comparison: without secrets, and for a blob without its account."""
    if location := parse_s3_uri(uri):
        return f"s3://{location.bucket}/{location.path}"
    blob = parse_blob_uri(uri)
    return f"az://{blob.container}/{blob.path}" if blob else redact_secrets(uri)
