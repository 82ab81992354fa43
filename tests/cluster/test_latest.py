"""LATEST, .planned and .huggingface.yaml agree after concurrent runs, and after a crash between their writes."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import yaml

from shardmill.api.release import open_release
from shardmill.release.latest import promote_version, set_latest
from shardmill.storage import open_store
from tests.support.data import make_pile_records

POINTER_NAMES = [".planned", ".huggingface.yaml", "LATEST"]


@pytest.fixture
def versions(project, store):
    project.write_shard("a.jsonl", make_pile_records(10))
    return [project.run_direct(store=store, subset={"documents": count}).rpartition("/")[2] for count in (1, 2, 3)]


@pytest.fixture
def partition(store, versions):
    """Its LATEST is the first version, planned at time 1."""
    partition = open_store(f"{store}/releases/test/all")
    partition.delete_file(".planned")
    set_latest(partition, versions[0], 1)
    return partition


def assert_latest_is(partition, version):
    assert open_release(partition.get_uri()).version == version
    config = yaml.safe_load(partition.read_bytes(".huggingface.yaml"))["configs"][0]
    assert config["data_files"][0]["path"].startswith(f"{version}/")
    assert partition.read_bytes(".planned").split()[1] == version.encode()


def intercept_write(partition, name, callback):
    """A store for `partition` that calls `callback` between computing the content of `name` and writing it."""
    intercepted = open_store(partition.get_uri())

    def update_file(path, compute_content):
        def compute_and_intercept():
            content = compute_content()
            if path == name:
                callback()
            return content

        partition.update_file(path, compute_and_intercept)

    intercepted.update_file = update_file
    return intercepted


@pytest.mark.parametrize("name", POINTER_NAMES)
@pytest.mark.parametrize(("delayed_index", "other_index"), [(1, 2), (2, 1)])
def test_run_that_was_planned_last_wins_wherever_a_run_is_delayed(
    partition, versions, name, delayed_index, other_index
):
    is_delayed, may_continue = threading.Event(), threading.Event()

    def delay_write():
        is_delayed.set()
        may_continue.wait()

    with ThreadPoolExecutor(2) as pool:
        delayed_store = intercept_write(partition, name, delay_write)
        delayed = pool.submit(set_latest, delayed_store, versions[delayed_index], 1 + delayed_index)
        is_delayed.wait(60)
        other = pool.submit(set_latest, partition, versions[other_index], 1 + other_index)
        wait([other], timeout=0.5)  # A local store's lock blocks it until the delayed run continues.
        may_continue.set()
    has_changed_latest = {delayed_index: delayed.result(), other_index: other.result()}
    assert has_changed_latest[2]
    assert_latest_is(partition, versions[2])


@pytest.mark.parametrize("name", POINTER_NAMES[1:])
def test_any_next_run_completes_the_writes_of_a_crashed_run(partition, versions, name):
    def simulate_crash():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        set_latest(intercept_write(partition, name, simulate_crash), versions[2], 3)
    assert not set_latest(partition, versions[1], 2)
    assert_latest_is(partition, versions[2])


def test_process_that_is_killed_during_an_update_blocks_no_run(partition, versions):
    code = (
        "import signal, sys; from shardmill.storage import open_store;"
        "open_store(sys.argv[1]).update_file('LATEST', lambda: signal.raise_signal(signal.SIGKILL))"
    )
    assert subprocess.run([sys.executable, "-c", code, partition.get_uri()]).returncode == -9
    assert set_latest(partition, versions[1], 2)
    assert_latest_is(partition, versions[1])


def test_record_with_only_a_time_refers_to_latest(partition, versions):
    partition.write_bytes(".planned", b"5.0\n")
    partition.write_bytes(".huggingface.yaml", b"stale")
    assert not set_latest(partition, versions[1], 4)
    assert_latest_is(partition, versions[0])
    assert set_latest(partition, versions[1], 6)
    assert_latest_is(partition, versions[1])


def test_deleted_release_does_not_stay_latest(partition, versions):
    partition.delete_file(f"{versions[0]}/manifest.json")
    assert set_latest(partition, versions[1], 0.5)
    assert_latest_is(partition, versions[1])


@pytest.mark.parametrize("name", POINTER_NAMES)
def test_promotion_survives_a_concurrent_run_of_the_rolled_back_version(partition, versions, name):
    is_delayed, may_continue = threading.Event(), threading.Event()
    delayed_store = intercept_write(partition, name, lambda: (is_delayed.set(), may_continue.wait()))
    with ThreadPoolExecutor(2) as pool:
        run = pool.submit(set_latest, delayed_store, versions[0], 2)
        is_delayed.wait(60)
        promotion = pool.submit(promote_version, partition, versions[1])
        wait([promotion], timeout=0.5)
        may_continue.set()
    assert not run.result() and promotion.result().rolled_back == (versions[0],)
    assert_latest_is(partition, versions[1])
