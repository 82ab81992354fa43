"""Exact Jaccard similarities, computed with Python's strings and scipy, and none of shardmill's code."""

import re
import sys
import unicodedata
from functools import cache

import numpy as np
from scipy import sparse

UNSPACED_CHARACTER = re.compile(r"([\u3040-\u30ff\u3400-\u9fff][\u3099\u309a]*)")


@cache
def _make_punctuation_table():
    characters = map(chr, range(sys.maxunicode + 1))
    return {ord(item): None for item in characters if unicodedata.category(item)[0] in "PS"}


def list_shingles(text):
    text = unicodedata.normalize("NFKD", text.translate(_make_punctuation_table())).casefold()
    words = UNSPACED_CHARACTER.sub(r" \1 ", text).split()
    return set(zip(*(words[offset:] for offset in range(5)), strict=False))


def compute_similarity(first, second):
    first, second = list_shingles(first), list_shingles(second)
    return len(first & second) / max(len(first | second), 1)


def _make_shingle_matrix(texts):
    """A row for each text, and a column for each shingle, the rarest first."""
    hashes = [np.fromiter(map(hash, list_shingles(text)), np.int64) for text in texts]
    _, columns, frequencies = np.unique(np.concatenate(hashes), return_inverse=True, return_counts=True)
    columns, offsets = np.argsort(np.argsort(frequencies))[columns], np.cumsum([0, *map(len, hashes)])
    return sparse.csr_array((np.ones(len(columns), np.int32), columns, offsets)).sorted_indices()


def _list_similar_pairs(shingles, first_rows, second_rows, min_similarity):
    """Two sets that are this similar share one of the rarest shingles of each, so only such pairs are compared."""
    sizes, rarest = np.diff(shingles.indptr), shingles.copy()
    positions = np.arange(shingles.nnz) - np.repeat(shingles.indptr[:-1], sizes)
    rarest.data[positions > np.repeat(sizes * (1 - min_similarity), sizes) + 1] = 0
    rarest.eliminate_zeros()
    first, second = (rarest[first_rows] @ rarest[second_rows].T).tocoo().coords
    first, second = first_rows[first], second_rows[second]
    smaller_sizes, larger_sizes = np.sort([sizes[first], sizes[second]], axis=0)
    first, second = np.compress(
        (first != second) & (smaller_sizes + 1 > min_similarity * larger_sizes), [first, second], 1
    )
    chunks = np.array_split(np.arange(len(first)), int(sizes[first].sum()) // 10**7 + 1)
    shared = np.concatenate([shingles[first[chunk]].multiply(shingles[second[chunk]]).sum(axis=1) for chunk in chunks])
    return np.compress(shared / (sizes[first] + sizes[second] - shared) >= min_similarity, [first, second], 1)


def measure_accuracy(texts, is_kept, high=0.9, low=0.6):
    """Counts the pairs of at least `high`, those with both members kept, and removals with no kept match of `low`."""
    shingles, rows = _make_shingle_matrix(texts), np.arange(len(texts))
    pairs = _list_similar_pairs(shingles, rows, rows, high)
    kept_texts = {text for text, kept in zip(texts, is_kept, strict=True) if kept}
    is_justified = np.array([text in kept_texts for text in texts])
    is_justified[_list_similar_pairs(shingles, rows[~is_justified], rows[is_kept], low)[0]] = True
    return pairs.shape[1] // 2, int(is_kept[pairs].all(axis=0).sum()) // 2, int((~is_justified).sum())


def edit_words(words, edit_count, rng):
    """Returns a copy with `edit_count` words replaced, inserted or deleted."""
    words = list(words)
    for _ in range(edit_count):
        index, kind = rng.randrange(len(words)), rng.randrange(3)
        words[index : index + (kind > 0)] = [f"edit{rng.getrandbits(40):x}"] if kind < 2 else []
    return words
