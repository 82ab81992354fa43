"""Listing a data set on the Hugging Face Hub, at one commit.

huggingface_hub lists without a timeout, so a stalled response would hang a run. This module calls the API directly.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from huggingface_hub import constants

from shardmill.common.errors import NotFoundError, ServiceError, UsageError
from shardmill.sources.http import RemoteFile
from shardmill.sources.hub_file import HubFile
from shardmill.sources.source import Source
from shardmill.storage import FileInfo

_HUB_URI = re.compile(r"(?i:hf)://(datasets/[\w.-]+/[\w.-]+(?:@(?:refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(.*))?", re.S)
_AUTH_HINT = (
    "Check the name. For a gated or private data set, accept its terms on the Hub and set a token: "
    "HF_TOKEN, `hf auth login`, or the password of the Airflow connection `source.conn_id`."
)


def split_hub_uri(uri: str) -> tuple[str, str]:
    """Return the data set's URI with its revision, and the path within it."""
    if not (match := _HUB_URI.fullmatch(uri)):
        raise UsageError(f"{uri}: write a Hub source as hf://datasets/OWNER/NAME[@REVISION]/PATH.")
    return f"hf://{match[1]}", (match[2] or "").strip("/")


def create_hub_remote(
    url: str, location: str, token: str | None, remote_type: type[RemoteFile] = HubFile
) -> RemoteFile:
    """`token` is sent only to the configured HF_ENDPOINT, whichever `url` a plan or a Link header contains."""
    is_hub = urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]
    return remote_type(url, location, token if is_hub else None, _AUTH_HINT)


class HubTree:
    def __init__(self, root_uri: str, token: str | None) -> None:
        self._root_uri, self._token = root_uri, token
        self._repo, _, revision = root_uri.removeprefix("hf://").partition("@")
        self._api_url = f"{constants.ENDPOINT}/api/{self._repo}"
        self._listings: dict[str, list[FileInfo | str]] = {}
        url = f"{self._api_url}/revision/{quote(unquote(revision) or 'main', safe='')}?expand=sha"
        try:
            self._commit = next(self._iterate_pages(url))["sha"]
        except NotFoundError:
            raise NotFoundError(f"{root_uri}: no such data set or revision on the Hub (404). Check the name.") from None

    def list_children(self, directory: str) -> list[FileInfo | str]:
        if directory not in self._listings:
            url = f"{self._api_url}/tree/{self._commit}/{quote(directory, safe='')}".rstrip("/")
            children: list[FileInfo | str] = []
            try:
                for page in self._iterate_pages(url):
                    children += map(_parse_tree_item, page)
            except NotFoundError:
                if children or directory in self._listings.get(directory.rpartition("/")[0], []):
                    raise ServiceError(f"{self._root_uri}/{directory}: the listing is incomplete. Run again.") from None
            self._listings[directory] = children
        return self._listings[directory]

    def get_uri(self, path: str) -> str:
        return f"{self._root_uri}/{path}".rstrip("/")

    def has_directory(self, directory: str) -> bool:
        return bool(self.list_children(directory))

    def stat_file(self, path: str) -> FileInfo | None:
        siblings = self.list_children(path.rpartition("/")[0])
        return next((child for child in siblings if isinstance(child, FileInfo) and child.path == path), None)

    def make_source(self, entry: FileInfo) -> Source:
        url = f"{constants.ENDPOINT}/{self._repo}/resolve/{self._commit}/{quote(entry.path)}"
        return Source(self.get_uri(entry.path), entry.size, entry.etag, entry.digest, url, ranges=True)

    def _iterate_pages(self, url: str) -> Iterator[Any]:
        while url:
            page, next_url = create_hub_remote(url, self._root_uri, self._token, RemoteFile).fetch_page()
            yield page
            url = urljoin(url, next_url) if next_url else ""


def _parse_tree_item(item: dict[str, Any]) -> FileInfo | str:
    if item["type"] != "file":
        return item["path"]
    if lfs := item.get("lfs"):
        return FileInfo(item["path"], item["size"], lfs["oid"], 0, f"sha256:{lfs['oid']}")
    return FileInfo(item["path"], item["size"], item["oid"], 0)
