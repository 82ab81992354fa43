"""How the tasks of one run pass on their results and errors."""

import inspect
import time
from collections import Counter
from pkgutil import resolve_name

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.common.errors import DataError, ServiceError, ShardmillError
from shardmill.pipeline.graph import STAGES
from shardmill.stages import download, validate
from tests.cluster.corpus import write_full_corpus
from tests.housekeeping.test_gc import TASK_IDS
from tests.support.data import make_pile_records
from tests.support.pipeline import Run
from tests.support.project import Project


@pytest.fixture
def run(project):
    for index in range(3):
        project.write_shard(f"{index}.jsonl", make_pile_records(10, index))
    return Run(project)


def run_failing_task(run, monkeypatch, task_id, error):
    def raise_error(*arguments):
        raise error

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(
            *{"download": (download, "hash_in_place"), "validate": (validate, "write_parts")}[task_id], raise_error
        )
        run.run_task(task_id, slice(1, 2))


def test_failed_shard_is_skipped_by_mapped_tasks_and_reported_by_the_next_unmapped_one(run, monkeypatch):
    run_failing_task(run, monkeypatch, "download", ServiceError("connection reset"))
    run.run_task("validate")
    with pytest.raises(ServiceError, match=r"^connection reset\nNothing was published. 2 completed shards are cached"):
        run.run_task("select")


def test_error_is_not_reported_after_a_retry_has_succeeded(run, monkeypatch):
    run_failing_task(run, monkeypatch, "download", ServiceError("connection reset"))
    run.run_task("validate")
    run.run_task("download", slice(1, 2))
    assert len(run.publish_release().read_texts()) == 30


@pytest.mark.parametrize("first_failure", ["download", "validate"])
def test_error_of_an_earlier_attempt_is_not_reported_for_a_killed_one(run, monkeypatch, first_failure):
    run_failing_task(run, monkeypatch, first_failure, ServiceError("connection reset"))
    run.run_task("download", slice(1, 2))
    run_failing_task(run, monkeypatch, "validate", KeyboardInterrupt())
    with pytest.raises(ShardmillError, match=r"^The stage `validate` did not finish") as failure:
        run.run_task("select")
    assert "connection reset" not in str(failure.value)


def test_error_is_not_reported_after_a_retry_with_other_batch_boundaries(run, monkeypatch):
    run_failing_task(run, monkeypatch, "validate", KeyboardInterrupt())
    time.sleep(0.02)  # File times are coarser than the clock.
    run.run_task("validate", slice(0, 3))
    assert len(run.publish_release().read_texts()) == 30


def test_publish_is_the_last_stage_and_each_stage_names_only_earlier_ones():
    earlier = {"plan"}
    for stage in STAGES:
        assert {stage.mapped_over or "plan", *stage.inputs.values()} <= earlier, stage
        function = resolve_name(f"shardmill.stages.{stage.module or stage.name}:{stage.function}")
        parameters = inspect.signature(function).parameters
        assert set(stage.inputs) <= set(parameters) <= set(inspect.get_annotations(function)), stage
        earlier.add(stage.task_id)
    assert STAGES[-1].name == "publish"
    assert [name for name, count in Counter(stage.task_id for stage in STAGES).items() if count > 1] == ["select"]


def test_error_of_an_earlier_run_of_the_same_plan_is_not_reported(project, run, monkeypatch):
    run_failing_task(run, monkeypatch, "validate", DataError("invalid"))
    later_run = Run(project, "later")
    assert later_run.plan.id == run.plan.id
    assert len(later_run.publish_release().read_texts()) == 30


def test_task_of_a_stage_that_the_plan_does_not_need_does_nothing(project, run):
    before = project.list_work_files()
    assert run.run_task("tokenize") is None
    assert project.list_rewritten_kinds(before) == set()


@pytest.fixture(scope="module")
def full_corpus(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("full"))
    corpus_settings = write_full_corpus(project)
    return project, corpus_settings, project.build_release(**corpus_settings)


@settings(max_examples=8)
@given(tasks=st.lists(st.tuples(st.sampled_from(TASK_IDS), st.builds(slice, st.integers(0, 2), st.integers(3, 9)))))
def test_any_subset_and_order_of_tasks_publishes_the_same_release(full_corpus, tmp_path_factory, tasks):
    project, corpus_settings, expected = full_corpus
    run = Run(project, **corpus_settings, store=str(tmp_path_factory.mktemp("store")))
    for task_id, batch in tasks:
        run.run_task(task_id, slice(None) if task_id in ("select", "shortlist_scores") else batch)
    release = run.publish_release()
    assert (release.version, release.manifest["files"]) == (expected.version, expected.manifest["files"])
