"""Writers of the token formats. All others are converted from the Megatron files."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import TokenFiles
from shardmill.formats.megatron import write_index
from shardmill.formats.nanotron import get_token_size
from shardmill.formats.parquet import open_parquet_writer
from shardmill.storage import ObjectStore, StoredFile
from shardmill.tokenization.files import TokenizerInfo

#: Each batch is the concatenated ids of complete documents, and their lengths.
Batches = Iterator[tuple[NDArray[Any], NDArray[Any]]]


class MegatronWriter:
    def __init__(self, stack: ExitStack, cache: ArtifactCache, key: ArtifactKey, dtype: str) -> None:
        self._cache, self._key, self.dtype = cache, key, dtype
        self._data, self._length_arrays = stack.enter_context(cache.create_file(key, "tokens.bin")), list[NDArray]()

    def add_documents(self, ids: NDArray[Any], lengths: NDArray[np.int32]) -> None:
        self._data.write(ids)
        self._length_arrays.append(lengths)

    def complete_files(self, document_count: int) -> TokenFiles:
        """Call it after `stack` has closed."""
        lengths = np.concatenate(self._length_arrays)
        assert len(lengths) == document_count
        with self._cache.create_file(self._key, "tokens.idx") as index:
            write_index(index, lengths, self.dtype)
        return TokenFiles(int(lengths.sum(dtype=np.int64)), {"megatron": [self._data.stored_file, index.stored_file]})


def write_parquet_tokens(store: ObjectStore, stem: str, batches: Batches, tokenizer: TokenizerInfo) -> list[StoredFile]:
    schema = pa.schema({"input_ids": pa.list_(pa.int32())})
    with store.create_file(f"{stem}.parquet") as file, open_parquet_writer(file, schema) as writer:
        for ids, lengths in batches:
            offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
            writer.write_table(pa.table([pa.ListArray.from_arrays(offsets, ids.astype(np.int32))], schema=schema))
    return [file.stored_file]


def write_nanotron(store: ObjectStore, stem: str, batches: Batches, tokenizer: TokenizerInfo) -> list[StoredFile]:
    token_bytes, token_count = get_token_size(tokenizer.vocab_size), 0
    with store.create_file(f"{stem}.ds") as data, store.create_file(f"{stem}.ds.index") as index:
        for ids, lengths in batches:
            data.write(ids.astype(f"<u{token_bytes}"))
            index.write((token_count + np.cumsum(lengths, dtype=np.int64)).astype("<u8"))
            token_count += len(ids)
    # Nanotron loads the tokenizer by the name in .ds.metadata. Without that file, it uses the name in its config.
    if not tokenizer.hub_name:
        return [data.stored_file, index.stored_file]
    metadata = f"{tokenizer.hub_name}|{token_bytes}\n{token_count}\n{token_count / 1e6:.2f} MT"
    return [data.stored_file, index.stored_file, store.write_bytes(f"{stem}.ds.metadata", metadata.encode())]


TOKEN_WRITERS = {"parquet_tokens": write_parquet_tokens, "nanotron": write_nanotron}
