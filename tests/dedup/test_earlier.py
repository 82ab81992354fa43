import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from shardmill.artifacts.outcomes import RunOwner
from shardmill.common.errors import UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.config.sections import ScheduleSettings
from shardmill.pipeline import claims, direct
from shardmill.pipeline.claims import Claim
from shardmill.pipeline.partitions import find_outdated_partitions
from shardmill.storage import open_store
from shardmill.storage.credentials import Credentials
from tests.dedup.pages import make_page, slide_page
from tests.support.project import COMMAND, BuiltRelease
from tests.support.servers import run_process, wait_until

PAGES = [make_page(seed) for seed in range(4)]
SETTINGS = {"source": "raw/{partition}", "dedup": {"method": "minhash", "against": "earlier"}}


@pytest.fixture(autouse=True)
def write_partitions(project):
    project.write_shard("2021/a.jsonl", PAGES[:2])
    project.write_shard("2022/a.jsonl", [slide_page(PAGES[0], 2), PAGES[2]])
    project.write_shard("2023/a.jsonl", [PAGES[3], PAGES[1], slide_page(PAGES[2], 2)])
    project.write_corpus_file(**SETTINGS)


def build_partition(project, partition):
    return BuiltRelease(direct.run_direct(project.corpus_file, partition))


def make_claim(project, partition, run_id=None):
    claim = Claim(open_store(str(project.store)), "test", partition, run_id and RunOwner("dag", run_id))
    claim.renew_lease()
    return claim


def expire_claims(project):
    for path in project.store.glob("work/claims/*/*/*/*"):
        os.utime(path, (0, time.time() - claims.LEASE_SECONDS - 1))


def test_each_partition_is_deduplicated_against_those_before_it(project):
    first, second, third = (build_partition(project, year) for year in ("2021", "2022", "2023"))
    assert [release.read_texts() for release in (first, second, third)] == [PAGES[:2], [PAGES[2]], [PAGES[3]]]
    assert [item["version"] for item in third.manifest["dedup"]["against"]] == [first.version, second.version]
    assert build_partition(project, "2021").version == first.version
    assert not [path for path in project.list_work_files() if path.startswith("claims")]


def test_latest_that_names_a_deleted_version_is_refused(project):
    shutil.rmtree(build_partition(project, "2021").path)
    with pytest.raises(UsageError, match="Build 2021 again"):
        build_partition(project, "2022")


def test_changed_partition_makes_the_later_ones_outdated(project):
    def list_outdated():
        return list(find_outdated_partitions(load_corpus(project.corpus_file), project.directory, years, Credentials()))

    for year in (years := ["2021", "2022", "2023"]):
        build_partition(project, year)
    assert list_outdated() == []
    project.write_shard("2022/b.jsonl", ["new"])
    assert list_outdated() == ["2022", "2023"]


@pytest.mark.parametrize("options", [["--direct"], []], ids=["direct", "airflow"])
def test_command_waits_while_an_earlier_partition_has_a_run(project, options):
    project.write_corpus_file(**SETTINGS | {"dedup": {"method": "exact", "against": "earlier"}})
    claim, log_file = make_claim(project, "2021"), project.directory / "run.log"
    make_claim(project, "2024")
    command = [COMMAND, "run", project.corpus_file, "--partition", "2023", *options]
    with run_process(command, log_file) as process:
        with claim.keep_alive():
            wait_until(
                lambda: "partitions: 2021\n" in log_file.read_text() or process.poll() is not None, "the wait", 300
            )
            build_partition(project, "2021")
            assert not (project.store / "releases/test/2023").exists()
        claim.release_lease()
        assert process.wait(300) == 0, log_file.read_text()
    (manifest,) = project.store.glob("releases/test/2023/*/manifest.json")
    assert BuiltRelease(manifest.parent).counts["dropped"] == {"duplicate": 1}


def test_runs_that_start_together_give_the_result_of_running_in_order(project, monkeypatch):
    """The later partition is planned before the earlier one has claimed anything."""
    start_plan = direct.start_plan

    def start_earlier_run_once(context):
        monkeypatch.setattr(direct, "start_plan", start_plan)
        start_plan(context)
        pool.submit(build_partition, project, "2021")
        wait_until(lambda: list(project.store.glob("work/claims/*/*/2021")), "the earlier run", 60)

    monkeypatch.setattr(direct, "start_plan", start_earlier_run_once)
    with ThreadPoolExecutor() as pool:
        assert build_partition(project, "2022").read_texts() == [PAGES[2]]
    assert len(list(project.store.glob("releases/test/2022/*/manifest.json"))) == 1


def test_claim_is_written_while_another_run_removes_its_empty_directory(project):
    def claim_repeatedly(partition):
        for _ in range(1500):
            make_claim(project, partition).release_lease()

    with ThreadPoolExecutor() as pool:
        list(pool.map(claim_repeatedly, ["2021", "2021"]))
    assert not list(project.store.glob("work/claims/*"))


def test_claim_of_a_killed_process_expires_unless_airflow_knows_its_run(project):
    for partition, run_id in {"2018": None, "2019": "unknown", "2020": "failed", "2021": "slow"}.items():
        make_claim(project, partition, run_id)
    claim, states = make_claim(project, "2022"), {"failed": "finished", "slow": "running"}

    def list_partitions():
        return sorted(partition for partition, _ in claim.list_earlier_runs(lambda owner: states.get(owner.run_id)))

    assert list_partitions() == ["2018", "2019", "2021"]
    expire_claims(project)
    assert list_partitions() == ["2021"]


@pytest.mark.slow
def test_airflow_run_waits_for_runs_that_have_no_claim_yet_and_fails_if_they_cannot_start(project, monkeypatch):
    from airflow.sdk.exceptions import AirflowRescheduleException

    from shardmill_airflow.operators import waiting

    def wait_after(state, run_type="backfill", running_ids=("own",), age_seconds=0, **conf):
        def get_dr_count(dag_id, states=None, run_ids=running_ids):
            return len({*run_ids} & {*running_ids})

        run = SimpleNamespace(run_type=run_type, logical_date=datetime(2021, 1, 1, tzinfo=UTC), conf=conf)
        start_date = datetime.now(UTC) - timedelta(seconds=age_seconds)
        context = {
            "ti": SimpleNamespace(get_previous_dagrun={state: run}.get, get_dr_count=get_dr_count),
            "dag_run": SimpleNamespace(dag_id="dag", run_id="own", start_date=start_date),
        }
        schedule = ScheduleSettings(cron="@yearly", partition="%Y")
        waiting.wait_for_earlier_runs(context, make_claim(project, "2022", "own"), "2022", schedule)

    monkeypatch.setattr(waiting, "MAX_QUEUED_SECONDS", 0)
    wait_after("failed")
    with pytest.raises(AirflowRescheduleException):
        wait_after("failed", running_ids=["own", "later"])
    wait_after("failed", running_ids=["own", "later"], age_seconds=600)
    make_claim(project, "2023", "later")
    wait_after("failed", running_ids=["own", "later"])
    wait_after("running", "manual", partition="2023")
    with pytest.raises(AirflowRescheduleException):
        wait_after("running", "manual", partition="2020")
    with pytest.raises(AirflowRescheduleException):
        wait_after("running")
    with pytest.raises(UsageError, match=r"needs the earlier partitions 2021.*backfill forwards"):
        wait_after("queued")
