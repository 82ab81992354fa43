"""Which versions a plan freezes, and which changes give a release or an artifact a new one."""

import pytest

from shardmill.artifacts.stage import Stage
from shardmill.common.errors import StalePlanError
from shardmill.config.corpus import Corpus
from shardmill.pipeline import graph, planning
from tests.support.data import get_small_tokenizer_directory, make_pile_records
from tests.support.pipeline import Run


@pytest.fixture(autouse=True)
def shard(project):
    project.write_shard("a.jsonl", make_pile_records(30))


def increase_version(monkeypatch, name):
    stages = [stage._replace(version=stage.version + (stage.name == name)) for stage in graph.STAGES]
    monkeypatch.setattr(graph, "STAGES", stages)


def test_task_rejects_a_plan_with_other_stage_versions(project, monkeypatch):
    run = Run(project)
    run.run_task("validate")
    increase_version(monkeypatch, "subset")
    with pytest.raises(StalePlanError, match="version of the stage subset"):
        run.run_task("select")
    assert not (project.store / "work/selections").exists()
    assert len(Run(project).publish_release().read_texts()) == 30


def test_task_rejects_a_plan_with_another_tokenizer_library(project, monkeypatch):
    run = Run(project, tokenize=get_small_tokenizer_directory())
    monkeypatch.setattr(graph, "version", lambda name: "99.0")
    with pytest.raises(StalePlanError, match="version of the stage tokenize"):
        run.run_task("tokenize")


def test_unused_stages_change_no_version(project, monkeypatch):
    run = Run(project)
    increase_version(monkeypatch, "tokenize")
    graph.STAGES.insert(2, Stage("curate", 1, "curate:curate_part", is_needed=lambda corpus: corpus.where))
    assert run.publish_release().version == project.build_release(store="other").version


def test_new_key_at_its_default_changes_no_version(project, monkeypatch):
    class ExtendedCorpus(Corpus):
        new_key: bool = False

    def compute_digest(corpus_class, **settings):
        return planning._compute_recipe_digest(corpus_class(name="a", source="raw", **settings), None, [], [])

    assert compute_digest(Corpus) == compute_digest(ExtendedCorpus) != compute_digest(ExtendedCorpus, new_key=True)


def test_new_version_of_a_used_stage_recreates_only_its_artifacts(project, monkeypatch):
    first, before = project.build_release(where="text_bytes > 50"), project.list_work_files()
    increase_version(monkeypatch, "subset")
    assert project.build_release(where="text_bytes > 50").version != first.version
    assert project.list_rewritten_kinds(before) == {"minis"}


@pytest.mark.parametrize(
    ("subset", "expected_kinds"), [(None, {"tokens"}), ({"tokens": 300}, {"tokens", "measures", "selections"})]
)
def test_new_tokenizer_library_recreates_ids_and_token_counts(project, monkeypatch, subset, expected_kinds):
    settings = {"tokenize": get_small_tokenizer_directory(), "subset": subset}
    first, before = project.build_release(**settings), project.list_work_files()
    monkeypatch.setattr(graph, "version", lambda name: "99.0")
    assert project.build_release(**settings).version != first.version
    assert project.list_rewritten_kinds(before) == expected_kinds
