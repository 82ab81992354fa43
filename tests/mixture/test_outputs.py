"""A mixture through the commands and Airflow, read by other projects' readers, and trained on."""

import re

import pytest
import yaml

from tests.mixture.support import build_source, make_mix_settings
from tests.support.data import get_llama_style_directory, make_texts
from tests.support.project import BuiltRelease, Project
from tests.support.servers import ROOT
from tests.train.support import run_forked_script
from tests.train.test_recipes import expand_megatron_command

READ_SCRIPT = """
import glob, json, sys
import numpy as np, shardmill, torch, transformers
from datasets import load_dataset
from datatrove.utils.dataset import DatatroveFileDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset

release, nanotron = sys.argv[1], []
tokenizer, dataset = transformers.AutoTokenizer.from_pretrained(release + "/tokenizer"), load_dataset(release)
for path in sorted(glob.glob(release + "/nanotron/train/*.ds")):
    *ends, token_count = np.fromfile(path + ".index", "<u8").tolist()
    ids = DatatroveFileDataset(path, token_count - 1, 2)[0]["input_ids"].numpy()
    nanotron += [document.tolist() for document in np.split(ids, ends)]
files = [IndexedDataset(path[:-4]) for path in sorted(glob.glob(release + "/megatron/train/*.bin"))]

torch.set_num_threads(1)
transformers.set_seed(0)
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer), hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
arguments = transformers.TrainingArguments(sys.argv[2], max_steps=40, learning_rate=0.01, logging_steps=5, use_cpu=True)
data = shardmill.open_release(release).tokens("train", seq_len=32)
trainer = transformers.Trainer(transformers.LlamaForCausalLM(config), arguments, train_dataset=data)
trainer.train()
print("\\n" + json.dumps({
    "columns": dataset.column_names,
    "texts": list(dataset["train"]["text"]),
    "expected": [[*ids, tokenizer.eos_token_id] for ids in tokenizer(list(dataset["train"]["text"]))["input_ids"]],
    "megatron": [file[index].tolist() for file in files for index in range(len(file))],
    "nanotron": nanotron,
    "parquet_tokens": list(load_dataset(release, "parquet_tokens", split="train")["input_ids"]),
    "jsonl": list(load_dataset("json", data_files=release + "/jsonl/train/*", split="train")["text"]),
    "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
}))
"""


@pytest.fixture(scope="module")
def mixture_project(tmp_path_factory):
    project, tokenize = Project(tmp_path_factory.mktemp("mixture")), get_llama_style_directory()
    build_source(project, "web", {"train": make_texts(600, 1), "validation": make_texts(20, 2)}, tokenize=tokenize)
    build_source(project, "code", {"train": make_texts(50, 3), "validation": make_texts(20, 4)})
    publish = {"formats": ["jsonl", "parquet_tokens", "nanotron"], "shard_size": "30kB"}
    weights = {"web": 70, "code": {"weight": 30, "max_repeats": 4}}
    project.write_corpus_file(**make_mix_settings(50_000, weights, tokenize=tokenize, publish=publish))
    return project


@pytest.fixture(scope="module")
def release(mixture_project):
    """Built by its DAG, with one task for each item."""
    result = mixture_project.run_command("run", mixture_project.corpus_file, env={"SHARDMILL_BATCH_BYTES": "25kB"})
    return BuiltRelease(result.stdout.strip())


@pytest.mark.slow
def test_every_reader_gets_the_same_documents_and_a_model_learns_from_them(release, tmp_path):
    result = run_forked_script(READ_SCRIPT, release.path, tmp_path)
    assert result["columns"] == {key: ["text", "mix_source"] for key in ("train", "validation_web", "validation_code")}
    assert result["megatron"] == result["nanotron"] == result["parquet_tokens"] == result["expected"]
    assert result["jsonl"] == result["texts"] == release.read_texts()
    assert result["losses"][-1] < result["losses"][0] / 2


def test_dag_and_direct_give_the_same_files(mixture_project, release):
    corpus_file = mixture_project.directory / "direct.yaml"
    corpus_file.write_text(mixture_project.corpus_file.read_text().replace("store: store", "store: direct"))
    direct = BuiltRelease(mixture_project.run_command("run", corpus_file, "--direct").stdout.strip())
    assert (direct.version, direct.manifest["files"]) == (release.version, release.manifest["files"])


def test_report_card_and_summary_show_the_table(mixture_project, release):
    web = release.manifest["mix"]["web"]
    cells = ["web", "70", r"\d\d.\d%", f"{web['tokens']:,}", str(web["documents"]), f"{web['repeats']:.2f}", "web/all/"]
    pages = [(release.path / name).read_text() for name in ("README.md", "report.html")]
    for text in (*pages, mixture_project.run_command("show", release.path).stdout):
        assert re.search(r"(\s|\||<[^>]+>)+".join(cells), text)


@pytest.mark.slow
def test_megatron_command_evaluates_on_every_source(release):
    splits = {argument.split("/")[-2] for argument in expand_megatron_command(release) if "/megatron/" in argument}
    assert splits == {"train", "validation_web", "validation_code"}


def test_check_prints_the_table_and_builds_nothing(mixture_project):
    corpus_file = mixture_project.directory / "check.yaml"
    text = mixture_project.corpus_file.read_text().replace("store: store", "store: checked")
    corpus_file.write_text(text)
    lines = mixture_project.run_command("check", corpus_file).stdout.splitlines()
    assert re.fullmatch(r"web +70 +70.0% +35,000 +[\d,]+ +0\.\d\d +1 +1 +copied", lines[1])
    assert re.fullmatch(r"code +30 +30.0% +15,000 +~[\d,]+ +~2\.\d\d +4 +1 +re-tokenized \(other tokenizer\)", lines[2])
    corpus_file.write_text(text.replace("tokens: 50000", "tokens: 1M"))
    result = mixture_project.run_command("check", corpus_file, expected_status=2)
    assert "700,000" in result.stdout and "mix.sources.web: has" in result.stderr
    corpus_file.write_text(text.replace("max_repeats: 4", "max_repeats: 1"))
    last_line = mixture_project.run_command("check", corpus_file).stdout.splitlines()[-1]
    assert re.match(r"mix.sources.code: has [\d,]+ tokens by estimate, .* max_repeats from 1 to 3", last_line)
    assert not (mixture_project.directory / "checked").exists()


def test_example_of_the_docs_builds(project):
    settings = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/mixtures.md").read_text(), re.S)[1])
    for index, (name, partition) in enumerate([("fineweb", "1"), ("stack", None), ("books", None)]):
        build_source(project, name, make_texts(99, index), partition, store="data")
    settings["mix"]["tokens"] = 1000
    assert list(project.build_release(**settings, source=None).manifest["mix"]) == ["web", "code", "books"]
