"""Token files, read by each format's own reader and compared with tokenizers 0.23."""

import json
import random
from pathlib import Path

import pytest

from shardmill.common.errors import UsageError
from tests.support.data import GPT2, PILE_FIELDS, get_tokenizer_directory, make_pile_records, make_texts
from tests.support.project import Project
from tests.train.support import read_published_ids, run_forked_script

EOS_IDS = {
    GPT2: 50256,
    "EleutherAI/pythia-70m": 0,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 2,
    "google-bert/bert-base-uncased": 102,
    "FacebookAI/roberta-base": 2,
    "FacebookAI/xlm-roberta-base": 2,
    "google-t5/t5-small": 1,
}
TEXT_WITH_SPECIAL_TOKENS = "a <|endoftext|> b </s> c [SEP] d <|im_end|> e <s><pad>[CLS]<mask>"
rng = random.Random(0)
FRAGMENTS = [*"aZ09 .'\n\t\r-_é\u0301ß中文я\u200b\u00a0\u3000🙂", "'s", "'LL", "   ", " " * 30, "\n\n", "12345", " the"]
DOCUMENTS = [*make_texts(30), *("x" + "".join(rng.choices(FRAGMENTS, k=80)) for _ in range(200))]

READ_IDS_SCRIPT = """
import glob, json, sys
import tokenizers, transformers
from megatron.core.datasets.indexed_dataset import IndexedDataset

assert tokenizers.__version__.startswith("0.")
documents, results = json.load(open(sys.argv[1])), {}
for name, (original, release) in json.loads(sys.argv[2]).items():
    files = [IndexedDataset(path[:-4]) for path in sorted(glob.glob(release + "/megatron/train/*.bin"))]
    reference = tokenizers.Tokenizer.from_file(original + "/tokenizer.json")
    auto = transformers.AutoTokenizer.from_pretrained(release + "/tokenizer")
    reference.no_truncation()
    results[name] = {
        "stored": [file[index].tolist() for file in files for index in range(len(file))],
        "reference": [encoding.ids for encoding in reference.encode_batch(documents, add_special_tokens=False)],
        "auto": auto(documents, add_special_tokens=False)["input_ids"],
        "eos": auto.eos_token_id,
        "special": sorted(set(auto.all_special_ids) - {auto.unk_token_id}),
    }
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def reader_results(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ids"))
    shard = project.write_shard("a.json", json.dumps([*DOCUMENTS, TEXT_WITH_SPECIAL_TOKENS]).encode())
    releases = {
        name: (get_tokenizer_directory(name), project.run_direct(tokenize=name, publish={"shard_size": "20kB"}))
        for name in EOS_IDS
    }
    return run_forked_script(READ_IDS_SCRIPT, shard, json.dumps(releases))


@pytest.mark.parametrize("name", EOS_IDS)
def test_each_document_has_its_ids_and_one_eos(reader_results, name):
    result = reader_results[name]
    assert result["stored"][:-1] == [[*ids, EOS_IDS[name]] for ids in result["reference"][:-1]]


@pytest.mark.parametrize("name", EOS_IDS)
def test_published_tokenizer_produces_the_same_ids_and_eos(reader_results, name):
    result = reader_results[name]
    assert (result["auto"][:-1], result["eos"]) == (result["reference"][:-1], EOS_IDS[name])


@pytest.mark.parametrize("name", EOS_IDS)
def test_special_token_strings_in_text_are_encoded_as_plain_text(reader_results, name):
    *ids, last_id = reader_results[name]["stored"][-1]
    assert last_id == EOS_IDS[name]
    assert not {EOS_IDS[name], *reader_results[name]["special"]} & set(ids)


def test_truncation_padding_and_dropout_in_tokenizer_json_are_ignored(project):
    spec = json.loads(Path(get_tokenizer_directory(), "tokenizer.json").read_text())
    spec["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    spec["padding"] = {
        "strategy": {"Fixed": 512},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "!",
    }
    spec["model"]["dropout"] = 0.5
    spec["added_tokens"][0]["special"] = False
    (project.directory / "modified.json").write_text(json.dumps(spec))
    project.write_shard("a.jsonl", [*DOCUMENTS, TEXT_WITH_SPECIAL_TOKENS])
    expected = read_published_ids(project.build_release(tokenize=get_tokenizer_directory()))
    assert read_published_ids(project.build_release(tokenize="modified.json")) == expected


def write_word_tokenizer(project, vocab_size):
    vocab = {"<unk>": 0, "</s>": 1, **{f"w{token_id}": token_id for token_id in range(2, vocab_size)}}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": token_id, "content": token, "special": True, **flags} for token_id, token in enumerate(["<unk>", "</s>"])
    ]
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"}
    spec = {"version": "1.0", "added_tokens": added, "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    (project.directory / "words.json").write_text(json.dumps(spec))
    return "words.json"


@pytest.mark.parametrize(("vocab_size", "dtype"), [(65_499, "uint16"), (65_500, "int32"), (70_000, "int32")])
def test_dtype_fits_the_vocabulary(project, vocab_size, dtype):
    project.write_shard("a.jsonl", [f"w2 </s> w{vocab_size - 1}"])
    release = project.build_release(tokenize=write_word_tokenizer(project, vocab_size))
    assert (release.manifest["tokenizer"]["dtype"], read_published_ids(release)) == (dtype, [2, 0, vocab_size - 1, 1])


def test_document_of_64_mb_is_not_split_across_files(project):
    project.write_shard("a.jsonl.zst", ["a", " the mill" * 7_200_000, "a"])
    release = project.build_release(tokenize=get_tokenizer_directory(), publish={"shard_size": "10MB"})
    files = [file for file in release.manifest["files"] if file["path"].endswith(".bin")]
    assert [(file["documents"], file["tokens"]) for file in files] == [(1, 2), (1, 14_400_001), (1, 2)]


@pytest.mark.parametrize(
    ("tokenize", "cause"),
    [
        ({"eos": "<end>"}, "'<end>' is not a single token"),
        ({"eos": "."}, "also produces '.' for ordinary text"),
        ({"tokenizer": "./missing"}, "found no tokenizer.json"),
        ({"tokenizer": "raw/a.jsonl"}, "is not a Hugging Face tokenizer"),
    ],
)
def test_invalid_tokenizer_setting_raises_usage_error(project, tokenize, cause):
    project.write_shard("a.jsonl", ["One. Two"])
    with pytest.raises(UsageError, match=cause):
        project.build_release(tokenize={"tokenizer": get_tokenizer_directory(), **tokenize})


READ_FORMATS_SCRIPT = """
import glob, json, sys
import numpy as np, transformers
from datasets import load_dataset
from datatrove.utils.dataset import DatatroveFileDataset

