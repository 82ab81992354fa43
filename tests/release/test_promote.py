"""`shardmill promote`, and the runs that follow it."""

import json
import shutil

import pytest

import shardmill
from shardmill.pipeline.direct import run_direct
from shardmill.release.latest import is_up_to_date, promote_version, set_latest
from shardmill.storage import open_store
from tests.support.data import make_pile_records, make_writable
from tests.support.project import BuiltRelease, run_reader_script

LOAD_DATASET = "import datasets, sys; print(datasets.load_dataset(sys.argv[1], split='train').num_rows)"


def build_version(project, document_count):
    return project.build_release(subset={"documents": document_count})


@pytest.fixture
def releases(project):
    """By their number of documents. LATEST is the third."""
    project.write_shard("a.jsonl", make_pile_records(10))
    return {count: build_version(project, count) for count in (1, 2, 3)}


@pytest.fixture
def partition(releases):
    return open_store(str(releases[1].path.parent))


def count_latest_documents(partition):
    return len(list(shardmill.open_release(partition.get_uri()).documents()))


def test_readers_follow_a_rollback_and_a_rerun_does_not_undo_it(project, releases, partition):
    assert run_reader_script(LOAD_DATASET, partition.get_uri()) == 3
    output = project.run_command("promote", releases[1].path).stdout
    assert f"LATEST is {releases[1].version}, and was {releases[3].version}" in output and "No asset event" in output
    project.run_command("gc", "store", "--older-than", "0")
    rerun = project.run_command("run", project.corpus_file, "--direct")
    assert f"LATEST stays {releases[1].version}, because {releases[3].version} was rolled back" in rerun.stderr
    assert count_latest_documents(partition) == run_reader_script(LOAD_DATASET, partition.get_uri()) == 1
    listing = json.loads(project.run_command("list", "store", "--json").stdout)
    assert [(item["latest"], item["rolled_back"]) for item in listing] == [(False, True), (False, False), (True, False)]
    build_version(project, 4)
    assert count_latest_documents(partition) == 4


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ("promote 2, promote 1, run 3, run 2", 1),
        ("promote 1, promote 1, run 3", 1),
        ("promote 2, promote 1, promote 2, run 3", 2),
        ("promote 1, promote 3, run 1", 1),
        ("promote 3, run 2", 2),
        ("promote 1, run 2", 2),
        ("promote 1, run 1, run 3", 3),
    ],
)
def test_only_rolled_back_versions_are_held_back(project, releases, partition, actions, expected):
    for action, count in map(str.split, actions.split(", ")):
        if action == "run":
            build_version(project, int(count))
        else:
            promote_version(partition, releases[int(count)].version)
    assert count_latest_documents(partition) == expected


def test_runs_that_were_under_way_do_not_undo_a_rollback(releases, partition):
    partition.delete_file(".planned")
    set_latest(partition, releases[3].version, 10)
    promote_version(partition, releases[1].version)
    assert not set_latest(partition, releases[3].version, 11)
    assert not set_latest(partition, releases[2].version, 9)
    assert count_latest_documents(partition) == 1


def test_rollback_ends_when_the_promoted_release_is_deleted(project, releases, partition):
    promote_version(partition, releases[1].version)
    assert [is_up_to_date(partition, release.version) for release in releases.values()] == [True, False, True]
    shutil.rmtree(releases[1].path)
    assert not is_up_to_date(partition, releases[3].version)
    build_version(project, 3)
    assert count_latest_documents(partition) == 3


def test_corrupt_release_trial_and_copy_are_refused(project, releases, partition):
    file = make_writable(releases[1].path / "text/train/00000.parquet")
    file.write_bytes(file.read_bytes()[::-1])
    assert "is corrupt" in project.run_command("promote", releases[1].path, "--force", expected_status=1).stderr
    copy = shutil.copytree(releases[2].path, project.directory / releases[2].version)
    assert "outside a store" in project.run_command("promote", copy, expected_status=2).stderr
    trial = BuiltRelease(run_direct(project.corpus_file, trial_records=5))
    assert "--force" in project.run_command("promote", trial.path, expected_status=2).stderr
    assert count_latest_documents(partition) == 3
    project.run_command("promote", trial.path, "--force")
    assert count_latest_documents(partition) == 5
