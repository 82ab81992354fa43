"""Encodes the first ids of documents, with version 0.x or 1.x of the tokenizers library."""

import re
from functools import partial
from importlib.util import find_spec
from typing import Any

import msgspec

from shardmill.common.errors import DataError, UsageError
from shardmill.tokenization.spec import disable_runtime_options, rename_special_tokens
from shardmill.train.tokenizer import Tokenizer

_END_OF_WORD = re.compile(rb"(?<=\S)[ \n]")
_ESTIMATED_BYTES_PER_ID = 6
#: The last ids of a truncated text are discarded, because a token may span several words.
_MARGIN_IDS = 16


class PrefixEncoder:
    def __init__(self, tokenizer: Tokenizer, is_escaped: bool = True) -> None:
        if not find_spec("tokenizers"):
            raise UsageError(
                "release.texts: no tokenizer library is installed. Run `pip install transformers` or "
                "`pip install tokenizers`. `release.tokens` needs neither."
            )
        self._name, spec = tokenizer.name, tokenizer.load_spec()
        if is_escaped:
            rename_special_tokens(spec, tokenizer.roles.get("eos_token", ""), tokenizer.sha256)
        disable_runtime_options(spec)
        try:
            import tokenizers

            backend: Any = tokenizers.Tokenizer.from_str(msgspec.json.encode(spec).decode())
            if hasattr(backend, "compile"):
                self._encode_batch = partial(backend.compile().encode_batch, encode_special_tokens=is_escaped)
            else:
                backend.encode_special_tokens = is_escaped
                self._encode_batch = backend.encode_batch_fast
        except Exception as error:  # The library raises plain Exception.
            raise UsageError(f"{self._name}: `tokenizers` cannot load it ({error}). Upgrade that library.") from None

    def encode_prefixes(self, documents: list[memoryview], id_count: int) -> list[list[int]]:
        """Return the first `id_count` ids of each UTF-8 document, encoding only as long a prefix as they need."""
        ids: dict[int, list[int]] = {}
        prefix_bytes = (id_count + _MARGIN_IDS) * _ESTIMATED_BYTES_PER_ID
        while pending := [index for index in range(len(documents)) if index not in ids]:
            prefixes = [_truncate_at_word_end(documents[index], prefix_bytes) for index in pending]
            try:
                encodings = self._encode_batch([str(prefix, "utf-8") for prefix in prefixes], add_special_tokens=False)
            except Exception as error:
                raise DataError(f"{self._name} cannot encode a document: {error}") from None
            for index, prefix, encoding in zip(pending, prefixes, encodings, strict=True):
                if len(prefix) == len(documents[index]) or len(encoding) >= id_count + _MARGIN_IDS:
                    ids[index] = encoding.ids[:id_count]
            prefix_bytes *= 4
        return [ids[index] for index in range(len(documents))]


def _truncate_at_word_end(document: memoryview, min_bytes: int) -> memoryview:
    match = _END_OF_WORD.search(document, min_bytes) if len(document) > min_bytes else None
    return document[: match.start()] if match else document
