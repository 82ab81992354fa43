"""Which partitions a scheduled run starts runs for."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from shardmill.common.errors import NotFoundError
from shardmill.config.corpus_file import load_corpus
from shardmill.config.sections import ScheduleSettings
from shardmill.pipeline.partitions import find_outdated_partitions, list_earlier_partitions
from shardmill.storage.credentials import Credentials
from tests.support.data import make_pile_records
from tests.support.hub import run_hub
from tests.support.servers import ROOT

MONDAY = datetime(2025, 1, 6, 3, tzinfo=UTC)
YEARLY_SETTINGS = {"source": "raw/{partition}", "schedule": {"cron": "@yearly", "partition": "%Y", "lookback": 5}}


@pytest.mark.parametrize(
    ("cron", "partition", "lookback", "expected"),
    [
        ("0 3 * * 1", "CC-MAIN-%G-%V", 3, ["CC-MAIN-2024-51", "CC-MAIN-2024-52", "CC-MAIN-2025-01"]),
        ("0 3 * * *", "%Y-%m", 2, ["2024-11", "2024-12"]),
        ("* * * * *", "%Y", 2, ["2023", "2024"]),
        ("0 * * * *", "%d-%H", 4, ["05-23", "06-00", "06-01", "06-02"]),
        ("0 3 * * 1", "%Y-%m-%d", 0, []),
        ("0 3 * * *", "always", 3, []),
    ],
)
def test_lookback_counts_partitions_not_ticks(cron, partition, lookback, expected):
    schedule = ScheduleSettings(cron=cron, partition=partition, lookback=lookback)
    assert list_earlier_partitions(schedule, MONDAY) == expected


def run_lookback(project, earlier_runs=None):
    """Returns the ids of the runs that a scheduled run triggers. `earlier_runs` maps run ids to states."""
    from shardmill_airflow.operators.lookback import LookBackOperator

    def get_dr_count(dag_id, run_ids, states=None):
        return sum(run in run_ids and state in (states or [state]) for run, state in (earlier_runs or {}).items())

    context = {
        "dag_run": SimpleNamespace(run_type="scheduled", logical_date=datetime(2025, 1, 1, tzinfo=UTC)),
        "ti": SimpleNamespace(get_dr_count=get_dr_count),
    }
    operator = LookBackOperator(task_id="look_back", corpus=project.write_corpus_file(**YEARLY_SETTINGS))
    return [run["trigger_run_id"] for run in operator.run_task(context)]


def test_partition_gets_a_run_only_if_it_is_new_changed_or_lacks_latest(project):
    for year in ("2020", "2021", "2022"):
        project.write_shard(f"{year}/a.jsonl", make_pile_records(5))
        project.run_direct(year, **YEARLY_SETTINGS)
    project.write_shard("2021/b.jsonl", make_pile_records(5, 1))
    (project.store / "releases/test/2022/LATEST").unlink()
    project.write_shard("2024/a.jsonl", make_pile_records(5))
    assert run_lookback(project) == ["lookback__2021__1", "lookback__2022__1", "lookback__2024__1"]


def test_partition_is_retried_after_a_failure_but_not_while_it_is_being_built(project):
    for year in ("2023", "2024"):
        project.write_shard(f"{year}/a.jsonl", make_pile_records(5))
    earlier_runs = {"lookback__2023__1": "failed", "lookback__2024__1": "running"}
    assert run_lookback(project, earlier_runs) == ["lookback__2023__2"]


def test_missing_source_directory_is_not_treated_as_missing_partitions(project):
    project.raw_directory.rmdir()
    with pytest.raises(NotFoundError, match="matches nothing"):
        run_lookback(project)


@pytest.mark.parametrize("name", ["fineweb", "fineweb-edu"])
def test_bundled_lookback_finds_a_dump_over_a_year_late_with_under_two_requests_per_week(name, tmp_path, monkeypatch):
    corpus = load_corpus(ROOT / f"include/corpora/{name}.yaml").model_copy(
        update={"tokenize": None, "store": str(tmp_path / "store")}
    )
    dumps = ["CC-MAIN-2023-14", "CC-MAIN-2023-40", "CC-MAIN-2024-10"]
    with run_hub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        hub.add_commit(f"HuggingFaceFW/{name}", {f"data/{dump}/000_00000.parquet": b"PAR1" for dump in dumps})
        partitions = list_earlier_partitions(corpus.schedule, MONDAY)
        assert list(find_outdated_partitions(corpus, tmp_path, partitions, Credentials())) == dumps[1:]
    assert len(set(partitions)) == corpus.schedule.lookback
    assert len(hub.requests) < 2 * len(partitions)


def test_rolled_back_partition_gets_no_run_until_it_changes(project):
    project.write_shard("2024/a.jsonl", make_pile_records(5))
    promoted = project.run_direct("2024", **YEARLY_SETTINGS)
    project.write_shard("2024/b.jsonl", make_pile_records(5, 1))
    project.run_direct("2024", **YEARLY_SETTINGS)
    project.run_command("promote", promoted)
    assert run_lookback(project) == []
    project.write_shard("2024/b.jsonl", make_pile_records(5, 2))
    assert run_lookback(project) == ["lookback__2024__1"]
