import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import UsageError
from tests.support.data import get_tokenizer_directory, make_pile_records
from tests.train.support import BERT, list_input_ids


@pytest.fixture(scope="module")
def datasets(gpt2_release):
    release = shardmill.open_release(gpt2_release.path)
    return release.tokens("train", 128), release.tokens("validation", 128), release.tokens("validation", 500)


@given(
    st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any), st.integers(0, 99), st.none() | st.integers(1, 500)
)
def test_counts_match_the_weights_and_examples_repeat_evenly(datasets, weights, seed, length):
    mixed = shardmill.mix(zip(datasets, weights, strict=True), seed, length)
    draw_counts = Counter(map(mixed.source, range(len(mixed))))
    for dataset_index, (source, weight) in enumerate(zip(datasets, weights, strict=True)):
        occurrences = [draw_counts[dataset_index, index] for index in range(len(source))]
        assert abs(sum(occurrences) - len(mixed) * weight / sum(weights)) < 1
        assert max(occurrences) - min(occurrences) <= 1
        assert mixed.repeats[dataset_index] == sum(occurrences) / len(source)
        assert length or not weight or min(occurrences) >= 1
    assert length in (None, len(mixed))


def test_items_match_their_sources_in_a_seeded_order(datasets):
    pairs = [(datasets[0], 0.7), (datasets[1], 0.3)]
    mixed = shardmill.mix(pairs, seed=1)
    sources = list(map(mixed.source, range(len(mixed))))
    expected = [datasets[dataset_index][index]["input_ids"].tolist() for dataset_index, index in sources]
    assert list_input_ids(mixed.__getitems__(range(len(mixed)))) == expected
    assert list_input_ids(pickle.loads(pickle.dumps(mixed))) == expected
    assert list_input_ids(shardmill.mix(pairs, seed=1)) == expected != list_input_ids(shardmill.mix(pairs, seed=2))
    assert {dataset_index for dataset_index, _ in sources[:20]} == {0, 1}


def test_mix_logs_the_repeat_count_of_each_dataset(datasets, caplog):
    shardmill.mix([(datasets[0], 1), (datasets[1], 1)])
    assert "50.0%  repeated 1.00 times  train tokens" in caplog.text
    assert f"50.0%  repeated {len(datasets[0]) / len(datasets[1]):.2f} times  validation tokens" in caplog.text


def test_examples_of_different_lengths_are_padded_into_one_batch(gpt2_release, datasets):
    texts = shardmill.open_release(gpt2_release.path).texts("train", max_length=20)
    mixed = shardmill.mix([(shardmill.mix([(datasets[0], 1), (datasets[2], 1)]), 1), (texts, 1)])
    items = mixed.__getitems__(range(40))
    assert {len(values) for item in items for values in item.values()} == {500}
    assert {item["attention_mask"].sum() for item in items} >= {20, 128, 500}
    assert all((item["labels"] != -100).sum() == item["attention_mask"].sum() for item in items)


def write_modified_tokenizer(tmp_path, **changes):
    directory = shutil.copytree(
        get_tokenizer_directory(), tmp_path / "tokenizer", ignore=shutil.ignore_patterns("*.safetensors")
    )
    spec = json.loads((directory / "tokenizer.json").read_text())
    (directory / "tokenizer.json").write_text(json.dumps({**spec, **changes}, indent=1))
    return str(directory)


@pytest.mark.parametrize("difference", ["vocabulary", "normalizer"])
def test_different_tokenizers_are_rejected(gpt2_release, datasets, tmp_path, difference):
    lowercasing = write_modified_tokenizer(tmp_path, normalizer={"type": "Lowercase"})
    tokenizer = get_tokenizer_directory(BERT) if difference == "vocabulary" else lowercasing
    other_dataset = shardmill.open_release(gpt2_release.path).texts("train", tokenizer, objective="causal")
    with pytest.raises(UsageError, match="the tokenizers differ") as error:
        shardmill.mix([(datasets[0], 1), (other_dataset, 1)])
    assert all(f"{Path(path).name} (" in str(error.value) for path in (tokenizer, get_tokenizer_directory()))


def test_same_tokenizer_with_different_serialization_is_accepted(project, datasets, tmp_path):
    project.write_shard("a.jsonl", make_pile_records(20))
    location = project.run_direct(tokenize={"tokenizer": write_modified_tokenizer(tmp_path)})
    other_dataset = shardmill.open_release(location).tokens("train", 128)
    assert other_dataset.tokenizer.sha256 != datasets[0].tokenizer.sha256
    assert len(shardmill.mix([(datasets[0], 1), (other_dataset, 1)])) == 2 * len(datasets[0])


def test_different_objectives_are_rejected(gpt2_release):
    release = shardmill.open_release(gpt2_release.path)
    pairs = [
        (release.texts("train", get_tokenizer_directory(BERT), objective=name), 1) for name in ("causal", "masked")
    ]
    with pytest.raises(UsageError, match="Pass the same `objective` to both"):
        shardmill.mix(pairs)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "1"])
def test_invalid_weight_is_rejected(datasets, weight):
    with pytest.raises(UsageError, match="takes pairs"):
        shardmill.mix([(datasets[0], weight)])


def test_parts_that_are_not_dataset_weight_pairs_are_rejected(datasets):
    for invalid_parts in ([], datasets, [([1, 2], 1)]):
        with pytest.raises(UsageError, match="takes pairs"):
            shardmill.mix(invalid_parts)
