"""The base class of the training datasets: indexing, padding, labels and pickling."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from shardmill.common.errors import UsageError
from shardmill.train.arguments import require_choice
from shardmill.train.collators import IGNORE_INDEX, Collator, Item, MaskingCollator, TokenIds, pad_rows
from shardmill.train.tokenizer import Tokenizer

Objective = Literal["causal", "masked"]


class TrainingDataset(ABC):
    """A map-style dataset. A DataLoader requests each batch in one call, and gets items of equal length."""

    #: The length of every example, if it is fixed. Otherwise items are padded, and have an `attention_mask`.
    seq_len: int | None = None
    min_padded_length = 0
    #: A pickle holds only these, and unpickling reopens the dataset with them.
    _constructor_arguments: tuple[Any, ...]

    def __init__(self, name: str, length: int, tokenizer: Tokenizer, objective: str | None) -> None:
        self.name, self._length, self.tokenizer = name, length, tokenizer
        default_objective = "masked" if "mask_token" in tokenizer.roles else "causal"
        self.objective = require_choice("objective", objective or default_objective, ("causal", "masked"))
        if self.objective == "masked" and "mask_token" not in tokenizer.roles:
            raise UsageError(f"objective: {tokenizer.name} has no mask token. Use 'causal', or a tokenizer with one.")

    @abstractmethod
    def read_ids(self, indexes: list[int]) -> Sequence[TokenIds]:
        """Return the examples without padding. `indexes` are non-negative and in range."""

    @property
    def collator(self) -> Collator:
        """The `data_collator` or `collate_fn`. A masked dataset needs it for labels; a causal one gains speed."""
        return (MaskingCollator if self.objective == "masked" else Collator)(self.tokenizer.special_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._constructor_arguments

    def __repr__(self) -> str:
        return f"<{self.name}: {self._length:,} {self.objective} examples>"

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Iterable[SupportsIndex]) -> list[Item]:
        if not (normalized_indexes := list(map(self._normalize_index, indexes))):
            return []
        rows = self.read_ids(normalized_indexes)
        if not self.seq_len:
            return self._make_padded_items(rows)
        ids = np.asarray(rows, np.int64)
        if self.objective == "masked":
            return [{"input_ids": row} for row in ids]
        return [{"input_ids": row, "labels": labels} for row, labels in zip(ids, ids.copy(), strict=True)]

    def _normalize_index(self, index: SupportsIndex) -> int:
        if not -self._length <= (index := operator.index(index)) < self._length:
            raise IndexError(f"{self.name}: index {index:,} is out of range for {self._length:,} examples.")
        return index % self._length

    def _make_padded_items(self, rows: Sequence[TokenIds]) -> list[Item]:
        ids = pad_rows(rows, self.tokenizer.special_ids.pad, self.min_padded_length)
        attention_mask = np.arange(ids.shape[1]) < np.array([len(row) for row in rows])[:, None]
        columns = {"input_ids": ids, "attention_mask": attention_mask.astype(np.int64)}
        if self.objective == "causal":
            # By position, not by id: the padding token is often EOS, and a document's EOS must stay in the loss.
            columns["labels"] = np.where(attention_mask, ids, IGNORE_INDEX)
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
