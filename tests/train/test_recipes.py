"""The printed Megatron-LM command and Nanotron config."""

import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from shardmill.release.usage import make_usage_snippets
from tests.support.data import GPT2, get_tokenizer_directory, make_pile_records
from tests.support.project import BuiltRelease, Project
from tests.train.support import BERT, read_published_ids, run_program

SEQUENCE_LENGTH, SAMPLE_COUNT = 128, 1500
CASES = ("validation", "train_only", "test_only")


def expand_megatron_command(release):
    stub = f"MODEL_ARGS='--seq-length {SEQUENCE_LENGTH}'\ntorchrun() {{ printf '%s\\n' \"$@\"; }}\n"
    script = stub + make_usage_snippets(release.manifest, str(release.path))["Megatron-LM"][1]
    return subprocess.check_output(["bash", "-euc", script], text=True).splitlines()


def parse_nanotron_recipe(manifest, location):
    config = yaml.safe_load(make_usage_snippets(manifest, str(location))["Nanotron"][1])
    return config, config["data_stages"][0]["data"]["dataset"]


@pytest.fixture(scope="module")
def releases(gpt2_release, tmp_path_factory):
    """Several files of unequal size per split. One release is moved, and its source tokenizer deleted."""
    project = Project(tmp_path_factory.mktemp("recipes"))
    project.write_shard("a.jsonl", make_pile_records(200))
    publish = {"shard_size": "20kB", "formats": ["nanotron"]}
    shutil.copy(Path(get_tokenizer_directory(BERT), "tokenizer.json"), project.directory / "bert.json")
    train_only = project.build_release(tokenize="bert.json", publish=publish)
    (project.directory / "bert.json").unlink()
    return {
        "validation": gpt2_release,
        "train_only": BuiltRelease(shutil.move(train_only.path, project.directory / "it's $moved")),
        "test_only": project.build_release(
            tokenize=get_tokenizer_directory("FacebookAI/xlm-roberta-base"), splits={"test": "10%"}, publish=publish
        ),
    }


@pytest.fixture(scope="module")
def results(releases, tmp_path_factory):
    cases = {
        case: {
            "megatron": expand_megatron_command(release),
            "nanotron": parse_nanotron_recipe(release.manifest, release.path)[1],
        }
        for case, release in releases.items()
    }
    request_path = tmp_path_factory.mktemp("trainer") / "request.json"
    request_path.write_text(json.dumps({"cases": cases, "sample_count": SAMPLE_COUNT}))
    return run_program("recipes.py", request_path)


@pytest.mark.parametrize(
    ("case", "split", "split_index"), [*((case, "train", 0) for case in CASES), ("validation", "validation", 1)]
)
def test_megatron_samples_every_token_evenly_over_several_epochs(releases, results, case, split, split_index):
    published = Counter(read_published_ids(releases[case], split))
    sampled = {int(token): count for token, count in results[case]["megatron"]["token_counts"][split_index].items()}
    epoch_count = SAMPLE_COUNT * SEQUENCE_LENGTH / published.total()
    assert epoch_count > 3
    assert sampled.keys() == published.keys()
    assert sampled == pytest.approx({token: count * epoch_count for token, count in published.items()}, rel=0.3)
    assert results[case]["megatron"]["eos_id"] == releases[case].manifest["tokenizer"]["eos_id"]


@pytest.mark.parametrize("case", CASES)
def test_megatron_evaluates_only_with_a_validation_split(results, case):
    """Megatron-LM runs validation whenever `eval_iters` is positive, with or without a dataset."""
    result = results[case]["megatron"]
    assert (result["eval_iters"] > 0) == (result["token_counts"][1] is not None) == (case == "validation")


@pytest.mark.parametrize("case", CASES)
def test_nanotron_recipe_meets_the_assertions_of_its_config_and_reads_the_ids(releases, results, case):
    release, result = releases[case], results[case]["nanotron"]
    config, dataset = parse_nanotron_recipe(release.manifest, release.path)
    assert config["model"]["model_config"]["vocab_size"] == dataset["vocab_size"] == result["vocab_size"]
    assert config["tokenizer"]["tokenizer_name_or_path"] == dataset["tokenizer_name"] == f"{release.path}/tokenizer"
    assert not list(release.path.rglob("*.metadata")), "Nanotron would require the tokenizer name in it"
    assert (result["ids"], result["eos_id"]) == (
        read_published_ids(release)[:10],
        release.manifest["tokenizer"]["eos_id"],
    )


def test_nanotron_metadata_names_a_hub_tokenizer_and_the_recipe_repeats_it(project):
    project.write_shard("a.jsonl", make_pile_records(5))
    release = project.build_release(tokenize=GPT2, publish={"formats": ["nanotron"]})
    config, dataset = parse_nanotron_recipe(release.manifest, release.path)
    assert (release.path / "nanotron/train/00000.ds.metadata").read_text().splitlines()[0] == f"{GPT2}|2"
    assert config["tokenizer"]["tokenizer_name_or_path"] == dataset["tokenizer_name"] == GPT2


def test_nanotron_recipe_repeats_the_tokenizer_name_of_a_release_with_metadata_files(gpt2_release):
    metadata_file = {"path": "nanotron/train/00000.ds.metadata", "format": "nanotron"}
    manifest = {
        **gpt2_release.manifest,
        "tokenizer": {**gpt2_release.manifest["tokenizer"], "name": "/models/gpt2"},
        "files": [*gpt2_release.manifest["files"], metadata_file],
    }
    config, dataset = parse_nanotron_recipe(manifest, gpt2_release.path)
    assert config["tokenizer"]["tokenizer_name_or_path"] == dataset["tokenizer_name"] == "/models/gpt2"
