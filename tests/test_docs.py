"""The docs' examples run verbatim."""

import json
import pickle
import random
import re
from collections import Counter

import jsonschema
import pytest
import tokenizers
import yaml
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import load_corpus
from shardmill.config.environment import list_corpus_files
from shardmill.pipeline.direct import run_direct
from tests.support.data import get_tokenizer_directory, make_pile_records, make_texts
from tests.support.project import BuiltRelease, Project
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def example_project(tmp_path, monkeypatch):
    """A project whose directory contains the example files of docs/subsets.md."""
    for block, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", (ROOT / "docs/subsets.md").read_text(), re.S):
        (tmp_path / name).write_text(block)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.raw_directory = tmp_path
    return project


def test_token_budget_keeps_the_mix_without_books3(example_project):
    rng, records = random.Random(0), make_pile_records(9000)
    for record in records:
        name = record["meta"]["pile_set_name"] = rng.choice(["Pile-CC", "Pile-CC", "Github", "Books3"])
        record["text"] += " {}[];" * 20 if name == "Github" else ""
    for shard_index in range(3):
        example_project.write_shard(f"pile/{shard_index}.jsonl.zst", records[shard_index::3])
    tokenizer = tokenizers.Tokenizer.from_file(f"{get_tokenizer_directory()}/tokenizer.json").compile()

    def count_tokens(rows):
        counts = Counter()
        for row in rows:
            counts[row["meta"]["pile_set_name"]] += len(tokenizer.encode(row["text"])) + 1
        return counts

    release = BuiltRelease(run_direct(example_project.directory / "mix.yaml"))

    source_tokens, subset_tokens = count_tokens(records), count_tokens(release.read_rows())
    del source_tokens["Books3"]
    assert 100_000 <= subset_tokens.total() == release.manifest["splits"]["train"]["tokens"] < 101_000
    assert {name: count / subset_tokens.total() for name, count in subset_tokens.items()} == pytest.approx(
        {name: count / source_tokens.total() for name, count in source_tokens.items()}, abs=0.01
    )


def test_top_pages_of_a_pool_match_a_reference_sort(example_project):
    training_texts = make_texts(200, 99)
    labels = ["flour" in text for text in training_texts]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(training_texts, labels)
    (example_project.directory / "model.pkl").write_bytes(pickle.dumps(model))
    for shard_index in range(3):
        example_project.write_shard(
            f"fineweb/{shard_index}.parquet",
            [{"text": text, "url": "https://example.org"} for text in make_texts(1000, shard_index)],
        )
    pool = example_project.build_release(source={"uri": "fineweb"}, subset={"documents": 1000}).read_texts()

    rows = BuiltRelease(run_direct(example_project.directory / "best.yaml")).read_rows()

    ranked = sorted(zip(pool, model.predict_proba(pool)[:, 1], strict=True), key=lambda pair: -pair[1])
    assert {row["text"]: row["quality"] for row in rows} == pytest.approx(dict(ranked[:100]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist_and_corpus_files_load(page, tmp_path):
    text = page.read_text()
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for block in re.findall(r"```yaml\n((?:#.*\n)*name: [^`]*(?:source|mix):[^`]*)```", text):
        (tmp_path / "example.yaml").write_text(block)
        load_corpus(tmp_path / "example.yaml")


def test_json_schema_is_current_and_accepts_the_bundled_corpus_files():
    schema = json.loads((ROOT / "docs/corpus.schema.json").read_text())
    assert schema == Corpus.model_json_schema(), "write Corpus.model_json_schema() to docs/corpus.schema.json"
    for file in list_corpus_files():
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
