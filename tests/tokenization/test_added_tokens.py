"""Tokens that only a tokenizer's configuration files declare, compared with AutoTokenizer."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.common.errors import UsageError
from shardmill.tokenization.files import resolve_tokenizer
from tests.support.data import GPT2, get_tokenizer_directory
from tests.support.hub import run_hub
from tests.support.project import BuiltRelease, Project
from tests.tokenization.test_ids import EOS_IDS
from tests.train.support import run_forked_script

BERT, T5 = "google-bert/bert-base-uncased", "google-t5/t5-small"
CONFIG, SPECIAL_MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
DOCUMENTS = ["a <new> b<new>c  <other>  d", "<new>", "zork Zork zorks azork ZORK.", "<other>\n<end> <pad2> <image> the"]


def make_decoder(first_id, *tokens):
    entries = [{"content": token} if isinstance(token, str) else token for token in tokens]
    return {"added_tokens_decoder": {str(first_id + index): entry for index, entry in enumerate(entries)}}


def make_flagged_tokens(first_id):
    return make_decoder(
        first_id,
        {"content": "<new>", "lstrip": True, "normalized": False},
        {"content": "<other>", "rstrip": True},
        {"content": "zork", "single_word": True, "normalized": True},
    )


#: By case, the base tokenizer and the files' content. Under tokenizer.json are entries appended to `added_tokens`.
CASES = {
    "decoder": (GPT2, {CONFIG: make_decoder(50257, "<new>", "<other>")}),
    "model_class": (
        GPT2,
        {CONFIG: {**make_decoder(50256, "<|endoftext|>", "<new>"), "tokenizer_class": "GPT2Tokenizer"}},
    ),
    "flags_bpe": (GPT2, {CONFIG: make_flagged_tokens(50257)}),
    "flags_wordpiece": (BERT, {CONFIG: make_flagged_tokens(30522)}),
    "flags_unigram": (T5, {CONFIG: make_flagged_tokens(32100)}),
    "token_of_the_model": (GPT2, {CONFIG: make_decoder(50257, "or", "<new>")}),
    "id_gaps": (
        GPT2,
        {CONFIG: {"added_tokens_decoder": {"100000": {"content": "<new>"}, "60000": {"content": "zork"}}}},
    ),
    "id_gap_in_tokenizer_json": (GPT2, {"tokenizer.json": [(60000, "<new>")], CONFIG: make_decoder(60001, "zork")}),
    "model_class_with_both_sources": (
        GPT2,
        {
            "tokenizer.json": [(50257, "<new>")],
            CONFIG: {**make_decoder(50256, "<|endoftext|>", "<new>", "zork"), "tokenizer_class": "GPT2Tokenizer"},
        },
    ),
    "flag_override": (GPT2, {"tokenizer.json": [(50257, "<new>")], CONFIG: make_flagged_tokens(50257)}),
    "special_flag": (GPT2, {CONFIG: make_decoder(50257, {"content": "<other>", "special": True}, "<new>")}),
    "role_makes_special": (GPT2, {CONFIG: {**make_decoder(50257, "<pad2>", "<new>"), "pad_token": "<pad2>"}}),
    "roles_only": (
        GPT2,
        {
            CONFIG: {
                "image_token": "<image>",
                "additional_special_tokens": ["<other>"],
                "pad_token": {"__type": "AddedToken", "content": "<pad2>", "lstrip": True},
                "eos_token": "<end>",
                "add_bos_token": False,
            }
        },
    ),
    "extra_list": (GPT2, {CONFIG: {**make_decoder(50257, "<new>"), "extra_special_tokens": ["<other>", "<image>"]}}),
    "extra_mapping": (GPT2, {CONFIG: {"extra_special_tokens": {"image_token": "<image>"}, "pad_token": "<pad2>"}}),
    "legacy_files": (
        GPT2,
        {
            ADDED: {"<new>": 50258, "<end>": 50257},
            SPECIAL_MAP: {
                "eos_token": "<end>",
                "pad_token": {"content": "<pad2>", "rstrip": True},
                "additional_special_tokens": ["<other>"],
            },
        },
    ),
    "decoder_hides_legacy_files": (
        GPT2,
        {CONFIG: make_decoder(50257, "zork"), ADDED: {"<new>": 50257}, SPECIAL_MAP: {"pad_token": "<pad2>"}},
    ),
    "beyond_uint16": (GPT2, {CONFIG: make_decoder(50257, *(f"<t{index}>" for index in range(15_300)), "<new>")}),
}

TRANSFORMERS_SCRIPT = """
import json, sys
import shardmill
from transformers import AutoTokenizer

documents, results = json.loads(sys.argv[1]), {}

def describe_tokenizer(directory):
    tokenizer = AutoTokenizer.from_pretrained(directory, split_special_tokens=True)
    return {
        "ids": [[*ids, tokenizer.eos_token_id] for ids in tokenizer(documents, add_special_tokens=False)["input_ids"]],
        "added": {token_id: token.__getstate__() for token_id, token in tokenizer.added_tokens_decoder.items()},
        "vocab_size": len(tokenizer),
    }

