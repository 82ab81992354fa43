"""A store in Azure Blob Storage."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, takewhile
from typing import Any, BinaryIO, cast
from urllib.parse import unquote, urlsplit

import xxhash
from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError, ResourceExistsError, ServiceRequestError
from azure.storage.blob import BlobBlock, BlobClient, BlobPrefix, BlobProperties, BlobServiceClient

from shardmill.common.errors import AccessError, DataError, NotFoundError, ServiceError, SourceChangedError, UsageError
from shardmill.common.locations import parse_blob_uri
from shardmill.storage.azure_errors import ENDPOINT_HINT, describe_state_error, get_error_code, is_authentication_error
from shardmill.storage.azure_retry import download_with_retry
from shardmill.storage.base import NON_RESUMABLE_ERRORS, ChecksumError, FileInfo, FileWriter, ObjectStore, StoredFile
from shardmill.storage.ranges import CHUNK_BYTES, MAX_CONNECTIONS, RangeReader
from shardmill.storage.remote import MAX_COPY_ATTEMPTS, SHA256_METADATA_KEY, BlockUploader, RemoteStore
from shardmill.storage.retry import describe_error, sleep_interruptibly

MAX_BLOCKS = 50_000
COPY_POLL_SECONDS = 0.5
_DIRECTORY_METADATA_KEYS = ("hdi_isfolder", "is_directory")
_BLOBFILE_HINT = "Write az://CONTAINER/path: the account comes from the credential, unlike in blobfile."
_TOMBSTONE_SUFFIX = "-" * 21  # All block ids of a blob must have the same length.


def _get_metadata(blob: BlobProperties) -> dict[str, str]:
    """Metadata keys are case-insensitive, and Azure returns them as they were written."""
    return {key.lower(): value or "" for key, value in (blob.metadata or {}).items()}


def _is_directory_marker(blob: BlobProperties) -> bool:
    metadata = _get_metadata(blob)
    is_marked = any(metadata.get(key, "").lower() == "true" for key in _DIRECTORY_METADATA_KEYS)
    return blob.name.endswith("/") or (is_marked and not blob.size)


def _get_url_path(url: str | None) -> str:
    return unquote(urlsplit(url or "").path)


def _make_etag_condition(etag: str | None) -> dict[str, Any]:
    return {"etag": etag, "match_condition": MatchConditions.IfNotModified} if etag else {}


class AzureStore(RemoteStore):
    def __init__(self, service: BlobServiceClient, container: str, prefix: str, uri_account: str | None) -> None:
        # Two emulators, or two clouds, may have accounts with the same name.
        self.account = service.primary_hostname
        self._account_name = service.account_name or self.account
        self._service, self._uri_account = service, uri_account
        self._container = service.get_container_client(container)
        self._prefix = f"{prefix}/" if prefix else ""

    @classmethod
    def open_root(cls, uri: str, get_client: Callable[[str | None], Any]) -> tuple[ObjectStore, str]:
        blob = parse_blob_uri(uri)
        assert blob
        return cls(get_client(blob.account), blob.container, "", blob.account), blob.path

    def get_uri(self, path: str = "") -> str:
        host = f"@{self._uri_account}.blob.core.windows.net" if self._uri_account else ""
        return f"az://{self._container.container_name}{host}/{self._prefix}{path}".rstrip("/")

    def get_substore(self, directory: str) -> AzureStore:
        prefix = (self._prefix + directory).strip("/")
        return AzureStore(self._service, self._container.container_name, prefix, self._uri_account)

    def stat_file(self, path: str) -> FileInfo | None:
        with suppress(NotFoundError), self._translate_errors(path):
            if self._prefix + path:
                return self._make_file_info(self._get_blob_client(path).get_blob_properties())
        return None

    def list_children(self, directory: str = "") -> list[FileInfo | str]:
        children = (
            item.name[len(self._prefix) : -1] if isinstance(item, BlobPrefix) else self._make_file_info(item)
            for item in self._list_blobs(self._container.walk_blobs, directory)
        )
        return [child for child in children if child]

    def list_files(self, directory: str = "") -> Iterator[FileInfo]:
        return filter(None, map(self._make_file_info, self._list_blobs(self._container.list_blobs, directory)))

    def read_bytes(self, path: str) -> bytes | None:
        with suppress(NotFoundError), self._translate_errors(path):
            blob = self._get_blob_client(path)
            return download_with_retry(lambda: blob.download_blob(decompress=False).readall(), self.get_uri(path))
        return None

    def open_file(self, path: str, etag: str | None = None) -> BinaryIO:
        blob = self._get_blob_client(path)
        with self._translate_errors(path):
            properties = blob.get_blob_properties()
        if etag not in (None, properties.etag.strip('"')):
            raise SourceChangedError(self.get_uri(path))
        # Without `etag`, the path is content-addressed: a second writer changes only the ETag.
        fetch_range = partial(self._download_range, blob, path, etag and properties.etag)
        return cast(BinaryIO, RangeReader(fetch_range, properties.size))

    def read_version(self, path: str, etag: str | None, size: int) -> bytes:
        if not size:  # An empty blob has no range.
            return super().read_version(path, etag, size)
        return self._download_range(self._get_blob_client(path), path, etag and f'"{etag}"', 0, size)

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        return self._download_range(self._get_blob_client(path), path, None, offset, length)

    def _download_range(self, blob: BlobClient, path: str, etag: str | None, offset: int, length: int) -> bytes:
        download = partial(blob.download_blob, offset, length, decompress=False, **_make_etag_condition(etag))
        with self._translate_errors(path):  # Joining a single chunk makes no copy, unlike `readall`.
            return download_with_retry(lambda: b"".join(download().chunks()), self.get_uri(path))

    @contextmanager
    def create_file(self, path: str, resume_key: str | None = None) -> Iterator[FileWriter]:
        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            uploader = _BlobUploader(self._get_blob_client(path), resume_key, pool, partial(self._send_write, path))
            writer = FileWriter(path, uploader.write, len(uploader.block_ids) * CHUNK_BYTES)
            try:
                yield writer
            except NON_RESUMABLE_ERRORS:
                if resume_key:
                    uploader.discard_blocks()
                raise
            uploader.commit_blocks({} if writer.offset else {SHA256_METADATA_KEY: writer.stored_file.sha256})

    def copy_file(self, source: str, target: str) -> None:
        self._copy_blob(source, target)

    def publish_copy(self, source: StoredFile, target: str) -> None:
        if self.stat_file(target):  # A release that is being restored must not lose an intact file.
            with self._translate_errors(source.path):
                properties = self._get_blob_client(source.path).get_blob_properties()
            if not self._has_content(source.path, properties, source):
                raise ChecksumError(self.get_uri(source.path), source.sha256)
        if not self._has_content(target, self._copy_blob(source.path, target), source):
            self.delete_file(target)
            raise ChecksumError(self.get_uri(source.path), source.sha256)

    def _has_content(self, path: str, properties: BlobProperties, expected: StoredFile) -> bool:
        """Download the blob only if its metadata does not have the expected SHA-256."""
        return properties.size == expected.bytes and (
            _get_metadata(properties).get(SHA256_METADATA_KEY) == expected.sha256
            or self.compute_sha256(path) == expected.sha256
        )

    def _copy_blob(self, source: str, target: str) -> BlobProperties:
        """Return the properties of `target` once it is a complete copy of `source`."""
        blob, source_url = self._get_blob_client(target), self._get_blob_client(source).url
        with self._translate_errors(target, copy_source=source):
            for _ in range(MAX_COPY_ATTEMPTS):
                try:
                    blob.start_copy_from_url(source_url)
                except HttpResponseError as error:
                    # Another run, or this request's own earlier attempt, may be making the same copy.
                    if get_error_code(error) != "PendingCopyOperation":
                        raise
                while (properties := blob.get_blob_properties()).copy.status == "pending":
                    sleep_interruptibly(COPY_POLL_SECONDS)
                status = properties.copy.status
                if status == "success" and _get_url_path(properties.copy.source) == _get_url_path(source_url):
                    return properties
        cause = "another client replaced it" if status in (None, "success") else f"its status is {status}"
        raise ServiceError(f"{self.get_uri(target)}: the copy of {self.get_uri(source)} failed: {cause}. Run again.")

    def _upload_if_unchanged(self, path: str, content: bytes, previous: FileInfo | None) -> bool:
        def upload_blob() -> bool:
            condition = _make_etag_condition(f'"{previous.etag}"' if previous else None)
            try:
                self._get_blob_client(path).upload_blob(content, overwrite=bool(previous), **condition)
            except HttpResponseError as error:
                if get_error_code(error) not in ("ConditionNotMet", "BlobAlreadyExists", "BlobNotFound"):
                    raise
                return False
            return True

        return self._send_write(path, upload_blob)

    def delete_file(self, path: str) -> None:
        with suppress(NotFoundError), self._translate_errors(path):
            self._get_blob_client(path).delete_blob(delete_snapshots="include")

    def _get_blob_client(self, path: str) -> BlobClient:
        return self._container.get_blob_client(self._prefix + path)

    def _make_file_info(self, blob: BlobProperties) -> FileInfo | None:
        if _is_directory_marker(blob):
            return None
        md5 = blob.content_settings.content_md5
        path, etag = blob.name[len(self._prefix) :], blob.etag.strip('"')
        return FileInfo(path, blob.size, etag, blob.last_modified.timestamp(), f"md5:{md5.hex()}" if md5 else None)

    def _list_blobs(self, list_method: Callable[..., Any], directory: str) -> Iterator[Any]:
        with suppress(NotFoundError), self._translate_errors(directory):
            yield from list_method(self._prefix + (f"{directory}/" if directory else "") or None, include=["metadata"])

    def _send_write(self, path: str, request: Callable[[], Any]) -> Any:
        with self._translate_errors(path):
            try:
                return request()
            except HttpResponseError as error:
                if get_error_code(error) != "ContainerNotFound":
                    raise
            self._check_container_name()
            with suppress(ResourceExistsError):
                self._container.create_container()
            return request()

    def _check_container_name(self) -> None:
        if self._container.container_name == self._account_name:
            cause = f"`{self._account_name}` is the storage account, and it has no container of that name"
            raise UsageError(f"{self.get_uri()}: {cause}. {_BLOBFILE_HINT}")

    @contextmanager
    def _translate_errors(self, path: str, copy_source: str | None = None) -> Iterator[None]:
        try:
            yield
        except AzureError as error:
            uri, code, status = self.get_uri(path), get_error_code(error), getattr(error, "status_code", None)
            if copy_source:
                uri = f"{self.get_uri(copy_source)}, copied to {uri}"
            cause = code or describe_error(error)
            if description := describe_state_error(error):
                raise AccessError(f"{uri}: {description}") from None
            if status == 404:
                if code == "ContainerNotFound":
                    self._check_container_name()
                raise NotFoundError(f"{uri}: not found in the account {self._account_name} ({cause}).") from None
            if status == 412:
                raise SourceChangedError(uri) from None
            if status in (401, 403) or code == "PublicAccessNotPermitted" or is_authentication_error(error):
                raise AccessError(f"{uri}: {self._describe_access_error(cause, status)}") from None
            if code in ("InvalidResourceName", "OutOfRangeInput"):
                raise UsageError(f"{uri}: a container name is 3 to 63 lower-case letters, digits or -.") from None
            hint = f" {ENDPOINT_HINT}" if isinstance(error, ServiceRequestError) else ""
            raise ServiceError(f"{uri}: Azure failed ({cause}).{hint} Run again: finished work is kept.") from None

    def _describe_access_error(self, cause: str, status: int | None) -> str:
        if self._service.credential is None and "?" not in self._service.url:
            return (
                f"the account {self._account_name} is not public ({cause}), and no credential is set for it. "
                "Set the account in AZURE_STORAGE_ACCOUNT or in the Airflow connection, with a credential."
            )
        if status is None:
            return f"authentication to the account {self._account_name} failed ({cause}). Check the credential."
        return (
            f"the account {self._account_name} rejected the credential ({cause}). Check that it has not expired "
            "and permits read, list and write; an identity needs the role Storage Blob Data Contributor."
            + (f" {_BLOBFILE_HINT}" if self._container.container_name == self._account_name else "")
        )


class _BlobUploader(BlockUploader):
    """Stages a blob's blocks over several connections.

    A block id contains the block's index and a hash of its content, so that concurrent writers of one blob
    either stage identical blocks or never commit each other's.
    """

    def __init__(self, blob: BlobClient, resume_key: str | None, pool: Executor, send_request: Callable) -> None:
        super().__init__(pool)
        self._blob, self._send_request = blob, send_request
        self._tag = xxhash.xxh3_64_hexdigest((resume_key or "").encode())
        self.block_ids = self._find_resumable_blocks() if resume_key else []

    def _find_resumable_blocks(self) -> list[str]:
        try:
            _, blocks = self._send_request(lambda: self._blob.get_block_list("uncommitted"))
        except NotFoundError:
            return []
        while self._tag + _TOMBSTONE_SUFFIX in {block.id for block in blocks}:
            self._tag = xxhash.xxh3_64_hexdigest(self._tag.encode())
        full_ids = [block.id for block in blocks if block.id[:16] == self._tag and block.size == CHUNK_BYTES]
        ids_by_index = {int(block_id[16:21]): block_id for block_id in full_ids}
        return [ids_by_index[index] for index in takewhile(ids_by_index.__contains__, count())]

    def discard_blocks(self) -> None:
        """Azure cannot delete staged blocks. A tombstone block makes later attempts ignore them and use a new tag."""
        if self.block_ids:
            self._send_request(lambda: self._blob.stage_block(self._tag + _TOMBSTONE_SUFFIX, b"-"))

    def _prepare_upload(self, block: bytes) -> Callable[[], object]:
        if len(self.block_ids) == MAX_BLOCKS:
            max_gigabytes = MAX_BLOCKS * CHUNK_BYTES // 10**9
            raise DataError(f"{self._blob.blob_name}: larger than {max_gigabytes} GB. Split the file.")
        block_id = f"{self._tag}{len(self.block_ids):05}{xxhash.xxh3_64_hexdigest(block)}"
        self.block_ids.append(block_id)
        return partial(self._send_request, lambda: self._blob.stage_block(block_id, block))

    def commit_blocks(self, metadata: dict[str, str]) -> None:
        if not self.block_ids:
            content = self._drain_buffer()
            self._send_request(lambda: self._blob.upload_blob(content, overwrite=True, metadata=metadata))
            return
        self._flush_blocks()
        blocks = [BlobBlock(block_id) for block_id in self.block_ids]
        self._send_request(lambda: self._blob.commit_block_list(blocks, metadata=metadata))
