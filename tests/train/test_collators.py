import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import UsageError
from tests.support.data import get_tokenizer_directory
from tests.train.support import BERT

PAD, UNKNOWN, CLS, SEP, MASK = 0, 100, 101, 102, 103


@pytest.fixture
def dataset(gpt2_release):
    return shardmill.open_release(gpt2_release.path).texts("train", get_tokenizer_directory(BERT))


def test_causal_items_read_individually_are_padded_like_a_batch(gpt2_release):
    dataset = shardmill.open_release(gpt2_release.path).texts("train")
    individual_items, batch_items = [dataset[index] for index in range(8)], dataset.__getitems__(range(8))
    expected = {
        name: [item[name].tolist() for item in batch_items] for name in ("input_ids", "attention_mask", "labels")
    }
    for items in (individual_items, batch_items):
        assert {name: values.tolist() for name, values in dataset.collator.collate_arrays(items).items()} == expected


@pytest.mark.parametrize("step", [1, -1])
def test_batch_of_windows_and_padded_texts_has_correct_attention_masks(gpt2_release, step):
    release = shardmill.open_release(gpt2_release.path)
    text = release.texts("train", max_length=4000, padding="max_length")[0]
    windows = [release.tokens("train", seq_len=length) for length in (4000, 10)]
    for item, length in [(text, text["attention_mask"].sum()), (windows[1][0], 10)]:
        mask = windows[0].collator.collate_arrays([windows[0][0], item][::step])["attention_mask"]
        assert mask.sum(axis=1).tolist() == [4000, length][::step] and length < 4000


def test_masking_rates_match_bert(dataset):
    items = dataset.__getitems__(range(len(dataset)))
    ids, batch = np.stack([item["input_ids"] for item in items]), dataset.collator.collate_arrays(items)
    is_target = batch["labels"] != -100
    assert is_target.sum() / (ids > MASK).sum() == pytest.approx(0.15, abs=0.015)
    assert (batch["input_ids"][is_target] == MASK).mean() == pytest.approx(0.8, abs=0.03)
    assert (batch["input_ids"][is_target] == ids[is_target]).mean() == pytest.approx(0.1, abs=0.03)
    assert (replace(dataset.collator, rate=1).collate_arrays(items)["labels"] != -100).sum() == (ids > MASK).sum()


@given(st.lists(st.lists(st.sampled_from([UNKNOWN, 2000, 3000]), max_size=9), min_size=1, max_size=4))
def test_special_ids_are_never_targets_and_every_batch_has_a_target(dataset, rows):
    rows = [[CLS, 4000, *row, SEP] for row in rows]
    batch = dataset.collator.collate_arrays(
        [{"input_ids": np.array(row), "attention_mask": np.ones(len(row))} for row in rows]
    )
    is_target = batch["labels"] != -100
    assert is_target.any() and not np.isin(batch["labels"], [PAD, UNKNOWN, CLS, SEP]).any()
    restored = np.where(is_target, batch["labels"], batch["input_ids"])
    assert [ids[mask == 1].tolist() for ids, mask in zip(restored, batch["attention_mask"], strict=True)] == rows


def test_masks_are_determined_by_the_batch_and_the_seed(dataset):
    def get_target_positions(collator, indexes):
        return np.flatnonzero(collator.collate_arrays(dataset.__getitems__(indexes))["labels"][:4] != -100).tolist()

    pickled, expected = pickle.dumps(dataset.collator), get_target_positions(dataset.collator, [0, 1, 2, 3, 4, 5])
    assert len(pickled) < 1000 and get_target_positions(pickle.loads(pickled), [0, 1, 2, 3, 4, 5]) == expected
    assert get_target_positions(dataset.collator, [0, 1, 2, 3, 5, 4]) != expected
    assert get_target_positions(replace(dataset.collator, seed=1), [0, 1, 2, 3, 4, 5]) != expected


def test_rate_above_one_is_rejected(dataset):
    with pytest.raises(UsageError, match="at most 1"):
        replace(dataset.collator, rate=15)
