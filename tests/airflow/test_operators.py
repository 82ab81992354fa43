"""The operators in a user-defined DAG, and the mini_shard DAG, on Azurite."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from shardmill_airflow.operators.batches import split_into_batches
from tests.cluster.corpus import write_full_corpus
from tests.support.data import compress_zstd, decompress_zstd, encode_jsonl, make_pile_records
from tests.support.project import BuiltRelease
from tests.support.servers import ROOT

USER_DAGS = """
import os
from pathlib import Path
from airflow.sdk import DAG, Asset, TaskGroup, task
from shardmill.common.errors import ServiceError, UsageError
from shardmill_airflow.operators import *
from shardmill_airflow.operators.base import ShardmillOperator

directory, root = Path(os.environ["PROJECT_DIRECTORY"]), os.environ.get("CONTAINER")

def add_stages(name):
    corpus = directory / f"{name}.yaml"
    shards = PlanOperator(task_id=f"plan_{name}", corpus=corpus)
    raw = DownloadOperator.partial(task_id=f"download_{name}", corpus=corpus).expand(batch=shards.output)
    validated = ValidateOperator.partial(task_id=f"validate_{name}", corpus=corpus).expand(batch=raw.output)
    mini_shards = validated >> SelectOperator(task_id=f"select_{name}", corpus=corpus)
    text = SubsetOperator.partial(task_id=f"subset_{name}", corpus=corpus).expand(batch=mini_shards.output)
    tokens = TokenizeOperator.partial(task_id=f"tokenize_{name}", corpus=corpus).expand(batch=text.output)
    return shards, tokens >> PublishOperator(task_id=f"publish_{name}", corpus=corpus)

@task
def write_file(path, text):
    (directory / path).write_text(text)

with DAG("user"):
    copy = BlobTransferOperator(task_id="copy", source=directory / "raw/a.jsonl.zst", destination=f"{root}/copy.zst")
    head = ZstdHeadOperator(task_id="head", source=copy.output, destination=f"{root}/head.zst", records=30)
    small = ZstdHeadOperator(task_id="small", source=head.output, destination=directory / "small.zst", records=5)
    write_file("sha256", copy.output["sha256"])
    with TaskGroup("build"):
        (plan_head, _), (plan_small, published) = add_stages("head"), add_stages("small")
    small >> plan_head >> plan_small
    announce = AnnounceOperator(task_id="announce", outlets=[Asset("user")])
    write_file("location", published.output) >> announce >> write_file("announced", "")

with DAG("superseded"):
    _, published = add_stages("small")
    announce = AnnounceOperator(task_id="announce", outlets=[Asset("user")])
    published >> write_file("store/releases/small/all/LATEST", "another") >> announce >> write_file("announced", "")

with DAG("trials", params={"subset_size": None}):
    corpus = directory / "small.yaml"
    plan = PlanOperator(task_id="plan", corpus=corpus, trials=True)
    announce = AnnounceOperator(task_id="announce", outlets=[Asset("user")])
    plan >> PublishOperator(task_id="publish", corpus=corpus) >> announce >> write_file("announced", "")

class FailingOperator(ShardmillOperator):
    def run_task(self, context):
        error_types = {"ServiceError": ServiceError, "UsageError": UsageError, "KeyError": KeyError}
        raise error_types[context["params"]["error"]](f"Cause and fix {context['ti'].try_number}.")

def record_failure(context):
    (directory / "failure").write_text(f"{type(context['exception']).__name__} {context['ti'].try_number}")

with DAG("failing", params={"error": ""}):
    FailingOperator(task_id="fail", retries=1, retry_delay=0, on_failure_callback=record_failure)

with DAG("miswired"):
    plan = PlanOperator(task_id="plan", corpus=directory / "small.yaml")
    plan >> PublishOperator(task_id="publish", corpus="other.yaml")
