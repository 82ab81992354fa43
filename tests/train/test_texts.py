import os
import pickle
import shutil
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import CorruptFileError, NotFoundError, UsageError
from shardmill.train.encoding import PrefixEncoder
from shardmill.train.tokenizer import load_user_tokenizer
from tests.support.data import GPT2, WORDS, get_tokenizer_directory, make_texts, make_writable
from tests.support.project import Project
from tests.train.support import BERT, flip_bit, list_input_ids, read_published_documents, run_forked_script

T5, ROBERTA, SMOL = "google-t5/t5-small", "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN_TEXTS = [
    *make_texts(30, max_words=200),
    "a" + " " * 900 + "b c",
    "数据" * 400,
    "x" * 300 + " y" * 99,
    "\ufeff\x00 end",
]
TEXT_WITH_SPECIAL_TOKENS = "before <|endoftext|> [SEP] [MASK] </s> <s> <mask> <pad> <|im_end|> after"
GPT2_EOS_ID = 50256


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("texts"))
    project.write_shard("a.jsonl", [{"text": text} for text in [*PLAIN_TEXTS, TEXT_WITH_SPECIAL_TOKENS]])
    tokenized = {
        name: project.build_release(tokenize={"tokenizer": get_tokenizer_directory(name)}) for name in (GPT2, BERT, T5)
    }
    return {**tokenized, None: project.build_release()}


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_causal_items_equal_the_published_ids_with_both_tokenizers_versions(releases, name):
    release = releases[name]
    code = """
import json, sys, shardmill
dataset = shardmill.open_release(sys.argv[1]).texts("train", max_length=10_000, objective="causal")
print(json.dumps([item["input_ids"].tolist() for item in dataset]))
"""
    actual = list_input_ids(shardmill.open_release(release.path).texts("train", max_length=10_000, objective="causal"))
    assert actual == run_forked_script(code, release.path) == read_published_documents(release)
    assert actual[-1].count(release.manifest["tokenizer"]["eos_id"]) == 1


def test_items_of_an_untokenized_release_match_transformers(releases):
    code = """
import json, sys, shardmill, tokenizers
from transformers import AutoTokenizer
release = shardmill.open_release(sys.argv[1])
texts, results = [document["text"] for document in release.documents()], []
tokenizer_list = [AutoTokenizer.from_pretrained(name) for name in sys.argv[2:]]
tokenizer_list[-1].backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
    single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
)
for tokenizer in tokenizer_list:
    expected = tokenizer(texts, truncation=True, max_length=24, split_special_tokens=True)["input_ids"]
    if not tokenizer.mask_token:
        expected = [[*ids, tokenizer.eos_token_id][:24] for ids in expected]
    results.append([expected, [item["input_ids"].tolist() for item in release.texts("train", tokenizer, 24)]])
print(json.dumps(results))
"""
    directories = map(get_tokenizer_directory, (BERT, ROBERTA, SMOL))
    for expected, actual in run_forked_script(code, releases[None].path, *directories):
        assert actual == expected


@cache
def get_encoder(name):
    return PrefixEncoder(load_user_tokenizer(get_tokenizer_directory(name)))


@given(
    name=st.sampled_from([GPT2, BERT, T5]),
    fragments=st.lists(st.sampled_from([*WORDS, " ", " ", "\n", " " * 70, "\xa0", "=" * 64, "e\u0301"]), min_size=100),
    id_count=st.integers(1, 40),
)
def test_prefix_encoding_matches_full_encoding(name, fragments, id_count):
    encoder, documents = get_encoder(name), [memoryview("".join(fragments).encode())]
    assert encoder.encode_prefixes(documents, id_count)[0] == encoder.encode_prefixes(documents, 10**6)[0][:id_count]


def test_document_order_is_kept_across_files_and_truncated_documents_have_no_eos(gpt2_release):
    actual = list_input_ids(shardmill.open_release(gpt2_release.path).texts("validation", max_length=40))
    assert actual == [ids[:40] for ids in read_published_documents(gpt2_release, "validation")]
    assert {ids[-1] == GPT2_EOS_ID for ids in actual} == {True, False}


@pytest.mark.parametrize("padding", ["longest", "max_length"])
def test_batch_is_padded_and_document_eos_stays_in_the_loss(gpt2_release, padding):
    documents = read_published_documents(gpt2_release)[:8]
    width = 500 if padding == "max_length" else max(map(len, documents))
    dataset = shardmill.open_release(gpt2_release.path).texts("train", max_length=500, padding=padding)
    for item, ids in zip(dataset.__getitems__(range(8)), documents, strict=True):
        padding_length = width - len(ids)
        assert {name: values.tolist() for name, values in item.items()} == {
            "input_ids": ids + [GPT2_EOS_ID] * padding_length,
            "attention_mask": [1] * len(ids) + [0] * padding_length,
            "labels": ids + [-100] * padding_length,
        }


