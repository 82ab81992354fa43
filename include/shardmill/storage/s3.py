"""A store in Amazon S3, or on a server with the same API.

An ETag is only compared with other ETags: it is no MD5 for a multipart or encrypted object.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast
from urllib.parse import unquote, urlsplit

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import AccessError, NotFoundError, ServiceError, ShardmillError, SourceChangedError
from shardmill.common.locations import get_scheme, parse_s3_uri
from shardmill.storage.base import NON_RESUMABLE_ERRORS, ChecksumError, FileInfo, FileWriter, ObjectStore, StoredFile
from shardmill.storage.ranges import MAX_CONNECTIONS, RangeReader
from shardmill.storage.remote import MAX_COPY_ATTEMPTS, SHA256_METADATA_KEY, RemoteStore
from shardmill.storage.s3_uploads import MultipartUpload, ObjectUploader, get_metadata, make_checksum_tag

if TYPE_CHECKING:
    from shardmill.storage.s3_client import S3Client

#: A larger object is copied in parts of this size, in parallel. S3 copies at most 5 GiB in one request.
COPY_PART_BYTES = 512 << 20


def _is_directory_marker(key: str, size: int) -> bool:
    """As the S3 console and Hadoop write them."""
    return key.endswith("/") or (key.endswith("_$folder$") and not size)


class S3Store(RemoteStore):
    def __init__(self, client: S3Client, bucket: str, prefix: str) -> None:
        self.account = client.endpoint_url
        self._client, self._bucket = client, bucket
        self._prefix = f"{prefix}/" if prefix else ""

    @classmethod
    def open_root(cls, uri: str, get_client: Callable[[str | None], Any]) -> tuple[ObjectStore, str]:
        location = parse_s3_uri(uri)
        assert location
        return cls(get_client(None), location.bucket, ""), location.path

    def get_uri(self, path: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{path}".rstrip("/")

    def get_substore(self, directory: str) -> S3Store:
        return S3Store(self._client, self._bucket, (self._prefix + directory).strip("/"))

    def stat_file(self, path: str) -> FileInfo | None:
        with suppress(NotFoundError):
            if self._prefix + path:
                head = self._send_request("head_object", path)
                if head["ContentLength"] or not head.get("ContentType", "").startswith("application/x-directory"):
                    return self._make_file_info(head | {"Key": self._prefix + path, "Size": head["ContentLength"]})
        return None

    def is_same_file(self, path: str, uri: str, etag: str | None) -> bool:
        """Objects with equal content have equal ETags, so `uri` must name this bucket and key too."""
        url, key = urlsplit(uri), f"/{self._prefix}{path}"
        is_object_url = get_scheme(uri) == "http" and self._bucket in uri and unquote(url.path).endswith(key)
        return (is_object_url or uri == self.get_uri(path)) and super().is_same_file(path, uri, etag)

    def list_children(self, directory: str = "") -> list[FileInfo | str]:
        children: list[FileInfo | str | None] = []
        for page in self._list_pages(directory, Delimiter="/"):
            children += [item["Prefix"][len(self._prefix) : -1] for item in page.get("CommonPrefixes", [])]
            children += map(self._make_file_info, page.get("Contents", []))
        return [child for child in children if child]

    def list_files(self, directory: str = "") -> Iterator[FileInfo]:
        for page in self._list_pages(directory):
            yield from filter(None, map(self._make_file_info, page.get("Contents", [])))

    def read_bytes(self, path: str) -> bytes | None:
        with suppress(NotFoundError):
            return self._send_request("get_object", path)["Body"]
        return None

    def open_file(self, path: str, etag: str | None = None) -> BinaryIO:
        head = self._send_request("head_object", path)
        if etag not in (None, head["ETag"].strip('"')):
            raise SourceChangedError(self.get_uri(path))
        # Without `etag`, the path is content-addressed: a second writer changes at most the ETag.
        fetch_range = partial(self._download_range, path, {"IfMatch": head["ETag"]} if etag else {})
        return cast(BinaryIO, RangeReader(fetch_range, head["ContentLength"]))

    def read_version(self, path: str, etag: str | None, size: int) -> bytes:
        return self._send_request("get_object", path, **({"IfMatch": f'"{etag}"'} if etag else {}))["Body"]

    def read_range(self, path: str, offset: int, length: int) -> bytes:
        return self._download_range(path, {}, offset, length)

    def _download_range(self, path: str, condition: dict[str, str], offset: int, length: int) -> bytes:
        response = self._send_request("get_object", path, Range=f"bytes={offset}-{offset + length - 1}", **condition)
        # A proxy or another server may ignore the range.
        return response["Body"] if "ContentRange" in response else response["Body"][offset : offset + length]

    @contextmanager
    def create_file(self, path: str, resume_key: str | None = None) -> Iterator[FileWriter]:
        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            uploader = ObjectUploader(self._client, self._bucket, self._prefix + path, resume_key, pool)
            writer = FileWriter(path, uploader.write, uploader.offset)
            try:
                yield writer
                has_checksum = writer.is_hashed and not writer.offset
                uploader.commit_object(writer.tell(), writer.stored_file.sha256 if has_checksum else None)
            except BaseException as error:
                if not resume_key or isinstance(error, NON_RESUMABLE_ERRORS):
                    uploader.discard_parts()
                raise

    def abort_uploads(self, directory: str, cutoff_time: float, dry_run: bool) -> list[int]:
        sizes = []
        for item in list(self._list_uploads(directory)):
            upload = MultipartUpload(self._client, self._bucket, item["Key"], item["UploadId"])
            with suppress(NotFoundError):  # It has been completed since the listing.
                parts = list(upload.list_parts())
                times = [part["LastModified"] for part in parts] or [item.get("Initiated")]
                if all(time and time.timestamp() <= cutoff_time for time in times):
                    if not dry_run:
                        upload.abort_upload()
                    sizes.append(sum(part["Size"] for part in parts))
        return sizes

    def copy_file(self, source: str, target: str) -> None:
        self._copy_object(source, target, lambda head: None)

    def publish_copy(self, source: StoredFile, target: str) -> None:
        def verify_source(head: dict[str, Any]) -> None:
            if head["ContentLength"] != source.bytes or not self._has_checksum(source, head):
                raise ChecksumError(self.get_uri(source.path), source.sha256)

        self._copy_object(source.path, target, verify_source)

    def _has_checksum(self, file: StoredFile, head: dict[str, Any]) -> bool:
        """Download the object only if neither its metadata nor its tags have the expected SHA-256."""
        if get_metadata(head, SHA256_METADATA_KEY) == file.sha256:
            return True
        with suppress(ShardmillError):  # Tags need their own permissions, and not every server has them.
            tags = self._send_request("get_object_tagging", file.path).get("TagSet", [])
            if make_checksum_tag(head["ETag"], file.sha256) in tags:
                return True
        return self.compute_sha256(file.path) == file.sha256

    def _copy_object(self, source: str, target: str, verify_source: Callable[[dict[str, Any]], None]) -> None:
        """The copy is conditional on the ETag of the version of `source` that passed `verify_source`."""
        location = {"Bucket": self._bucket, "Key": self._prefix + source}
        for _ in range(MAX_COPY_ATTEMPTS):
            verify_source(head := self._send_request("head_object", source))
            parameters = {"CopySource": location, "CopySourceIfMatch": head["ETag"]}
            with suppress(SourceChangedError):
                if head["ContentLength"] > COPY_PART_BYTES:
                    self._copy_parts(parameters, head["ContentLength"], target)
                else:  # Copying the tags would need the permissions for them.
                    self._send_request("copy_object", target, TaggingDirective="REPLACE", **parameters)
                return
        cause = "another client keeps replacing it"
        raise ServiceError(f"{self.get_uri(target)}: the copy of {self.get_uri(source)} failed: {cause}. Run again.")

    def _copy_parts(self, source: dict[str, Any], size: int, target: str) -> None:
        def copy_part(offset: int) -> None:
            byte_range = f"bytes={offset}-{min(offset + COPY_PART_BYTES, size) - 1}"
            upload.copy_part(offset // COPY_PART_BYTES + 1, CopySourceRange=byte_range, **source)

        upload_id = self._send_request("create_multipart_upload", target)["UploadId"]
        upload = MultipartUpload(self._client, self._bucket, self._prefix + target, upload_id)
        try:
            list(map_requests(copy_part, range(0, size, COPY_PART_BYTES)))
            upload.complete_upload()
        except BaseException:
            with suppress(AccessError, ServiceError):
                upload.abort_upload()
            raise

    def _upload_if_unchanged(self, path: str, content: bytes, previous: FileInfo | None) -> bool:
        condition = {"IfMatch": f'"{previous.etag}"'} if previous else {"IfNoneMatch": "*"}
        try:
            self._send_request("put_object", path, Body=content, **condition)
        except SourceChangedError:
            return False
        except NotFoundError:
            if previous:  # It has been deleted.
                return False
            raise
        return True

    def delete_file(self, path: str) -> None:
        with suppress(NotFoundError):
            self._send_request("delete_object", path)

    def _send_request(self, operation: str, path: str, **parameters: Any) -> dict[str, Any]:
        return self._client.send_request(operation, self._bucket, Key=self._prefix + path, **parameters)

    def _make_file_info(self, item: dict[str, Any]) -> FileInfo | None:
        if _is_directory_marker(item["Key"], item["Size"]):
            return None
        path = item["Key"][len(self._prefix) :]
        return FileInfo(path, item["Size"], item["ETag"].strip('"'), item["LastModified"].timestamp())

    def _list_pages(self, directory: str, **parameters: str) -> Iterator[dict[str, Any]]:
        return self._paginate("list_objects_v2", directory, ["ContinuationToken"], parameters)

    def _list_uploads(self, directory: str) -> Iterator[dict[str, Any]]:
        for page in self._paginate("list_multipart_uploads", directory, ["KeyMarker", "UploadIdMarker"], {}):
            yield from page.get("Uploads", [])

    def _paginate(
        self, operation: str, directory: str, marker_names: list[str], parameters: dict[str, str]
    ) -> Iterator[dict[str, Any]]:
        """botocore's paginators would bypass the client's retries."""
        parameters = parameters | {"Prefix": self._prefix + (f"{directory}/" if directory else "")}
        while True:
            yield (page := self._client.send_request(operation, self._bucket, **parameters))
            if not page.get("IsTruncated"):
                return
            parameters |= {name: page[f"Next{name}"] for name in marker_names if f"Next{name}" in page}
