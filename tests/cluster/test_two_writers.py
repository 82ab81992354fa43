"""Two runs, or a task and its zombie, writing the same outputs concurrently."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from shardmill.api.release import open_release
from shardmill.pipeline.direct import run_direct
from shardmill.release.verify import verify_release
from shardmill.storage import open_store
from shardmill.storage.ranges import CHUNK_BYTES
from tests.cluster.corpus import write_full_corpus


def run_twice_concurrently(function):
    with ThreadPoolExecutor(2) as pool:
        return [future.result() for future in [pool.submit(function), pool.submit(function)]]


def test_concurrent_runs_publish_one_intact_release(project, store, monkeypatch):
    settings = write_full_corpus(project)
    expected = project.build_release(**settings)
    corpus, store_type = project.write_corpus_file(**settings, store=store), type(open_store(store))
    create_file, events, overlapping_paths = store_type.create_file, {}, set()

    @contextmanager
    def create_file_with_overlap(self, path, resume_key=None):
        """Delays the writer's commit briefly, so that the other run has the same file open too."""
        with create_file(self, path, resume_key) as writer:
            yield writer
            event = threading.Event()
            first_event = events.setdefault(path, event)
            if first_event is not event:
                first_event.set()
            elif event.wait(1):
                overlapping_paths.add(path)

    monkeypatch.setattr(store_type, "create_file", create_file_with_overlap)

    first, second = run_twice_concurrently(lambda: run_direct(corpus))

    assert overlapping_paths, "the runs never wrote a file at the same time"
    assert first == second
    release = open_release(f"{store}/releases/test/all")
    assert (release.version, release.manifest["files"]) == (expected.version, expected.manifest["files"])
    assert verify_release(release.store, release.manifest) == []


def test_zombie_that_finishes_after_its_retry_leaves_the_file_intact(store):
    store, data = open_store(store), os.urandom(2 * CHUNK_BYTES + 100)
    with store.create_file("work/file") as zombie:
        zombie.write(data[: CHUNK_BYTES + 50])
        store.write_bytes("work/file", data)
        assert store.read_bytes("work/file") == data
        zombie.write(data[CHUNK_BYTES + 50 :])
    assert store.read_bytes("work/file") == data


def test_concurrent_downloads_of_one_shard_leave_it_intact(store):
    store, data = open_store(store), os.urandom(3 * CHUNK_BYTES + 100)

    def download_shard():
        with store.create_file("work/raw/shard", resume_key="version") as writer:
            writer.write(data[writer.offset :])

    run_twice_concurrently(download_shard)
    assert store.read_bytes("work/raw/shard") == data