"""


@pytest.fixture(scope="module")
def runner(create_airflow_home, azurite):
    """The process of dag_runner.py, and its log file."""
    home = create_airflow_home()
    (home / "dags").mkdir()
    (home / "dags/user.py").write_text(USER_DAGS)
    for path in ("dags/mini_shard.py", "dags/housekeeping.py", "tests/airflow/released_dag.py"):
        shutil.copy(ROOT / path, home / "dags")
    env = {
        **os.environ,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW_CONN_WASB_DEFAULT": azurite.airflow_connection,
        "SHARDMILL_RETRIES": "0",
    }
    env.pop("AZURE_STORAGE_CONNECTION_STRING", None)
    command, log_file = [sys.executable, "-P", Path(__file__).with_name("dag_runner.py")], home / "runner.log"
    with (
        log_file.open("ab") as log,
        subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, env=env, text=True) as process,
    ):
        yield process, log_file


@pytest.fixture
def run_dag(runner, project):
    """Returns a function that runs a DAG, checks its final state, and returns its log."""
    process, log_file = runner
    project.write_corpus_file(name="small", source="small.zst").rename(project.directory / "small.yaml")

    def run_dag(dag_id, conf=None, expected_state="success", **env):
        log_offset = log_file.stat().st_size
        request = {"dag_id": dag_id, "conf": conf, "env": {"PROJECT_DIRECTORY": project.directory, **env}}
        print(json.dumps(request, default=str), file=process.stdin, flush=True)
        state = process.stdout.readline().strip()
        log = log_file.read_bytes()[log_offset:].decode()
        assert state == expected_state, log[-3000:]
        return log

    return run_dag


def test_operators_work_in_a_user_dag(run_dag, project, container):
    records = make_pile_records(100)
    shard, root = project.write_shard("a.jsonl.zst", records), f"az://{container.container_name}"
    project.write_corpus_file(name="head", source=f"{root}/head.zst").rename(project.directory / "head.yaml")

    run_dag("user", CONTAINER=root)

    assert container.download_blob("copy.zst").readall() == shard.read_bytes()
    assert (project.directory / "sha256").read_text() == hashlib.sha256(shard.read_bytes()).hexdigest()
    texts, partition = [record["text"] for record in records], project.store / "releases/head/all"
    assert BuiltRelease(partition / (partition / "LATEST").read_text().strip()).read_texts() == texts[:30]
    assert BuiltRelease((project.directory / "location").read_text()).read_texts() == texts[:5]
    assert (project.directory / "announced").exists()


def test_rerun_of_a_rolled_back_version_keeps_latest_and_emits_no_event(run_dag, project):
    project.write_shard("a.jsonl", make_pile_records(10))
    promoted = project.build_release(name="small", subset={"documents": 2})
    project.write_corpus_file(name="small").rename(project.directory / "small.yaml")
    run_dag("trials")
    (project.directory / "announced").unlink()
    project.run_command("promote", promoted.path)
    run_dag("trials")
    assert (promoted.path.parent / "LATEST").read_text().strip() == promoted.version
    assert not (project.directory / "announced").exists()


def test_trial_from_the_form_is_a_trial_until_a_full_run_publishes_its_version(run_dag, project):
    project.write_shard("a.jsonl", make_pile_records(10))
    project.write_corpus_file(name="small").rename(project.directory / "small.yaml")
    run_dag("trials", {"subset_size": "30%"})
    (trial,) = json.loads(project.run_command("list", "store", "--json").stdout)
    assert (trial["trial"], trial["latest"], trial["counts"]["published"]) == (True, False, 3)
    assert "--force" in project.run_command("promote", trial["location"], expected_status=2).stderr
    assert project.run_direct(name="small", subset={"documents": "30%"}) == trial["location"]
    run_dag("trials", {"subset_size": "30%"})
    assert json.loads(project.run_command("list", "store", "--json").stdout) == [
        trial | {"trial": False, "latest": True}
    ]


@pytest.mark.parametrize("dag_id", ["all_operators", "no_measure_or_tokenize"])
def test_dag_wired_as_in_the_released_version_builds_the_release_of_a_direct_run(run_dag, project, dag_id):
    settings = write_full_corpus(project) | {"subset": {"tokens": 20_000}}
    expected = project.build_release(**settings, store="direct")

    run_dag(dag_id, CORPUS=project.write_corpus_file(**settings))

    release = BuiltRelease(project.store / "releases/test/all" / expected.version)
    assert release.manifest["files"] == expected.manifest["files"]


def test_housekeeping_dag_cleans_each_store_and_fails_on_corruption_without_a_retry(run_dag, project):
    project.write_shard("a.jsonl", make_pile_records(5))
    project.build_release(name="intact", store="intact")
    (project.build_release(name="corrupt", store="corrupt").path / "report.html").unlink()
    for name in ("corrupt", "intact", "unused"):
        project.write_corpus_file(name=name, store=name).rename(project.directory / f"{name}.yaml")
    (project.directory / "small.yaml").unlink()

    log = run_dag(
        "housekeeping", {"older_than": "0"}, "failed", SHARDMILL_CORPORA=project.directory, SHARDMILL_RETRIES="3"
    )

    assert log.count("0 of 1 releases are intact") == 1 and "report.html: missing" in log
    assert "no run has used this store yet" in log
    assert not list(project.directory.glob("intact/work/parts/*/*.record"))
    assert list(project.directory.glob("corrupt/work/parts/*/*.record"))


def test_version_that_is_no_longer_latest_is_not_announced(run_dag, project):
    (project.directory / "small.zst").write_bytes(compress_zstd(encode_jsonl(make_pile_records(5))))
    assert "LATEST names another run's version" in run_dag("superseded")
    assert not (project.directory / "announced").exists()


def test_stage_without_an_upstream_plan_for_its_corpus_fails(run_dag, project):
    (project.directory / "small.zst").write_bytes(compress_zstd(encode_jsonl(make_pile_records(5))))
    assert "other.yaml, and comes after none" in run_dag("miswired", expected_state="failed")


@pytest.mark.parametrize(
    ("error", "failure"), [("UsageError", "AirflowFailException 1"), ("ServiceError", "ServiceError 2")]
)
def test_diagnosed_error_is_logged_once_per_try_without_a_traceback(run_dag, project, error, failure):
    log = run_dag("failing", {"error": error}, "failed")
    assert log.count("Cause and fix 1.") == 1 and "Traceback" not in log
    assert (project.directory / "failure").read_text() == failure


def test_unexpected_exception_keeps_its_traceback(run_dag):
    assert "in run_task" in run_dag("failing", {"error": "KeyError"}, "failed")


def test_mini_shard_dag_copies_blob_to_blob(run_dag, project, container):
    records, root = make_pile_records(500), f"az://{container.container_name}"
    container.upload_blob("raw/00.jsonl.zst", compress_zstd(encode_jsonl(records)))
    corpus = project.write_corpus_file(source={"uri": f"{root}/raw/*.zst"}, store=f"{root}/store")
    form = {"source": f"{root}/raw/00.jsonl.zst", "records": 17, "name": "small.jsonl.zst"}

    log = run_dag("mini_shard", form, SHARDMILL_CORPORA=corpus, SHARDMILL_STORE=f"{root}/store")

    mini_shard = container.download_blob("store/mini/small.jsonl.zst").readall()
    assert decompress_zstd(mini_shard) == encode_jsonl(records[:17])
    assert f"partition all: copied the first 17 records of {form['source']} to {root}/store/mini/small" in log


@pytest.mark.parametrize("sizes", [[0], [10**6] * 59_000, [11 * 10**9] * 30, [2 * 10**9] * 5000, [1, 10**12, 1]])
def test_batches_cover_every_item_within_airflows_limit(sizes):
    batches = split_into_batches(sizes)
    assert [index for batch in batches for index in range(batch["start"], batch["stop"])] == list(range(len(sizes)))
    assert len(batches) <= 1024