release = sys.argv[1]
decode = transformers.AutoTokenizer.from_pretrained(release + "/tokenizer").decode
nanotron = []
for path in sorted(glob.glob(release + "/nanotron/train/*.ds")):
    *ends, token_count = np.fromfile(path + ".index", "<u8").tolist()
    ids = DatatroveFileDataset(path, token_count - 1, 2)[0]["input_ids"].numpy()
    nanotron += map(decode, np.split(ids, ends))
print(json.dumps({
    "text": list(load_dataset(release, split="train")),
    "streamed": list(load_dataset(release, split="train", streaming=True)),
    "jsonl": list(load_dataset("json", data_files=release + "/jsonl/train/*", split="train")),
    "parquet_tokens": [decode(ids) for ids in load_dataset(release, "parquet_tokens", split="train")["input_ids"]],
    "nanotron": nanotron,
}))
"""


def test_each_format_round_trips_the_text(project):
    records = make_pile_records(300)
    project.write_shard("a.jsonl", records)
    publish = {"formats": ["jsonl", "parquet_tokens", "nanotron"], "shard_size": "20kB"}
    location = project.run_direct(schema=PILE_FIELDS, tokenize=get_tokenizer_directory(), publish=publish)
    result = run_forked_script(READ_FORMATS_SCRIPT, location)
    assert result["text"] == result["streamed"] == result["jsonl"] == [{**record, "extra": None} for record in records]
    assert result["parquet_tokens"] == result["nanotron"] == [record["text"] + "<|endoftext|>" for record in records]
