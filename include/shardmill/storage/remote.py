"""What the stores in Azure and S3 share."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from shardmill.storage.base import FileInfo, ObjectStore
from shardmill.storage.ranges import CHUNK_BYTES, MAX_CONNECTIONS

MAX_COPY_ATTEMPTS = 3
#: Committed together with an object's content. A copy inherits it, and another client's upload clears it.
SHA256_METADATA_KEY = "shardmill_sha256"


class RemoteStore(ObjectStore):
    """A service with conditional writes."""

    def update_file(self, path: str, compute_content: Callable[[], bytes | None]) -> None:
        while True:
            entry, content = self.stat_file(path), compute_content()
            if content is None or self._upload_if_unchanged(path, content, entry):
                return

    @abstractmethod
    def _upload_if_unchanged(self, path: str, content: bytes, previous: FileInfo | None) -> bool:
        """Return False if the object differs from `previous`, which is None for an object that did not exist."""


class BlockUploader(ABC):
    """Cuts a stream into blocks, and uploads them over several connections in bounded memory."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._chunks: list[bytes | memoryview] = []
        self._buffered_bytes = 0
        self._pending: deque[Future[Any]] = deque()

    def write(self, data: memoryview) -> None:
        while data:
            free_bytes = self._get_block_bytes() - self._buffered_bytes
            chunk, data = data[:free_bytes], data[free_bytes:]
            # The caller may reuse a mutable buffer.
            self._chunks.append(chunk if isinstance(chunk.obj, bytes) else bytes(chunk))
            self._buffered_bytes += len(chunk)
            if len(chunk) == free_bytes:
                self._submit_block()

    def _get_block_bytes(self) -> int:
        """Return the size of the next block."""
        return CHUNK_BYTES

    @abstractmethod
    def _prepare_upload(self, block: bytes) -> Callable[[], object]:
        """Called for each block in order. Return the request that uploads `block`, for another thread to send."""

    def _drain_buffer(self) -> bytes:
        block, self._chunks, self._buffered_bytes = b"".join(self._chunks), [], 0
        return block

    def _submit_block(self) -> None:
        self._pending.append(self._pool.submit(self._prepare_upload(self._drain_buffer())))
        while len(self._pending) > MAX_CONNECTIONS:
            self._pending.popleft().result()

    def _flush_blocks(self) -> None:
        if self._chunks:
            self._submit_block()
        for future in self._pending:
            future.result()
