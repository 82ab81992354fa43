"""A split's documents, tokenized on access."""

from typing import Any

from shardmill.common.errors import UsageError
from shardmill.release.reader import ReleaseReader
from shardmill.tokenization.spec import get_vocabulary
from shardmill.train.arguments import require_choice, require_integer
from shardmill.train.collators import TokenIds
from shardmill.train.dataset import TrainingDataset
from shardmill.train.encoding import PrefixEncoder
from shardmill.train.text_cache import TextCache
from shardmill.train.tokenizer import PublishedTokenizer, Tokenizer, load_user_tokenizer


class TextDataset(TrainingDataset):
    """Item i is document i, truncated to `max_length` ids including its special tokens."""

    def __init__(
        self, release: ReleaseReader, split: str, tokenizer: Any, max_length: int, objective: str | None, padding: str
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = PublishedTokenizer(release) if tokenizer is None else load_user_tokenizer(tokenizer)
        self._constructor_arguments = release, split, tokenizer, max_length, objective, padding
        document_count = sum(file["documents"] for file in release.list_files("text", split))
        super().__init__(f"{split} texts of {release.location}", document_count, tokenizer, objective)
        self._prefix_ids, self._suffix_ids = tokenizer.special_ids.prefix, tokenizer.special_ids.suffix
        self._eos_ids: list[int] = []
        if self.objective == "causal":
            if (eos_id := tokenizer.special_ids.eos) is None:
                raise UsageError(f"{tokenizer.name}: has no end-of-document token. Set its `eos_token`.")
            # A causal model's BOS is kept, since its prompts will have one. A masked model's [CLS] is dropped.
            is_cls = self._suffix_ids and "mask_token" in tokenizer.roles
            self._prefix_ids, self._suffix_ids, self._eos_ids = [] if is_cls else self._prefix_ids, [], [eos_id]
        if (bos_ids := self._get_explicit_bos_ids(release)) is not None:
            self._prefix_ids = bos_ids
        special_count = len(self._prefix_ids) + len(self._suffix_ids)
        self._max_text_ids = require_integer("max_length", max_length, special_count + 1) - special_count
        if require_choice("padding", padding, ("longest", "max_length")) == "max_length":
            self.min_padded_length = max_length
        self._encoder = PrefixEncoder(tokenizer, release.escapes_special_tokens)
        self._text_cache = TextCache(release, split, self.name)

    def _get_explicit_bos_ids(self, release: ReleaseReader) -> list[int] | None:
        """Return None if `tokenize.bos` is auto, or names no token of this dataset's tokenizer."""
        setting = (release.manifest["settings"].get("tokenize") or {}).get("bos", "auto")
        if setting == "auto":
            return None
        # The setting was not chosen for another tokenizer's masked model, which needs its [CLS].
        if self.objective == "masked" and not self.tokenizer.is_equivalent(PublishedTokenizer(release)):
            return None
        if setting is False:
            return []
        ids = get_vocabulary(self.tokenizer.load_spec())
        tokens = [release.manifest["tokenizer"]["bos"], self.tokenizer.roles.get("bos_token")]
        return next(([ids[token]] for token in tokens if token in ids), None)

    def read_ids(self, indexes: list[int]) -> list[TokenIds]:
        rows = self._encoder.encode_prefixes(list(map(self._text_cache.get_document, indexes)), self._max_text_ids)
        # A truncated document gets no EOS, which would train the model to stop mid-sentence.
        return [self._prefix_ids + (ids + self._eos_ids)[: self._max_text_ids] + self._suffix_ids for ids in rows]
