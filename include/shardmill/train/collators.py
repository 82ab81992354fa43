"""Padding, and collation of items into a batch of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardmill.common.errors import UsageError
from shardmill.train.tokenizer import SpecialIds

TokenIds = NDArray[np.integer] | list[int]
Item = dict[str, NDArray[np.int64]]
#: The default `ignore_index` of PyTorch's cross-entropy loss.
IGNORE_INDEX = -100


def pad_rows(rows: Sequence[TokenIds], fill_value: int, min_length: int = 0) -> NDArray[np.int64]:
    lengths = set(map(len, rows))
    width = max(min_length, *lengths)
    if lengths == {width}:
        return np.array(rows, np.int64)
    padded = np.full((len(rows), width), fill_value, np.int64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded


@dataclass(frozen=True)
class Collator:
    """Equivalent to PyTorch's default, but creates one tensor per column instead of per item, and pads."""

    special_ids: SpecialIds

    def __call__(self, items: list[Item]) -> dict[str, Any]:
        import torch  # Only a DataLoader calls this, so torch is installed.

        return {name: torch.from_numpy(values) for name, values in self.collate_arrays(items).items()}

    def collate_arrays(self, items: list[Item]) -> Item:
        # A ConcatDataset may batch windows, which have no attention mask, with items of another length or with a mask.
        if len({(len(item["input_ids"]), "attention_mask" in item) for item in items}) > 1:
            items = [{"attention_mask": np.ones_like(item["input_ids"]), **item} for item in items]
        fill_values = {"input_ids": self.special_ids.pad, "labels": IGNORE_INDEX}
        return {name: pad_rows([item[name] for item in items], fill_values.get(name, 0)) for name in items[0]}


@dataclass(frozen=True)
class MaskingCollator(Collator):
    """Selects `rate` of a batch's non-special ids as targets. Of those, 80% become the mask token and 10% a random id.

    The generator is seeded with the batch's ids. transformers' collator uses the global generator, and Trainer's
    loader runs one batch ahead of its checkpoints, so that collator gives a resumed run different masks.
    """

    rate: float = 0.15
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise UsageError(f"rate: must be above 0 and at most 1, not {self.rate!r}.")

    def collate_arrays(self, items: list[Item]) -> Item:
        batch = super().collate_arrays(items)
        ids = batch["input_ids"]
        rng = np.random.default_rng([self.seed, xxh3_64_intdigest(ids.tobytes())])
        is_maskable = ~np.isin(ids, self.special_ids.all_ids)
        target_draw = np.where(is_maskable, rng.random(ids.shape), 1)
        # The lowest draw is always selected: a batch without a target has a loss of NaN.
        is_target = is_maskable & ((target_draw < self.rate) | (target_draw == target_draw.min()))
        batch["labels"] = np.where(is_target, ids, IGNORE_INDEX)
        action_draw = np.where(is_target, rng.random(ids.shape), 1)
        ids[action_draw < 0.9] = rng.integers(self.special_ids.vocab_size, size=np.count_nonzero(action_draw < 0.9))
        ids[action_draw < 0.8] = cast(int, self.special_ids.mask)
        return batch
