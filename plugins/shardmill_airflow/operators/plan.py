"""The task that starts a corpus's run. The engine is imported when a task runs, so that DAG files parse fast."""

import secrets
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypedDict

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.log import redact

from shardmill.artifacts.outcomes import OutcomeRecorder
from shardmill.common.errors import PartitionMissingError
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline.claims import Claim
from shardmill.release.manifest import read_latest_version
from shardmill_airflow.corpora import get_dag_id
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.forms import TRIAL_FIELDS, get_validated_params
from shardmill_airflow.links import ReportLink
from shardmill_airflow.operators.base import ShardmillOperator, push_status
from shardmill_airflow.operators.batches import Batch, split_into_batches
from shardmill_airflow.operators.waiting import (
    get_default_partition,
    get_run_owner,
    get_scheduled_partition,
    wait_for_earlier_runs,
)
from shardmill_airflow.run_status import DATED_RUN_TYPES, PARTITION_KEY, STATUS_CONF_KEYS


class PlanReference(TypedDict):
    """The XCom `run`, which tells the later tasks where the plan is."""

    name: str
    partition: str
    store: str
    conn_id: str | None
    plan: str
    run_id: str
    #: Set if the release already exists.
    version: str | None
    latest: str
    trial: bool
    #: Whether the run holds a claim on its partition until it has published.
    claimed: bool
    planned: float


class CorpusOperator(ShardmillOperator):
    """A task of a corpus's run. It links to the report of the run's release."""

    operator_extra_links = (ReportLink(),)

    def __init__(self, *, corpus: str | Path, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.corpus = str(Path(corpus).absolute())
        self.report_path = ""

    def link_report(self, reference: PlanReference, version: str | None) -> None:
        """Until `version` is known, the link goes through the plan's id."""
        page = f"{version}/report" if version else f"plans/{reference['plan']}"
        self.report_path = f"{get_dag_id(reference['name'])}/{reference['partition']}/{page}"


class PlanOperator(CorpusOperator):
    """Freezes the corpus file into a plan. Returns batches of shards; none if the release already exists.

    In a scheduled run or a backfill, a partition that does not exist yet skips the run. With `dedup.against: earlier`,
    the task is rescheduled while an earlier partition has an unfinished run.

    :param corpus: the corpus file's path
    :param partition: by default the schedule's for the run's date, else the `partition` param or the partition key.
        A manual run with neither builds the partition of the schedule's last tick, and is skipped without it.
    :param trials: whether the params `max_files`, `subset_size` and `seed` override the corpus file
    """

    template_fields: Sequence[str] = ("partition",)

    def __init__(self, *, partition: str | None = None, trials: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.partition = partition
        self.trials = trials

    def run_task(self, context: Context) -> list[Batch]:
        from shardmill.pipeline.listing import resolve_partition
        from shardmill.pipeline.planning import (
            create_plan,
            find_published_version,
            open_corpus_store,
            start_plan,
        )
        from shardmill.pipeline.trial import apply_overrides

        planned_time, run, corpus = time.time(), context["dag_run"], load_corpus(self.corpus)
        params = get_validated_params(context, "partition", *STATUS_CONF_KEYS) if self.trials else context["params"]
        self.report_path = f"{get_dag_id(corpus.name)}/"  # Until there is a plan.
        overrides = {name: params[name] for name in TRIAL_FIELDS if self.trials and params.get(name) is not None}
        if overrides:
            self.log.info("A trial with %s. LATEST is not updated.", overrides)
            corpus = apply_overrides(corpus, **overrides)
        scheduled = get_scheduled_partition(run, corpus.schedule)
        requested = self.partition or scheduled or params.get("partition") or run.partition_key
        partition = resolve_partition(corpus, requested or get_default_partition(run, corpus.schedule))
        credentials, claim = ConnectionCredentials(), None
        if corpus.is_partitioned:
            context["ti"].xcom_push(PARTITION_KEY, partition)
        store, owner = open_corpus_store(corpus, credentials), get_run_owner(context)
        recorder = OutcomeRecorder(store, corpus.name, partition, bool(overrides), None, owner, redact)
        if corpus.dedup.uses_earlier and not overrides:
            claim = Claim(store, corpus.name, partition, owner)
            wait_for_earlier_runs(context, claim, partition, corpus.schedule)
        try:
            with claim.keep_alive() if claim else nullcontext(), recorder.record_failure():
                plan_context = create_plan(corpus, Path(self.corpus).parent, partition, credentials)
                plan = plan_context.plan
                if not (version := find_published_version(plan_context)):
                    start_plan(plan_context)
                    recorder._replace(plan_id=plan.id).record_outcome("started")
        except PartitionMissingError as error:
            if claim:
                claim.release_lease()
            if requested and run.run_type not in DATED_RUN_TYPES:
                raise
            recorder.record_outcome("skipped", str(error))
            push_status(context, "skipped, no data", str(error))
            raise AirflowSkipException(str(error)) from None
        if claim:  # A run that started at the same time as this one may have claimed its partition meanwhile.
            wait_for_earlier_runs(context, claim, partition, corpus.schedule)
        reference = PlanReference(
            name=corpus.name,
            partition=plan.partition,
            store=store.get_uri(),
            conn_id=corpus.conn_id,
            plan=plan.id,
            run_id=secrets.token_hex(8),
            version=version,
            latest=read_latest_version(store, plan.partition_path),
            trial=bool(overrides),
            claimed=bool(claim),
            planned=planned_time,
        )
        context["ti"].xcom_push("run", reference)
        self.link_report(reference, version)
        return [] if version else split_into_batches([item.size or 0 for item in plan.items])
