"""`tokenize.bos` and `tokenize.special_tokens`, compared with tokenizers 0.23."""

import json
from pathlib import Path

import pytest

import shardmill
from shardmill.common.errors import UsageError
from tests.support.data import (
    GPT2,
    get_llama_style_directory,
    get_small_tokenizer_directory,
    get_tokenizer_directory,
    make_texts,
)
from tests.support.project import Project
from tests.tokenization.test_ids import EOS_IDS, TEXT_WITH_SPECIAL_TOKENS
from tests.train.support import BERT, list_input_ids, run_forked_script

ROBERTA = "FacebookAI/roberta-base"
#: Documents of under a kilobyte are encoded joined, and longer ones separately.
TEXTS = {"short": make_texts(200, max_words=9), "long": make_texts(20, max_words=2000)}
SPECIAL_TEXTS = [TEXT_WITH_SPECIAL_TOKENS, "<|endoftext|>", "</s></s> a", "<s>b[SEP]", "<extra_id_3> c", *make_texts(9)]
REFERENCE_SCRIPT = """
import glob, json, sys
import tokenizers, transformers
from megatron.core.datasets.indexed_dataset import IndexedDataset

results = {}
for name, (original, release, texts, adds_tokens) in json.load(open(sys.argv[1])).items():
    files = [IndexedDataset(path[:-4]) for path in sorted(glob.glob(release + "/megatron/train/*.bin"))]
    reference = tokenizers.Tokenizer.from_file(original + "/tokenizer.json")
    reference.no_truncation()
    auto = transformers.AutoTokenizer.from_pretrained(release + "/tokenizer")
    results[name] = {
        "stored": [file[index].tolist() for file in files for index in range(len(file))],
        "reference": [item.ids for item in reference.encode_batch(texts, add_special_tokens=adds_tokens)],
        "auto": auto(texts, add_special_tokens=adds_tokens)["input_ids"],
    }
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def reference_results(tmp_path_factory):
    project, cases = Project(tmp_path_factory.mktemp("special")), {}
    for name, texts in TEXTS.items():
        project.write_shard("a.jsonl", texts)
        directory = get_llama_style_directory()
        cases[name] = directory, project.run_direct(tokenize=directory), texts, True
    project.write_shard("a.jsonl", SPECIAL_TEXTS)
    for name in EOS_IDS:
        location = project.run_direct(tokenize={"tokenizer": name, "special_tokens": "parse"})
        cases[name] = get_tokenizer_directory(name), location, SPECIAL_TEXTS, False
    (project.directory / "cases.json").write_text(json.dumps(cases))
    return run_forked_script(REFERENCE_SCRIPT, project.directory / "cases.json")


@pytest.mark.parametrize("name", TEXTS)
def test_llama_style_tokenizer_gets_one_bos_by_default(reference_results, name):
    result = reference_results[name]
    assert result["stored"] == [[*ids, 1256] for ids in result["reference"]]
    assert {(ids[0], ids.count(1257)) for ids in result["stored"]} == {(1257, 1)}
    assert result["auto"] == result["reference"]


@pytest.mark.parametrize("name", EOS_IDS)
def test_parse_gives_the_ids_of_the_tokenizer_library(reference_results, name):
    result = reference_results[name]
    assert result["stored"] == [[*ids, EOS_IDS[name]] for ids in result["reference"]]
    assert result["auto"] == result["reference"]


def read_ids(release):
    return list_input_ids(shardmill.open_release(release.path).tokens(seq_len=release.manifest["files"][1]["tokens"]))[
        0
    ]


@pytest.mark.parametrize(
    ("name", "bos", "expected_id"),
    [
        (GPT2, True, 50256),
        (GPT2, "TRUE", 50256),
        (GPT2, "!", 0),
        (BERT, True, 101),
        (ROBERTA, True, 0),
        (ROBERTA, "auto", None),
        ("llama", "auto", 1257),
        ("llama", "<|endoftext|>", 1256),
        ("llama", False, None),
        ("llama", "no", None),
        (GPT2, "none", None),
    ],
)
def test_manifest_tokens_and_texts_follow_bos(project, name, bos, expected_id):
    project.write_shard("a.jsonl", ["the mill <s>"])
    directory = get_llama_style_directory() if name == "llama" else get_tokenizer_directory(name)
    plain_ids = read_ids(project.build_release(tokenize={"tokenizer": directory, "bos": False}))
    release = project.build_release(tokenize={"tokenizer": directory, "bos": bos})
    expected = plain_ids if expected_id is None else [expected_id, *plain_ids]
    assert (release.manifest["tokenizer"]["bos_id"], read_ids(release)) == (expected_id, expected)
    assert list_input_ids(shardmill.open_release(release.path).texts(objective="causal")) == [expected]


def test_masked_texts_of_another_tokenizer_keep_their_cls(project):
    project.write_shard("a.jsonl", ["the mill"])
    location = project.run_direct(tokenize={"tokenizer": get_llama_style_directory(), "bos": False})
    assert list_input_ids(shardmill.open_release(location).texts(tokenizer=get_tokenizer_directory(BERT)))[0][0] == 101


def test_texts_follow_parse(project):
    project.write_shard("a.jsonl", ["a<|endoftext|>b"])
    release = project.build_release(tokenize={"tokenizer": get_tokenizer_directory(), "special_tokens": "parse"})
    assert (
        list_input_ids(shardmill.open_release(release.path).texts()) == [read_ids(release)] == [[64, 50256, 65, 50256]]
    )


def test_token_budget_counts_bos(project):
    project.write_shard("a.jsonl", list("abcdefghij"))
    release = project.build_release(tokenize=get_llama_style_directory(), subset={"method": "head", "tokens": 12})
    assert (release.counts["published"], release.manifest["splits"]["train"]["tokens"]) == (4, 12)


def test_default_values_change_no_version_and_others_do(project):
    project.write_shard("a.jsonl", ["a"])
    options = [{}, {"bos": "auto", "special_tokens": "escape"}, {"bos": False}, {"special_tokens": "parse"}]
    releases = [
        project.build_release(tokenize={"tokenizer": get_small_tokenizer_directory(), **item}) for item in options
    ]
    assert releases[0].version == releases[1].version
    assert len({release.version for release in releases}) == 3


@pytest.mark.parametrize(
    ("name", "bos", "cause"),
    [
        ("google-t5/t5-small", True, "declares no BOS token"),
        (GPT2, "<bos>", "'<bos>' is not a single token"),
        (GPT2, 1, "'1' is an ordinary word or number"),
        (BERT, ["CLS"], "Put a token with brackets in quotes"),
    ],
)
def test_invalid_bos_is_refused(project, name, bos, cause):
    project.write_shard("a.jsonl", ["a"])
    with pytest.raises(UsageError, match=f"tokenize.bos: .*{cause}"):
        project.build_release(tokenize={"tokenizer": get_tokenizer_directory(name), "bos": bos})
    assert not Path(project.store, "releases").exists()
