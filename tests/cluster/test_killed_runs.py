"""SIGKILL at seeded points. A point is a file count in the store, not a time, so it is independent of system load."""

import os
import random
import signal

import pytest

from shardmill.api.release import open_release
from shardmill.release.verify import verify_release
from tests.cluster.corpus import write_full_corpus
from tests.support.project import COMMAND, BuiltRelease, Project
from tests.support.servers import run_process, wait_until

POINT_COUNT = 20


def count_files(store):
    return sum(len(files) for _, _, files in os.walk(store))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The release of an uninterrupted run."""
    project = Project(tmp_path_factory.mktemp("uninterrupted"))
    return project.build_release(**write_full_corpus(project))


def kill_and_rerun(project, expected, point_index, is_direct):
    """The run is divided into POINT_COUNT intervals, and killed at a random point in interval `point_index`."""
    settings = write_full_corpus(project)
    fraction = (point_index + random.Random(point_index).random()) / POINT_COUNT
    file_count = 1 + int(fraction * (count_files(expected.store) - 1))
    command = [COMMAND, "run", project.write_corpus_file(**settings), *(["--direct"] if is_direct else [])]
    log_file = project.directory / "run.log"
    with run_process(command, log_file) as process:

        def has_reached_point():
            return count_files(project.store) >= file_count or process.poll() is not None

        wait_until(has_reached_point, f"{file_count} files", 600, interval_seconds=0.003)
    # A process that has written its last files may exit before the signal arrives.
    assert process.returncode in (-signal.SIGKILL, 0), log_file.read_text()

    partition = project.store / "releases/test/all"
    for commit_marker in [*partition.glob("*/manifest.json"), *partition.glob("LATEST")]:
        release = open_release(commit_marker.parent)
        assert verify_release(release.store, release.manifest) == []
    location = project.run_direct(**settings) if is_direct else project.run_command("run", project.corpus_file).stdout
    rerun = BuiltRelease(location.strip())
    assert rerun.version == expected.version
    assert rerun.manifest["files"] == expected.manifest["files"]
    assert rerun.counts == expected.counts and len(rerun.read_quarantine()) == 3
    release = open_release(partition)
    assert verify_release(release.store, release.manifest) == []


@pytest.mark.parametrize("point_index", range(POINT_COUNT))
def test_killed_direct_run_leaves_no_corrupt_release_and_its_rerun_is_identical(project, expected, point_index):
    kill_and_rerun(project, expected, point_index, is_direct=True)


@pytest.mark.parametrize("point_index", [7, 16])
def test_killed_airflow_run_leaves_no_corrupt_release_and_its_rerun_is_identical(project, expected, point_index):
    kill_and_rerun(project, expected, point_index, is_direct=False)
