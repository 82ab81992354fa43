"""The default settings of every bundled DAG, and the concurrency limits that bound a backfill."""

import os
from datetime import timedelta
from typing import Any, Literal

from airflow.sdk import Asset, AssetAny, CronTriggerTimetable

from shardmill.common.units import parse_count
from shardmill.config.corpus import Corpus
from shardmill.config.environment import get_integer_setting

_DEFAULT_MAX_TASKS = {"source": 4, "compute": 8}


def get_dag_defaults() -> dict[str, Any]:
    return {
        "catchup": False,
        "is_paused_upon_creation": True,
        "tags": {"shardmill"},
        "default_args": {
            "owner": "shardmill",
            "retries": int(os.environ.get("SHARDMILL_RETRIES", "3")),
            "retry_delay": timedelta(seconds=30),
            "execution_timeout": timedelta(hours=24),
            # A backfill finishes the partitions it has started before it downloads more.
            "weight_rule": "upstream",
        },
    }


def get_corpus_asset(name: str) -> Asset:
    """It gets an event whenever a LATEST of the corpus `name` changes."""
    return Asset(f"shardmill://{name}")


def _make_schedule(corpus: Corpus) -> Any:
    if corpus.mix and corpus.schedule and corpus.schedule.is_on_update:
        return AssetAny(*map(get_corpus_asset, corpus.mix.corpus_names))
    # Not CronPartitionTimetable: its runs' asset events carry a key, and those trigger no plain `schedule=[asset]`.
    return corpus.schedule and CronTriggerTimetable(corpus.schedule.cron, timezone="UTC")


def get_corpus_dag_defaults(corpus: Corpus) -> dict[str, Any]:
    return {
        **get_dag_defaults(),
        "schedule": _make_schedule(corpus),
        "max_active_runs": 4,
        "tags": {"shardmill", "corpus"},
    }


def get_task_limits(resource: Literal["source", "compute"]) -> dict[str, Any]:
    """For a task that loads a source, or the CPU and memory. The limit applies across all runs of a DAG.

    Airflow never starts a task whose pool does not exist, so a pool is used only when the environment names one.
    """
    prefix = f"SHARDMILL_{resource.upper()}"
    max_tasks = get_integer_setting(f"{prefix}_TASKS", parse_count, _DEFAULT_MAX_TASKS[resource])
    return {"pool": os.environ.get(f"{prefix}_POOL") or "default_pool", "max_active_tis_per_dag": max_tasks}
