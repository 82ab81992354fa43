"""Partitions that appear late, or change: a scheduled run starts one run for each."""

from itertools import count
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.artifacts.outcomes import RunOwner
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline.claims import Claim
from shardmill.pipeline.partitions import find_outdated_partitions, list_earlier_partitions
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.operators.base import ShardmillOperator


class LookBackOperator(ShardmillOperator):
    """Returns TriggerDagRunOperator's arguments for each new or changed partition within `schedule.lookback`."""

    def __init__(self, *, corpus: str | Path, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.corpus = str(corpus)

    def run_task(self, context: Context) -> list[dict[str, Any]]:
        from shardmill.pipeline.planning import open_corpus_store

        corpus, run = load_corpus(self.corpus), context["dag_run"]
        if run.run_type != "scheduled" or not corpus.schedule:
            raise AirflowSkipException("Only a scheduled run looks back.")
        partitions = list_earlier_partitions(corpus.schedule, run.logical_date or run.run_after)
        credentials, directory = ConnectionCredentials(), Path(self.corpus).absolute().parent
        runs = {
            partition: run_id
            for partition in find_outdated_partitions(corpus, directory, partitions, credentials)
            if (run_id := self._find_next_run_id(context, partition))
        }
        for partition, run_id in runs.items() if corpus.dedup.uses_earlier else ():
            store = open_corpus_store(corpus, credentials)  # Later partitions wait for it while it is queued, too.
            Claim(store, corpus.name, partition, RunOwner(self.dag_id, run_id)).renew_lease()
        return [{"trigger_run_id": run_id, "conf": {"partition": partition}} for partition, run_id in runs.items()]

    def _find_next_run_id(self, context: Context, partition: str) -> str | None:
        """Return None while an earlier lookback run is active: a partition may take longer than a tick."""
        count_runs = context["ti"].get_dr_count
        run_ids = (f"lookback__{partition}__{attempt}" for attempt in count(1))
        while count_runs(self.dag_id, run_ids=[run_id := next(run_ids)]):
            if count_runs(self.dag_id, run_ids=[run_id], states=["queued", "running"]):
                self.log.info("%s: the run %s is building it", partition, run_id)
                return None
        return run_id


def add_trigger_task(task_id: str, lookback: LookBackOperator, is_ordered: bool) -> Any:
    """Add the task that starts the runs which `lookback` returns, in the same DAG."""
    return TriggerDagRunOperator.partial(
        task_id=task_id,
        trigger_dag_id=lookback.dag_id,
        logical_date=None,
        max_active_tis_per_dagrun=1 if is_ordered else None,
        skip_when_already_exists=True,
        map_index_template="{{ task.conf.partition }}",
    ).expand_kwargs(lookback.output)
