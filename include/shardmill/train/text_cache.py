"""A split's text, uncompressed in the cache, for random access to its documents.

Each entry holds the concatenated documents of one Parquet file, followed by their n + 1 int64 offsets.
"""

from bisect import bisect_right
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.common.hashing import compute_digest
from shardmill.common.memory import release_memory
from shardmill.release.manifest import ManifestFile
from shardmill.release.reader import ReleaseReader
from shardmill.train.cache import Lease
from shardmill.train.files import MappedFiles

_OFFSET_BYTES = 8


class TextCache(MappedFiles):
    def __init__(self, release: ReleaseReader, split: str, owner: str) -> None:
        super().__init__(release, release.list_files("text", split))
        self._is_remote = bool(release.store.account)
        for file in () if self._is_remote else self.files:
            release.verify_size(file)
        # The manifest has the text size only per split, so each file reserves an equal share, under a per-split key.
        text_bytes, file_count = release.manifest["splits"][split]["text_bytes"], len(self.files)
        share_bounds = pairwise(text_bytes * index // file_count for index in range(file_count + 1))
        split_digest = compute_digest([file["sha256"] for file in self.files])
        self._keys = [compute_digest("text", split_digest, index) for index in range(file_count)]
        sizes = {
            key: end - start + _OFFSET_BYTES * (file["documents"] + 1) + (file["bytes"] if self._is_remote else 0)
            for key, (start, end), file in zip(self._keys, share_bounds, self.files, strict=True)
        }
        self._lease = Lease(owner, sizes)
        self._document_ends = list(accumulate(file["documents"] for file in self.files))

    def get_document(self, index: int) -> memoryview:
        file_index = bisect_right(self._document_ends, index)
        view = self[file_index]
        position = len(view) - _OFFSET_BYTES * (self._document_ends[file_index] + 1 - index)
        start, end = view[position : position + 2 * _OFFSET_BYTES].cast("q")
        return view[start:end]

    def get_verified_path(self, index: int) -> Path:
        return self._lease.ensure_entry(self._keys[index], partial(self._write_entry, self.files[index]))

    def _write_entry(self, file: ManifestFile, sink: BinaryIO) -> None:
        with self.release.open_verified(file, self._lease.directory) as stream:
            self._decompress_texts(file, stream, sink)
        release_memory()

    def _decompress_texts(self, file: ManifestFile, stream: BinaryIO, sink: BinaryIO) -> None:
        offset_arrays = [np.zeros(1, np.int64)]
        for table in self.release.read_tables(file, stream, ["text"]):
            for chunk in filter(len, table["text"].chunks):
                _, offset_buffer, data = chunk.buffers()
                dtype = np.int64 if pa.types.is_large_string(chunk.type) else np.int32
                offsets = np.frombuffer(offset_buffer, dtype)[chunk.offset :][: len(chunk) + 1].astype(np.int64)
                offset_arrays.append(offsets[1:] - offsets[0] + sink.tell())
                sink.write(data[offsets[0] : offsets[-1]])
        sink.writelines(offsets.data for offsets in offset_arrays)
