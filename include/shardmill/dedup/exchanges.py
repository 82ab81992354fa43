"""The rows that the stages of `dedup` exchange."""

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.exchange import Exchange, ExchangeFile

#: A sketch has one bit of each MinHash bin (Li and König, 2010), equal with the probability (1 + similarity) / 2.
SKETCH_BITS = 512
SKETCH_WORDS = SKETCH_BITS // 64

# In a file, `rank` is relative to the group's first, so that the file can be reused when other groups change.
#: One row per document. `key` and `low` are the halves of its text's hash.
HASHES = Exchange("hashes", rank=pa.int64(), low=pa.uint64())
#: One row per document and band. `key` is the band's hash.
BANDS = Exchange("bands", rank=pa.int64(), sketch=pa.binary(SKETCH_BITS // 8))

# `key` is a document's rank, and the others are lower ranks.
#: `first` is the first document with the same text.
EXACT_EDGES = Exchange("exact", first=pa.int64())
#: `matches` are similar documents of one bucket. With `is_identical`, it is one document with the same sketch.
SIMILAR_EDGES = Exchange("similar", matches=pa.list_(pa.int64()), is_identical=pa.bool_())


class SignedGroup(msgspec.Struct):
    digest: str
    hashes: ExchangeFile
    bands: ExchangeFile | None
    #: Set after it is loaded.
    start_rank: int = 0


class Edges(msgspec.Struct):
    """Those of one range of keys."""

    digest: str
    exact: ExchangeFile
    similar: ExchangeFile | None
    #: The buckets in which a document was not compared with every one before it.
    truncated_bucket_count: int


def make_hash_rows(ranks: NDArray[np.int64], text_hashes: NDArray[np.uint64]) -> pa.Table:
    return HASHES.make_table(text_hashes[:, 0], ranks, text_hashes[:, 1])
