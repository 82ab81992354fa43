"""The compose file's topology: Postgres, Redis, Azurite, and two Celery workers that share only the store."""

from collections import Counter

import psutil
import pytest
from azure.storage.blob import BlobServiceClient

import shardmill
from tests.cluster.compose import kill_process_tree, run_cluster
from tests.cluster.corpus import make_full_settings, make_shard_records
from tests.support.project import Project
from tests.support.servers import wait_until

# Blocks the first task that scores shard 1, and writes the scorer's process id to PID_FILE.
SCORER = """
import os, pathlib, time

def size(texts):
    pid_file = os.environ.get("PID_FILE")
    if pid_file and not os.path.exists(pid_file) and texts[0].startswith("1-0 "):
        pathlib.Path(pid_file).write_text(str(os.getpid()))
        time.sleep(3600)
    return [len(text) for text in texts]

def drop_flour(texts):
    return [None if text.endswith("flour") and not text.startswith("1-0 ") else text + "!" for text in texts]
"""
STEPS = {"steps": ["normalize", {"transform": "scores:drop_flour"}]}
PAGES = {"dedup": "minhash", "shuffle": True, "publish": {"shard_size": "100kB"}}
# A cluster policy that shortens the 30-second retry delay.
LOCAL_SETTINGS = """
from datetime import timedelta

def task_policy(task):
    task.retry_delay = timedelta(seconds=1)
"""


@pytest.fixture
def cluster(tmp_path):
    corpora = Project(tmp_path / "corpora")
    # The DAG processor parses only every 30 seconds, so the corpus file is written before it starts.
    corpora.write_corpus_file(name="pages", source="az://pages/*.jsonl.zst", **PAGES, store=None).rename(
        corpora.directory / "pages.yaml"
    )
    corpora.write_corpus_file(**make_full_settings() | STEPS, source={"uri": "az://raw/*.jsonl.zst"}, store=None)
    (corpora.directory / "scores.py").write_text(SCORER)
    (tmp_path / "config").mkdir()
    (tmp_path / "config/airflow_local_settings.py").write_text(LOCAL_SETTINGS)
    overrides = {
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "15",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "1",
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "30",
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "2",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
        "PYTHONPATH": str(tmp_path / "config"),
        "SHARDMILL_BATCH_BYTES": "1",
        "PID_FILE": str(tmp_path / "task.pid"),
    }
    with run_cluster(tmp_path, corpora.directory, **overrides) as cluster:
        yield cluster


def check_dedup_on_both_workers(cluster, tmp_path):
    reference = Project(tmp_path / "pages")
    container = BlobServiceClient.from_connection_string(cluster.connection_string).create_container("pages")
    for index in range(6):
        shard = reference.write_shard(f"{index}.jsonl.zst", make_shard_records(index))
        container.upload_blob(shard.name, shard.read_bytes())
    expected = reference.build_release(name="pages", **PAGES)

    task_counts = Counter(task["task_id"] for task in cluster.wait_for_success(cluster.trigger_dag("shardmill_pages")))

    assert task_counts["dedup_sign"] > 1 and task_counts["dedup_compare"] > 1 and task_counts["subset"] > 1
    for worker in ("worker-0", "worker-1"):
        assert list((tmp_path / worker).glob("airflow/logs/dag_id=shardmill_pages/*/task_id=dedup_*")), worker
    manifest = shardmill.open_release("az://datasets/shardmill/releases/pages/all").manifest
    assert (manifest["files"], manifest["dedup"]) == (expected.manifest["files"], expected.manifest["dedup"])
    assert manifest["counts"]["dropped"]["near_duplicate"]


def test_two_workers_give_the_release_of_one_process_even_if_one_is_killed(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", cluster.connection_string)
    check_dedup_on_both_workers(cluster, tmp_path)

    reference = Project(tmp_path / "reference")
    (reference.directory / "scores.py").write_text(SCORER)
    blob_service = BlobServiceClient.from_connection_string(cluster.connection_string)
    raw_container = blob_service.create_container("raw")
    for index in range(3):
        shard = reference.write_shard(f"{index}.jsonl.zst", make_shard_records(index))
        raw_container.upload_blob(shard.name, shard.read_bytes())
    expected = reference.build_release(**make_full_settings() | STEPS)

    run, pid_file = cluster.trigger_dag("shardmill_test"), tmp_path / "task.pid"
    wait_until(lambda: (pid_file.exists() and pid_file.read_text()) or cluster.has_finished(run), "the scorer", 600, 1)
    assert pid_file.exists(), cluster.wait_for_success(run)
    ancestor_pids = {parent.pid for parent in psutil.Process(int(pid_file.read_text())).parents()}
    (blocked_worker,) = [process for process in cluster.processes.values() if process.pid in ancestor_pids]
    kill_process_tree(blocked_worker)
    tasks = cluster.wait_for_success(run)

    (killed_task,) = [task for task in tasks if (task["task_id"], task["map_index"]) == ("measure_scores", 1)]
    assert killed_task["try_number"] > 1
    assert sum(task["task_id"] == "curate" for task in tasks) == 3 and expected.counts["dropped"]["filter"]
    assert expected.counts["dropped"]["duplicate"] and expected.counts["dropped"]["near_duplicate"]
    assert {task["pool"] for task in tasks if task["task_id"] == "download"} == {"shardmill_source"}
    for worker in ("worker-0", "worker-1"):
        assert list((tmp_path / worker).glob("airflow/logs/dag_id=shardmill_test/*/*")), f"{worker} ran no task"
    release = shardmill.open_release("az://datasets/shardmill/releases/test/all")
    assert release.version == expected.version
    assert release.manifest["files"] == expected.manifest["files"]
    assert release.manifest["counts"] == expected.counts

    # The surviving worker verifies every byte of the release, and removes the killed worker's intermediate files.
    cluster.wait_for_success(cluster.trigger_dag("housekeeping", older_than="0"))
    remaining_names = blob_service.get_container_client("datasets").list_blob_names(name_starts_with="shardmill/work/")
    assert {name.split("/")[2] for name in remaining_names} == {"built", "sources"}
    reference.run_command("verify", release.location)
