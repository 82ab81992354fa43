"""Subsets of a part's rows, and the files that list them."""

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from shardmill.artifacts.records import Part


class PartSlice(msgspec.Struct):
    part: Part
    #: Its shard or bundle, for messages.
    uri: str
    #: One bit per row; None for all rows.
    row_bits: bytes | None
    #: In a mini-shard with provenance: the value to publish for its shard, or for each shard of its bundle.
    provenance_uris: list[str] = []

    @classmethod
    def from_rows(cls, part: Part, uri: str, rows: NDArray[np.int64] | NDArray[np.bool_]) -> PartSlice:
        mask = np.zeros(part.document_count, bool)
        mask[rows] = True
        return cls(part, uri, None if mask.all() else np.packbits(mask).tobytes())

    @property
    def mask(self) -> NDArray[np.bool_]:
        if self.row_bits is None:
            return np.ones(self.part.document_count, bool)
        return np.unpackbits(np.frombuffer(self.row_bits, np.uint8), count=self.part.document_count).view(bool)

    @property
    def row_count(self) -> int:
        return int(np.count_nonzero(self.mask))

    def estimate_text_bytes(self) -> int:
        return self.part.text_bytes * self.row_count // self.part.document_count


def encode_slices(slices: list[PartSlice]) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(slices))


def decode_slices(data: bytes) -> list[PartSlice]:
    return msgspec.msgpack.decode(zstandard.decompress(data), type=list[PartSlice])
