"""Multipart uploads to S3, which can be resumed and leave nothing behind when they fail."""

import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from shardmill.common.errors import DataError, NotFoundError, ServiceError, ShardmillError
from shardmill.common.hashing import compute_digest
from shardmill.storage.ranges import CHUNK_BYTES
from shardmill.storage.remote import SHA256_METADATA_KEY, BlockUploader

if TYPE_CHECKING:
    from shardmill.storage.s3_client import S3Client

MAX_PARTS = 10_000
#: The part size doubles after this many parts, so that MAX_PARTS hold 520 GB and ordinary files need little memory.
PARTS_PER_DOUBLING = 2000
#: Identifies the content of a multipart upload, to recognize its object once its upload id is no longer valid.
_CONTENT_ID_METADATA_KEY = "shardmill_content"


def get_part_bytes(part_index: int) -> int:
    return CHUNK_BYTES << (part_index // PARTS_PER_DOUBLING)


def make_checksum_tag(etag: str, sha256: str) -> dict[str, str]:
    """A multipart upload's metadata is fixed before its hash is known, so a tag holds the hash for this ETag."""
    return {"Key": SHA256_METADATA_KEY, "Value": f"{sha256}:{etag.strip('"')}"}


class MultipartUpload:
    def __init__(self, client: S3Client, bucket: str, key: str, upload_id: str) -> None:
        self.upload_id = upload_id
        self._send_request = partial(client.send_request, bucket=bucket, Key=key, UploadId=upload_id)
        self._etags_by_number: dict[int, str] = {}

    def list_parts(self) -> Iterator[dict[str, Any]]:
        marker: dict[str, Any] = {}
        while (page := self._send_request("list_parts", **marker)).get("Parts"):
            yield from page["Parts"]
            if not page.get("IsTruncated"):
                return
            marker = {"PartNumberMarker": page["NextPartNumberMarker"]}

    def adopt_parts(self) -> int:
        """Keep the consecutive full parts that an earlier attempt uploaded, and return their count."""
        for index, part in enumerate(self.list_parts()):
            if (part["PartNumber"], part["Size"]) != (index + 1, get_part_bytes(index)):
                break
            self._etags_by_number[index + 1] = part["ETag"]
        return len(self._etags_by_number)

    def upload_part(self, number: int, content: bytes) -> None:
        self._etags_by_number[number] = self._send_request("upload_part", PartNumber=number, Body=content)["ETag"]

    def copy_part(self, number: int, **source: Any) -> None:
        response = self._send_request("upload_part_copy", PartNumber=number, **source)
        self._etags_by_number[number] = response["CopyPartResult"]["ETag"]

    def complete_upload(self) -> str:
        """Return the object's ETag."""
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in sorted(self._etags_by_number.items())]
        return self._send_request("complete_multipart_upload", MultipartUpload={"Parts": parts})["ETag"]

    def abort_upload(self) -> None:
        with suppress(NotFoundError):
            self._send_request("abort_multipart_upload")


class ObjectUploader(BlockUploader):
    """Writes a small object with one request, and a larger one as a multipart upload.

    S3 lists unfinished uploads without their metadata. So for a `resume_key`, a marker object holds the upload id.
    Concurrent writers with one `resume_key` may then share an upload, in which they write identical parts.
    """

    def __init__(self, client: S3Client, bucket: str, key: str, resume_key: str | None, pool: Executor) -> None:
        super().__init__(pool)
        self._client, self._bucket, self._key = client, bucket, key
        self._send_request = partial(client.send_request, bucket=bucket, Key=key)
        self._content_id = compute_digest(key, resume_key) if resume_key else secrets.token_hex(16)
        directory, separator, name = key.rpartition("/")
        self._marker_key = resume_key and f"{directory}{separator}.{name[:50]}.{self._content_id}.partial"
        self._upload: MultipartUpload | None = None
        self._is_upload_missing = False
        self._part_count = 0
        if resume_key:
            self._resume_upload()
        #: The size of the parts that an earlier attempt uploaded.
        self.offset = sum(map(get_part_bytes, range(self._part_count)))

    def _resume_upload(self) -> None:
        with suppress(NotFoundError):
            upload_id = self._send_request("get_object", Key=self._marker_key)["Body"].decode()
            upload = MultipartUpload(self._client, self._bucket, self._key, upload_id)
            if part_count := upload.adopt_parts():  # For an aborted upload, some servers list no parts and no error.
                self._part_count, self._upload = part_count, upload

    def _get_block_bytes(self) -> int:
        return get_part_bytes(self._part_count)

    def _prepare_upload(self, block: bytes) -> Callable[[], object]:
        if self._part_count == MAX_PARTS:
            max_gigabytes = sum(map(get_part_bytes, range(MAX_PARTS))) // 10**9
            raise DataError(f"s3://{self._bucket}/{self._key}: larger than {max_gigabytes} GB. Split the file.")
        if self._upload is None:
            metadata = {_CONTENT_ID_METADATA_KEY: self._content_id}
            upload_id = self._send_request("create_multipart_upload", Metadata=metadata)["UploadId"]
            self._upload = MultipartUpload(self._client, self._bucket, self._key, upload_id)
            if self._marker_key:
                self._send_request("put_object", Key=self._marker_key, Body=upload_id.encode())
        self._part_count += 1
        return partial(self._upload_part, self._upload, self._part_count, block)

    def _upload_part(self, upload: MultipartUpload, number: int, block: bytes) -> None:
        try:
            if not self._is_upload_missing:
                upload.upload_part(number, block)
        except NotFoundError:  # Another writer has completed or aborted the upload. `commit_object` checks which.
            self._is_upload_missing = True

    def commit_object(self, size: int, sha256: str | None) -> None:
        if self._upload is None:
            metadata = {SHA256_METADATA_KEY: sha256} if sha256 else {}
            self._send_request("put_object", Body=self._drain_buffer(), Metadata=metadata)
            return
        self._flush_blocks()
        etag = None
        with suppress(NotFoundError):  # Also if this request's own earlier attempt succeeded.
            etag = None if self._is_upload_missing else self._upload.complete_upload()
        if etag is None and not self._is_committed(size):
            cause = "another client aborted its multipart upload"
            raise ServiceError(f"s3://{self._bucket}/{self._key}: {cause}. Run again: finished work is kept.")
        self._delete_marker()
        if etag and sha256:
            with suppress(ShardmillError):  # Without the tag, publishing downloads the object to verify it.
                self._send_request("put_object_tagging", Tagging={"TagSet": [make_checksum_tag(etag, sha256)]})

    def _is_committed(self, size: int) -> bool:
        with suppress(NotFoundError):
            head = self._send_request("head_object")
            return (head["ContentLength"], get_metadata(head, _CONTENT_ID_METADATA_KEY)) == (size, self._content_id)
        return False

    def discard_parts(self) -> None:
        """Reports no error, which would hide the one that stopped the write. `gc` aborts what remains."""
        wait(self._pending)  # S3 may keep a part that arrives after the abort.
        if self._upload:
            with suppress(ShardmillError):
                self._delete_marker()
                self._upload.abort_upload()

    def _delete_marker(self) -> None:
        if self._marker_key:
            with suppress(NotFoundError):
                self._send_request("delete_object", Key=self._marker_key)


def get_metadata(head: dict[str, Any], key: str) -> str | None:
    """S3 returns metadata keys in lower case, and other servers capitalize them."""
    return {name.lower(): value for name, value in head.get("Metadata", {}).items()}.get(key)
