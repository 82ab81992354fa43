"""Mini-shard boundaries follow from the documents near them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardmill.selection.boundaries import choose_boundaries, find_candidates

SIZE = 100_000


def make_documents(rng, count):
    return rng.integers(0, 2**64, count, np.uint64), rng.lognormal(5, 1, count).astype(np.int64) + 1


def divide_documents(hashes, lengths):
    """Returns each piece's hashes and its size."""
    offsets = choose_boundaries(find_candidates(hashes, lengths, SIZE), int(lengths.sum()), SIZE)
    rows = np.searchsorted(np.cumsum(lengths) - lengths / 2, offsets)
    return [piece.tobytes() for piece in np.split(hashes, rows)], [piece.sum() for piece in np.split(lengths, rows)]


@given(st.integers(0, 2**32), st.integers(400, 40_000), st.sampled_from([1, 3, 10**9]))
def test_pieces_have_between_half_and_twice_the_size(seed, count, distinct_count):
    hashes, lengths = make_documents(np.random.default_rng(seed), count)
    rows = np.arange(count) % distinct_count
    _, sizes = divide_documents(hashes[rows], lengths[rows])
    assert max(sizes) <= 2 * SIZE
    assert len(sizes) == 1 or min(sizes) >= SIZE / 2


def test_pieces_have_the_size_on_average_and_an_insertion_changes_few():
    rng, changed_counts = np.random.default_rng(0), []
    hashes, lengths = make_documents(rng, 80_000)
    pieces, sizes = divide_documents(hashes, lengths)
    assert 0.95 < np.mean(sizes) / SIZE < 1.05
    for row in rng.integers(0, len(hashes), 100):
        added_hashes, added_lengths = make_documents(rng, 200)
        new_pieces, _ = divide_documents(np.insert(hashes, row, added_hashes), np.insert(lengths, row, added_lengths))
        changed_counts.append(len(set(new_pieces) - set(pieces)))
    assert np.mean(changed_counts) < 3
    assert max(changed_counts) <= 7
