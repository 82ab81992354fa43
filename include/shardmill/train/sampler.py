"""The order of examples for a plain PyTorch loop."""

import os
import sys
from collections.abc import Iterator, Sized
from itertools import groupby

from shardmill.common.errors import UsageError
from shardmill.train.arguments import require_integer
from shardmill.train.permutation import Permutation


class Sampler:
    """One global order, with a new permutation for each epoch, distributed round-robin over the ranks.

    `start` is the number of samples that all ranks have consumed, over all epochs. The order depends only on `seed`
    and the dataset's length, so a run may resume with a different `world_size`.
    """

    def __init__(
        self,
        dataset: Sized | int,
        *,
        seed: int = 0,
        start: int = 0,
        epochs: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._size = require_integer("len(dataset)", len(dataset) if isinstance(dataset, Sized) else dataset, 1)
        self.seed, self.start = require_integer("seed", seed, 0), require_integer("start", start, 0)
        if rank is None or world_size is None:
            job_rank, job_size = _get_rank()
            rank, world_size = job_rank if rank is None else rank, job_size if world_size is None else world_size
        self.world_size = require_integer("world_size", world_size, 1)
        self.rank = require_integer("rank", 0 if rank is None and world_size == 1 else rank, 0)
        if self.rank >= self.world_size:
            raise UsageError(f"rank: must be below world_size={world_size}, not {rank}. Pass both arguments.")
        self._epochs, self._is_epoch_set = range(require_integer("epochs", epochs, 1)), False

    def set_epoch(self, epoch: int) -> None:
        """Restrict iteration to `epoch`, without its samples that precede `start`."""
        self._epochs, self._is_epoch_set = range(require_integer("epoch", epoch, 0), epoch + 1), True

    def __len__(self) -> int:
        return len(self._get_positions())

    def __iter__(self) -> Iterator[int]:
        if not self._is_epoch_set and self.start > self._epochs.stop * self._size:
            raise UsageError(
                f"start: {self.start:,} is past the end of {self._epochs.stop:,} epochs of {self._size:,} samples. "
                "Pass the run's total `epochs`, or call `set_epoch`."
            )
        for epoch, positions in groupby(self._get_positions(), lambda position: position // self._size):
            order = Permutation(self._size, self.seed, epoch)
            yield from (order[position % self._size] for position in positions)

    def _get_positions(self) -> range:
        """All ranks get the same count, or they would deadlock. The remainder carries over to the next epoch."""
        begin, end = (
            self.start + max(epoch * self._size - self.start, 0) // self.world_size * self.world_size
            for epoch in (self._epochs.start, self._epochs.stop)
        )
        return range(begin + self.rank, end, self.world_size)


def _get_rank() -> tuple[int | None, int]:
    """Return the rank and world size of torch.distributed if it is initialized, else those that torchrun exports."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(rank) if (rank := os.environ.get("RANK")) else None, int(os.environ.get("WORLD_SIZE") or 1)
