"""Packed windows over a split's published ids."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import numpy as np

from shardmill.common.errors import UsageError
from shardmill.release.reader import ReleaseReader
from shardmill.train.arguments import require_integer
from shardmill.train.collators import TokenIds
from shardmill.train.dataset import TrainingDataset
from shardmill.train.files import open_files
from shardmill.train.tokenizer import PublishedTokenizer


class TokenDataset(TrainingDataset):
    """Item i is ids [i * seq_len, (i + 1) * seq_len) of the split. An incomplete last window is dropped."""

    seq_len: int

    def __init__(self, release: ReleaseReader, split: str, seq_len: int, objective: str | None) -> None:
        self._constructor_arguments = release, split, seq_len, objective
        self.seq_len = require_integer("seq_len", seq_len, 1)
        files = [file for file in release.list_files("megatron", split) if file["path"].endswith(".bin")]
        tokenizer = PublishedTokenizer(release)
        self._dtype = np.dtype(release.manifest["tokenizer"]["dtype"]).newbyteorder("<")
        self._file_offsets = [0, *accumulate(file["bytes"] for file in files)]
        id_count = self._file_offsets[-1] // self._dtype.itemsize
        super().__init__(f"{split} tokens of {release.location}", id_count // self.seq_len, tokenizer, objective)
        if id_count < self.seq_len:
            raise UsageError(f"{self.name}: {id_count:,} ids are too few for a window of {seq_len:,}. Lower seq_len.")
        self._files = open_files(release, files, self.name)

    def read_ids(self, indexes: list[int]) -> Sequence[TokenIds]:
        window_bytes, offsets, chunks = self.seq_len * self._dtype.itemsize, self._file_offsets, []
        for index in indexes:
            start, end = index * window_bytes, (index + 1) * window_bytes
            while start < end:
                file_index = bisect_right(offsets, start) - 1
                chunks.append(self._files[file_index][start - offsets[file_index] : end - offsets[file_index]])
                start = offsets[file_index + 1]
        return cast(Sequence[TokenIds], np.frombuffer(b"".join(chunks), self._dtype).reshape(-1, self.seq_len))