def test_masked_items_have_cls_and_sep_and_no_special_ids_from_the_text(releases):
    dataset = shardmill.open_release(releases[BERT].path).texts("train", max_length=64)
    long_item, special_item = dataset.__getitems__([-3, -1])
    assert list(long_item) == ["input_ids", "attention_mask"]
    assert (len(long_item["input_ids"]), long_item["input_ids"][0], long_item["input_ids"][-1]) == (64, 101, 102)
    ids, length = special_item["input_ids"].tolist(), special_item["attention_mask"].sum()
    assert [token_id for token_id in ids[:length] if token_id in (0, 101, 102, 103)] == [101, 102]
    assert set(ids[length:]) == {0}


def test_cache_holds_one_copy_of_the_text_for_all_tokenizers(releases, cache_directory):
    for name, length in ((GPT2, 16), (BERT, 16), (GPT2, 99)):
        assert list_input_ids(shardmill.open_release(releases[name].path).texts("train", max_length=length))
    (entry,) = cache_directory.glob("*.entry")
    text = "".join([*PLAIN_TEXTS, TEXT_WITH_SPECIAL_TOKENS]).encode()
    assert entry.read_bytes()[: -8 * (len(PLAIN_TEXTS) + 2)] == text


def test_text_cache_reserves_and_uses_its_exact_size(gpt2_release, cache_directory, monkeypatch):
    totals, release = gpt2_release.manifest["splits"]["train"], shardmill.open_release(gpt2_release.path)
    required_bytes = totals["text_bytes"] + 8 * (totals["documents"] + len(release.list_files("text", "train")))
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", str(required_bytes - 1))
    with pytest.raises(UsageError, match=r"release\.dataset"):
        release.texts("train")
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", str(required_bytes))
    assert list_input_ids(release.texts("train"))
    assert sum(path.stat().st_size for path in cache_directory.glob("*.entry")) == required_bytes


def test_pickle_references_the_user_tokenizer_and_fails_without_its_cache_entry(releases, monkeypatch, tmp_path):
    dataset = shardmill.open_release(releases[None].path).texts("train", get_tokenizer_directory(BERT), 16)
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 2000
    assert list_input_ids(pickle.loads(pickled)) == list_input_ids(dataset)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "other_cache"))
    with pytest.raises(NotFoundError, match=r"Call `release\.texts` on this machine"):
        pickle.loads(pickled)


def test_forked_worker_tokenizes_after_its_parent_has(releases):
    code = """
import multiprocessing, sys, shardmill
dataset = shardmill.open_release(sys.argv[1]).texts("train", max_length=10_000)
def sum_ids():
    return sum(int(item["input_ids"].sum()) for item in dataset.__getitems__([*range(len(dataset))] * 40))
expected = sum_ids()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(sum_ids).get(60) == expected
"""
    subprocess.run([sys.executable, "-c", code, releases[GPT2].path], check=True)


def test_corrupt_text_file_is_rejected_and_not_cached(gpt2_release, tmp_path, cache_directory):
    release_copy = shutil.copytree(gpt2_release.path, tmp_path / "copy")
    flip_bit(release_copy / "text/train/00000.parquet")
    release = shardmill.open_release(release_copy)
    for read_document in (lambda: release.texts("train")[0], lambda: next(release.documents("train"))):
        with pytest.raises(CorruptFileError, match=r"00000\.parquet"):
            read_document()
    assert not [path for path in cache_directory.iterdir() if path.suffix in (".entry", ".partial")]
    os.truncate(make_writable(release_copy / "text/train/00001.parquet"), 50)
    with pytest.raises(CorruptFileError, match=r"00001\.parquet"):
        release.texts("train")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (None, {}, "without `tokenize`"),
        (None, {"tokenizer": object()}, "not a fast tokenizer"),
        (BERT, {"max_length": 2}, "max_length: .* at least 3"),
        (BERT, {"padding": True}, "'longest' or 'max_length'"),
    ],
)
def test_invalid_argument_raises_usage_error(releases, name, arguments, message):
    with pytest.raises(UsageError, match=message):
        shardmill.open_release(releases[name].path).texts("train", **arguments)


def test_missing_library_is_reported_and_tokens_does_not_need_it(gpt2_release, monkeypatch):
    for library in ("tokenizers", "transformers"):
        monkeypatch.setitem(sys.modules, library, None)
    release = shardmill.open_release(gpt2_release.path)
    assert len(release.tokens("train", 8)[0]["labels"]) == 8
    with pytest.raises(UsageError, match="pip install tokenizers"):
        release.texts("train")
    with pytest.raises(UsageError, match="pip install transformers"):
        release.tokenizer()
