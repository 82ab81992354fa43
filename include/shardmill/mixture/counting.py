"""Counts the tokens of a file's candidates: from its .idx file, or by encoding them, in which case the ids are kept."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.common.concurrency import map_ordered
from shardmill.common.progress import ProgressCallback
from shardmill.formats.megatron import read_lengths
from shardmill.formats.parquet import (
    ROW_GROUP_BYTES,
    count_text_bytes,
    open_parquet,
    open_parquet_writer,
    regroup_tables,
)
from shardmill.mixture.files import SourceFile
from shardmill.release.references import ReferenceReleases
from shardmill.sources.source import sample_evenly
from shardmill.storage import StoredFile
from shardmill.tokenization.files import TokenizerInfo

if TYPE_CHECKING:
    from shardmill.tokenization.encoder import Encoder

MAX_PROBED_FILES = 4
#: `offset` is that of a document's first id in its .bin file, in ids. `hash` is 0 unless the file `needs_hashes`.
_LEDGER_SCHEMA = pa.schema({"row": pa.int64(), "offset": pa.int64(), "token_count": pa.int32(), "hash": pa.uint64()})


class CountedFile(msgspec.Struct):
    #: One row for each candidate.
    ledger: StoredFile
    #: The candidates' ids, unless they are copied from the release.
    ids: StoredFile | None


def _hash_texts(texts: pa.ChunkedArray) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts.cast(pa.binary()).to_pylist()), np.uint64, len(texts))


class FileCounter:
    def __init__(
        self,
        cache: ArtifactCache,
        references: ReferenceReleases,
        tokenizer: TokenizerInfo,
        load_encoder: Callable[[], Encoder],
    ) -> None:
        self.cache, self.references, self.tokenizer, self._load_encoder = cache, references, tokenizer, load_encoder

    @property
    def fingerprint(self) -> object:
        """What a key must include if its artifact depends on the ids."""
        return self.tokenizer.identity, self.cache.stage_versions["tokenize"], self.cache.stage_versions["mix"]

    def estimate_tokens(self, files: list[SourceFile]) -> int:
        """Return the tokens of `files`. Exact if all are copied."""
        encoded_files = [file for file in files if not file.token_files]
        token_count = sum(file.token_files[0]["tokens"] for file in files if file.token_files)
        probed_tokens = probed_bytes = 0
        for file in sample_evenly(encoded_files, MAX_PROBED_FILES):
            texts = file.read_first_texts(self.references)
            probed_tokens += len(self._load_encoder().encode_texts(texts)[0])
            probed_bytes += count_text_bytes(texts)
        return token_count + sum(file.size for file in encoded_files) * probed_tokens // max(probed_bytes, 1)

    def count_file(
        self, file: SourceFile, thread_count: int = 1, advance: ProgressCallback = lambda byte_count: None
    ) -> CountedFile:
        sample = file.candidate_fraction < 1 and (file.candidate_fraction, file.priority_seed, file.start_index)
        settings = file.text, file.token_files, file.document_count, sample, file.needs_hashes, self.fingerprint
        key = self.cache.make_key("mix", "counts", [self.references[file.reference].digest], settings)
        return self.cache.get_or_create(key, CountedFile, lambda: self._create_files(file, key, thread_count, advance))

    def read_ledger(self, counted: CountedFile) -> dict[str, NDArray[Any]]:
        with self.cache.open_file(counted.ledger) as stream:
            table = open_parquet(stream, buffer_size=0).read(use_threads=False)
        return {name: table[name].to_numpy() for name in table.column_names}

    def _create_files(
        self, file: SourceFile, key: ArtifactKey, thread_count: int, advance: ProgressCallback
    ) -> CountedFile:
        def read_batches() -> Iterator[pa.ChunkedArray]:
            tables = (pa.table([texts], ["text"]) for texts in file.read_texts(self.references, rows))
            for table in regroup_tables(tables, ROW_GROUP_BYTES):
                advance(file.size * len(table) // len(rows))
                if file.needs_hashes:
                    hash_arrays.append(_hash_texts(table["text"]))
                yield table["text"]

        rows, hash_arrays, ids_file = file.list_candidates(), [np.zeros(0, np.uint64)], None
        if file.token_files:
            all_lengths = self._read_release_lengths(file)
            lengths, offsets = all_lengths[rows], (np.cumsum(all_lengths, dtype=np.int64) - all_lengths)[rows]
            if file.needs_hashes:
                deque(read_batches(), maxlen=0)
        else:
            length_arrays = [np.zeros(0, np.int32)]
            with ExitStack() as stack:
                ids_file = stack.enter_context(self.cache.create_file(key, "tokens.bin"))
                results = map_ordered(self._load_encoder().encode_texts, read_batches(), thread_count)
                for ids, batch_lengths in stack.enter_context(closing(results)):
                    ids_file.write(ids)
                    length_arrays.append(batch_lengths)
            lengths = np.concatenate(length_arrays)
            offsets = np.cumsum(lengths, dtype=np.int64) - lengths
        hashes = np.concatenate(hash_arrays) if file.needs_hashes else np.zeros(len(rows), np.uint64)
        with (
            self.cache.create_file(key, "ledger.parquet") as ledger,
            open_parquet_writer(ledger, _LEDGER_SCHEMA) as writer,
        ):
            writer.write_table(pa.table([rows, offsets, lengths, hashes], schema=_LEDGER_SCHEMA))
        return CountedFile(ledger.stored_file, ids_file.stored_file if ids_file else None)

    def _read_release_lengths(self, file: SourceFile) -> NDArray[np.int32]:
        release, (data_entry, index_entry) = self.references.open_release(file.reference), file.token_files
        release.verify_size(data_entry)
        release.verify_file(index_entry, index := io.BytesIO())
        index.seek(0)
        return read_lengths(index)
