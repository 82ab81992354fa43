"""The sampler, and the permutation that it shares with `mix`."""

import tracemalloc
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Sampler
from shardmill.common.errors import UsageError

SIZES, SEEDS, WORLD_SIZES = st.integers(1, 300), st.integers(0, 2**70), st.integers(1, 9)


def interleave_ranks(samplers):
    return list(chain.from_iterable(zip(*samplers, strict=True)))


@given(SIZES, SEEDS)
def test_each_epoch_has_every_sample_once(size, seed):
    order = list(Sampler(size, seed=seed, epochs=2))
    assert sorted(order[:size]) == sorted(order[size:]) == list(range(size))


@given(SIZES, SEEDS, WORLD_SIZES, st.floats(0, 1))
def test_ranks_resume_the_same_global_order(size, seed, world_size, progress):
    start, global_order = int(progress * 3 * size), list(Sampler(size, seed=seed, epochs=3))
    samplers = [
        Sampler(size, seed=seed, epochs=3, start=start, rank=rank, world_size=world_size) for rank in range(world_size)
    ]
    indexes = interleave_ranks(samplers)
    assert indexes == global_order[start:][: len(indexes)]
    assert len(indexes) == sum(map(len, samplers)) > len(global_order) - start - world_size


@given(SIZES, WORLD_SIZES, st.floats(0, 1))
def test_set_epoch_loop_yields_the_same_order(size, world_size, progress):
    options = {"start": int(progress * 3 * size), "world_size": world_size}
    samplers, indexes = [Sampler(size, rank=rank, **options) for rank in range(world_size)], []
    for epoch in range(3):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        indexes += interleave_ranks(samplers)
    assert indexes == interleave_ranks(Sampler(size, rank=rank, epochs=3, **options) for rank in range(world_size))


def test_permutations_are_uncorrelated_across_seeds_and_epochs():
    size = 20_000
    first_epoch, second_epoch = np.array(list(Sampler(size, epochs=2))).reshape(2, size)
    orders = [np.arange(size), first_epoch, second_epoch, np.roll(first_epoch, 1), list(Sampler(size, seed=1))]
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 0.03
    assert np.abs(np.diff(first_epoch)).mean() == pytest.approx(size / 3, rel=0.02)


def test_permutations_of_a_small_dataset_are_uniform():
    counts = Counter(tuple(Sampler(3, seed=seed)) for seed in range(3000))
    assert len(counts) == 6 and all(420 < count < 580 for count in counts.values())


def test_large_start_offset_uses_constant_memory():
    tracemalloc.start()
    indexes = list(islice(Sampler(10**15, start=9 * 10**14, rank=3, world_size=8), 100))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(set(indexes)) == 100 and peak_bytes < 100_000


def test_order_is_stable_so_that_checkpoints_stay_valid():
    assert list(Sampler(10, seed=0)) == [2, 7, 4, 3, 0, 9, 6, 1, 5, 8]


def test_rank_is_read_from_torchrun_variables(monkeypatch):
    global_order = list(Sampler(12))
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(UsageError, match="rank"):
        Sampler(12)
    monkeypatch.setenv("RANK", "2")
    assert list(Sampler(range(12))) == global_order[2::4]


@pytest.mark.parametrize(
    "options",
    [{"rank": 2, "world_size": 2}, {"rank": 1}, {"world_size": 2}, {"start": -1}, {"start": 11}, {"epochs": 0}],
)
def test_options_that_would_repeat_or_skip_samples_are_rejected(options):
    with pytest.raises(UsageError):
        list(Sampler(10, **options))