for case, (directory, release) in json.loads(sys.argv[2]).items():
    results[case] = {"source": describe_tokenizer(directory), "published": describe_tokenizer(release + "/tokenizer")}
    if case == "flags_bpe":
        dataset = shardmill.open_release(release).texts("train", directory)
        results[case]["texts"] = [dataset[index]["input_ids"].tolist() for index in range(len(dataset))]
print(json.dumps(results))
"""


def write_tokenizer(directory, base, files):
    spec = json.loads(Path(get_tokenizer_directory(base), "tokenizer.json").read_text())
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    for token_id, content in files.get("tokenizer.json", []):
        spec["added_tokens"].append({"id": token_id, "content": content, **flags})
    eos = {GPT2: "<|endoftext|>", BERT: "[SEP]", T5: "</s>"}[base]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": eos, **files.get(CONFIG, {})}
    directory.mkdir()
    for name, content in {**files, "tokenizer.json": spec, CONFIG: config}.items():
        (directory / name).write_text(json.dumps(content))
    return str(directory)


@pytest.fixture(scope="module")
def locations(tmp_path_factory):
    """By case, the tokenizer's directory and the release made with it."""
    project = Project(tmp_path_factory.mktemp("added_tokens"))
    project.write_shard("a.jsonl", DOCUMENTS)
    directories = {case: write_tokenizer(project.directory / case, *CASES[case]) for case in CASES}
    return {case: (directory, project.run_direct(tokenize=directory)) for case, directory in directories.items()}


@pytest.fixture(scope="module")
def transformers_results(locations):
    return run_forked_script(TRANSFORMERS_SCRIPT, json.dumps(DOCUMENTS), json.dumps(locations))


@pytest.mark.parametrize("case", CASES)
def test_token_files_hold_the_ids_of_auto_tokenizer(locations, transformers_results, case):
    release, expected = BuiltRelease(locations[case][1]), transformers_results[case]["source"]
    stored_ids = np.fromfile(release.path / "megatron/train/00000.bin", release.manifest["tokenizer"]["dtype"])
    assert stored_ids.tolist() == [token_id for ids in expected["ids"] for token_id in ids]
    assert release.manifest["tokenizer"]["vocab_size"] == expected["vocab_size"]


@pytest.mark.parametrize("case", CASES)
def test_published_tokenizer_has_the_same_tokens_flags_and_ids(transformers_results, case):
    assert transformers_results[case]["published"] == transformers_results[case]["source"]


@pytest.mark.parametrize("case", ["flags_bpe", "legacy_files", "beyond_uint16"])
def test_texts_yields_the_ids_of_auto_tokenizer_without_transformers(locations, transformers_results, case):
    directory, release = locations[case]
    dataset = shardmill.open_release(release).texts("train", directory)
    actual = [dataset[index]["input_ids"].tolist() for index in range(len(dataset))]
    assert actual == transformers_results[case]["source"]["ids"]


def test_texts_yields_the_ids_of_auto_tokenizer_with_transformers(transformers_results):
    assert transformers_results["flags_bpe"]["texts"] == transformers_results["flags_bpe"]["source"]["ids"]


@pytest.mark.parametrize("name", EOS_IDS)
def test_complete_tokenizer_json_is_published_unchanged(name):
    _, files = resolve_tokenizer(name)
    assert files["tokenizer.json"] == Path(get_tokenizer_directory(name), "tokenizer.json").read_bytes()


def test_hub_tokenizer_gets_its_added_tokens_online_and_from_the_cache(project):
    project.write_shard("a.jsonl", ["<new>"])
    files = {path.name: path.read_bytes() for path in Path(get_tokenizer_directory()).glob("*.json")}
    with run_hub() as hub:
        hub.add_commit("me/model", {**files, ADDED: b'{"<new>": 50257}'})
        for offline in ("0", "1"):
            corpus = project.write_corpus_file(tokenize="me/model", store=f"store{offline}")
            environment = {**hub.make_environment(project.directory), "HF_HUB_OFFLINE": offline}
            release = BuiltRelease(project.run_command("run", corpus, "--direct", env=environment).stdout.strip())
            assert np.fromfile(release.path / "megatron/train/00000.bin", "uint16").tolist() == [50257, 50256]


def test_new_token_that_would_share_an_id_is_rejected(tmp_path):
    model = {"type": "WordLevel", "vocab": {"<unk>": 0, "word": 2}, "unk_token": "<unk>"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": model}))
    (tmp_path / CONFIG).write_text(json.dumps({"eos_token": "<end>"}))
    with pytest.raises(UsageError, match="'<end>' would share the id 2"):
        resolve_tokenizer(str(tmp_path))


def test_decoder_whose_ids_depend_on_the_tokenizer_class_is_rejected(tmp_path):
    config = {**make_decoder(50258, "zork"), "tokenizer_class": "GPT2Tokenizer"}
    directory = write_tokenizer(tmp_path / "tokenizer", GPT2, {"tokenizer.json": [(50257, "<new>")], CONFIG: config})
    with pytest.raises(UsageError, match="adds 'zork', but its added_tokens_decoder omits '<new>'"):
        resolve_tokenizer(directory)
