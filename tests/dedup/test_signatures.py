import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.config.dedup import DedupSettings
from shardmill.dedup.exact import find_exact_edges
from shardmill.dedup.exchanges import HASHES, SKETCH_BITS
from shardmill.dedup.minhash import compute_signatures
from tests.dedup.pages import make_page
from tests.support.similarity import compute_similarity, list_shingles

PIECES = [
    *"ab  \n,.'-$数据あ。\u3000\xa0🙂",
    "Ab ",
    "c ",
    "é",
    "e\u0301",
    "É",
    "ż",
    "z\u0307",
    "ＡＢ",
    "да ",
    "ДА ",
    "7 ",
]


def estimate_similarities(first, second):
    return 1 - 2 * np.bitwise_count(first.sketches ^ second.sketches).sum(axis=1) / SKETCH_BITS


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), max_size=6))
def test_signature_depends_on_the_set_of_shingles_alone(texts):
    signatures = compute_signatures(pa.array(["skipped", *texts]).slice(1), 10, 6)
    assert signatures.rows.tolist() == [row for row, text in enumerate(texts) if list_shingles(text)]
    for row, sketch in zip(signatures.rows, signatures.sketches, strict=True):
        variant = (
            unicodedata.normalize("NFD", texts[row])
            .upper()
            .replace(" ", " \t; ")
            .replace("数", " 数 ")
            .replace(",", "")
        )
        assert list_shingles(variant) == list_shingles(texts[row])
        assert compute_signatures(pa.array([variant]), 10, 6).sketches.tolist() == [sketch.tolist()]


@pytest.mark.parametrize("shingle_count", [4, 40, 400, 4000])
def test_sketches_and_bands_agree_as_often_as_the_similarity_predicts(shingle_count):
    """The words are numbered, which a weak hash function would turn into correlated bins."""
    pair_count, shift = 300 if shingle_count > 400 else 1500, shingle_count // 4
    words = [[f"w{pair}x{index}" for index in range(shingle_count + 4 + shift)] for pair in range(pair_count)]
    texts = [[" ".join(item[extent]) for item in words] for extent in (slice(-shift), slice(shift, None))]
    assert compute_similarity(texts[0][0], texts[1][0]) == 0.6
    first, second = (compute_signatures(pa.array(item), 10, 6) for item in texts)
    estimates = estimate_similarities(first, second)
    assert estimates.mean() == pytest.approx(0.6, abs=0.007) and estimates.std() < 0.039
    assert (first.band_keys == second.band_keys).mean() == pytest.approx(0.6**6, rel=0.25)


def test_unrelated_documents_of_five_words_share_no_band():
    """Of 300,000 hashes, about ten pairs are equal in any 32 bits."""
    signatures = compute_signatures(pa.array([make_page(seed, 5) for seed in range(300_000)]), 10, 6)
    assert len(np.unique(signatures.band_keys[:, :2])) == 600_000


def test_repeating_a_text_changes_only_the_shingles_at_the_joint():
    page = make_page(0)
    first, second = (compute_signatures(pa.array([" ".join([page] * count)]), 10, 6) for count in (2, 3000))
    assert estimate_similarities(first, second).tolist() == [1]


@pytest.mark.parametrize("percent", range(30, 101))
def test_bands_find_a_pair_at_the_threshold(percent):
    band_count, band_size = DedupSettings(method="minhash", threshold=f"{percent}%").bands
    assert 1 - (1 - (percent / 100) ** band_size) ** band_count >= 0.95
    assert band_size > 1 and band_count <= 32


def test_texts_that_share_half_of_their_hash_are_not_duplicates():
    lows = [1, 2, 1, 3, 2, 2, 1]
    table = HASHES.make_table([5] * 6 + [6], range(7), lows)
    for size in (1, 2, 7):
        edges = pa.concat_tables(find_exact_edges(map(pa.table, table.to_batches(size)), 0))
        assert edges.to_pydict() == {"key": [2, 4, 5], "first": [0, 1, 1]}
