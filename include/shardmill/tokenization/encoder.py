"""Encodes each document as its BOS if it has one, its ids, and one EOS."""

import threading
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numpy.typing import NDArray

from shardmill.common.errors import DataError, UsageError
from shardmill.tokenization.boundaries import TextSplitter
from shardmill.tokenization.files import TokenizerInfo
from shardmill.tokenization.spec import Spec, rename_special_tokens

#: The library is fastest when a batch's text and ids fit in the CPU cache.
_BATCH_BYTES = 256 << 10
#: Below this mean document size, the overhead per document exceeds the cost of encoding it.
_JOIN_THRESHOLD_BYTES = 1000
#: A longer text is encoded in chunks, since the library needs over ten times the size of its input.
MAX_UNSPLIT_BYTES = 1 << 20

type _IdWriter = Callable[[NDArray[Any]], None]


def _make_separator(spec: Spec, eos: str | None) -> str | None:
    """Make the renamed EOS a separator for joined documents, if joining leaves each document's ids unchanged.

    A tokenizer first splits its input at added tokens, and treats all segments alike, unless it marks the first word.
    """
    marks_first_word = b'"first"' in msgspec.json.encode([spec.get("pre_tokenizer"), spec.get("piece_normalizer")])
    for token in spec.get("added_tokens") or []:
        if token["content"] == eos and not marks_first_word:
            token |= dict.fromkeys(["special", "single_word", "lstrip", "rstrip", "normalized"], False)
            return eos
    return None


class Encoder:
    """Thread-safe. Each call runs on the calling thread only."""

    def __init__(self, tokenizer_json: bytes, info: TokenizerInfo) -> None:
        self.info, self._eos_ids = info, np.array([info.eos_id])
        self._is_escaped, self._separator = info.special_tokens == "escape", None
        self._splitter: TextSplitter | None = None
        self._splitter_lock = threading.Lock()
        tokenizers.set_max_threads(1)
        try:
            spec = msgspec.json.decode(tokenizer_json)
            added_tokens = (token["content"] for token in spec.get("added_tokens") or [])
            self._allows_inner_eos = not self._is_escaped and info.eos in added_tokens
            if self._is_escaped:
                names = rename_special_tokens(spec, info.eos, info.sha256)
                self._separator = _make_separator(spec, names.get(info.eos))
            self._spec_json = msgspec.json.encode(spec)
            del spec  # A large vocabulary takes 100 MB as Python objects.
            self._tokenizer = tokenizers.Tokenizer.from_str(self._spec_json.decode()).compile()
        except Exception as error:  # The library raises plain Exception.
            raise UsageError(f"tokenize.tokenizer: `tokenizers` cannot load {info.name}: {error}") from None

    def encode_texts(self, texts: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Return the documents' concatenated ids, and each document's id count."""
        buffer = bytearray()  # It grows in place, where concatenating would hold a long document's ids twice.
        lengths = self._write_ids(texts, lambda ids: buffer.extend(ids.data))
        return np.frombuffer(buffer, self.info.dtype), lengths

    def count_ids(self, texts: pa.ChunkedArray) -> NDArray[np.int32]:
        return self._write_ids(texts, lambda ids: None)

    def _write_ids(self, texts: pa.ChunkedArray, write: _IdWriter) -> NDArray[np.int32]:
        """Pass the ids to `write` in order, and return each document's id count."""
        long_rows = np.flatnonzero(pc.binary_length(texts).to_numpy() > MAX_UNSPLIT_BYTES).tolist()
        lengths, start = [np.zeros(0, np.int32)], 0
        for stop in [*long_rows, len(texts)]:
            if start < stop:
                ids, short_lengths = self._encode_short_texts(texts[start:stop])
                write(ids)
                lengths.append(short_lengths)
            if stop < len(texts):
                lengths.append(np.array([self._write_long_text(texts[stop], write)], np.int32))
            start = stop + 1
        return np.concatenate(lengths)

    def _write_long_text(self, text: pa.StringScalar, write: _IdWriter) -> int:
        with self._splitter_lock:
            self._splitter = self._splitter or self._create_splitter()
        if id_count := int(self.info.bos_id is not None):
            write(np.array([self.info.bos_id], self.info.dtype))
        for chunk, overlap_id_count in self._splitter.split_text(memoryview(text.as_buffer()), _BATCH_BYTES):
            ids = self._encode_batch([chunk])[0][overlap_id_count:-1]
            if not self._allows_inner_eos and self.info.eos_id in ids:
                raise self._make_inner_eos_error()
            write(ids)
            id_count += len(ids)
        write(self._eos_ids.astype(self.info.dtype))
        return id_count + 1

    def _create_splitter(self) -> TextSplitter:
        spec = msgspec.json.decode(self._spec_json)
        return TextSplitter(spec, lambda text: self._encode_batch([text])[0][:-1].tolist())

    def _make_inner_eos_error(self) -> UsageError:
        return UsageError(
            f"tokenize.eos: {self.info.name} also produces {self.info.eos!r} for ordinary text, so it cannot mark "
            "the end of a document. Choose a special token."
        )

    def _encode_short_texts(self, texts: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[np.int32]]:
        mean_bytes = max(texts.nbytes // len(texts), 1)
        batch_size = _BATCH_BYTES // mean_bytes + 1
        batches = (texts.slice(start, batch_size).to_pylist() for start in range(0, len(texts), batch_size))
        if self._separator and mean_bytes < _JOIN_THRESHOLD_BYTES:
            batches = ([self._separator.join(batch)] for batch in batches)
        arrays = list(map(self._encode_batch, batches))
        ids = np.concatenate([batch_ids for batch_ids, _ in arrays])
        if self._allows_inner_eos:
            lengths = np.concatenate([batch_lengths for _, batch_lengths in arrays], dtype=np.int32)
        elif len(eos_positions := np.flatnonzero(ids == self.info.eos_id)) == len(texts):
            lengths = np.diff(eos_positions, prepend=-1).astype(np.int32)
        else:
            raise self._make_inner_eos_error()
        if self.info.bos_id is None:
            return ids, lengths
        return np.insert(ids, np.cumsum(lengths) - lengths, self.info.bos_id), lengths + 1

    def _encode_batch(self, texts: list[str]) -> tuple[NDArray[Any], list[int]]:
        """Return the ids with an EOS after each text, and each text's id count."""
        try:
            encodings = self._tokenizer.encode_batch(
                texts, add_special_tokens=False, encode_special_tokens=self._is_escaped, padding=None, truncation=None
            )
        except Exception as error:
            raise DataError(f"{self.info.name} cannot encode a document: {error}") from None
        arrays = [ids for encoding in encodings for ids in (np.from_dlpack(encoding.ids_dlpack), self._eos_ids)]
        return np.concatenate(arrays, dtype=self.info.dtype, casting="unsafe"), [len(ids) + 1 for ids in arrays[::2]]
