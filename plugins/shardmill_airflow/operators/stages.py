"""The operator that runs any stage, and its subclasses by name. XCom carries only paths and counts."""

from contextlib import nullcontext
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.log import redact

from shardmill.artifacts.outcomes import OutcomeRecorder
from shardmill.common.errors import UsageError, format_names
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline.claims import Claim
from shardmill.pipeline.graph import STAGES
from shardmill.storage import ObjectStore, open_store
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.operators.batches import Batch, split_into_batches
from shardmill_airflow.operators.plan import CorpusOperator, PlanOperator, PlanReference
from shardmill_airflow.operators.waiting import get_run_owner


def open_run_store(reference: PlanReference) -> ObjectStore:
    return open_store(reference["store"], ConnectionCredentials(), reference["conn_id"])


def open_claim(reference: PlanReference, context: Context) -> Claim:
    return Claim(open_run_store(reference), reference["name"], reference["partition"], get_run_owner(context))


def open_recorder(reference: PlanReference, context: Context) -> OutcomeRecorder:
    run = reference["name"], reference["partition"], reference["trial"], reference["plan"]
    return OutcomeRecorder(open_run_store(reference), *run, get_run_owner(context), redact)


class StageOperator(CorpusOperator):
    """Runs a stage of the nearest upstream PlanOperator's plan, after any earlier stage that no task has run.

    A mapped task returns its batch. Any other returns batches of its result's items.

    :param corpus: the corpus file's path. It is read only for the secrets in signed URLs, which a plan omits.
    :param stage: the stage's task id in pipeline/graph.py. A stage that the plan does not need does nothing.
    :param batch: for a mapped stage, one element of the output of the task that it is mapped over
    """

    stage = ""

    def __init__(self, *, stage: str = "", batch: Batch | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stage = stage or self.stage
        self.batch = batch

    def get_plan_reference(self, context: Context) -> PlanReference:
        task_id = self.find_upstream_task(PlanOperator, self.corpus).task_id
        if not (reference := context["ti"].xcom_pull(task_id, key="run", map_indexes=-1)):
            raise AirflowSkipException(f"The task {task_id} made no plan.")
        self.link_report(reference, reference["version"])
        return reference

    def run_stage(self, reference: PlanReference, context: Context) -> Any:
        from shardmill.pipeline.context import open_plan
        from shardmill.pipeline.runner import StageRunner

        if reference["version"]:
            raise AirflowSkipException(f"The release {reference['version']} already exists.")
        if self.stage not in (names := [known.task_id for known in STAGES]):
            raise UsageError(f"The task {self.task_id}: {self.stage!r} is not one of the stages {format_names(names)}.")
        recorder, credentials = open_recorder(reference, context), ConnectionCredentials()
        indexes = slice(self.batch["start"], self.batch["stop"]) if self.batch else slice(None)
        with (
            recorder.record_failure(),
            open_claim(reference, context).keep_alive() if reference["claimed"] else nullcontext(),
        ):
            plan = open_plan(
                recorder.store, reference["plan"], credentials, lambda: load_corpus(self.corpus).source.patterns
            )
            plan.owner = recorder.owner
            return StageRunner(plan, reference["run_id"]).run_task(self.stage, indexes)

    def run_task(self, context: Context) -> Any:
        items = getattr(self.run_stage(self.get_plan_reference(context), context), "items", None)
        return self.batch or split_into_batches([item.size for item in items] if isinstance(items, list) else [])


class DownloadOperator(StageOperator):
    stage = "download"


class ValidateOperator(StageOperator):
    stage = "validate"


class ShortlistOperator(StageOperator):
    """Returns batches of the documents that need `measurement`: scores, pool or tokens."""

    def __init__(self, *, measurement: str, **kwargs: Any) -> None:
        super().__init__(stage=f"shortlist_{measurement}", **kwargs)
        self.measurement = measurement

    def run_task(self, context: Context) -> list[Batch]:
        return [{**batch, "measurement": self.measurement} for batch in super().run_task(context)]


class MeasureOperator(StageOperator):
    def run_task(self, context: Context) -> Batch:
        self.stage = f"measure_{(self.batch or {}).get('measurement')}"
        return super().run_task(context)


class SelectOperator(StageOperator):
    stage = "select"


class SubsetOperator(StageOperator):
    stage = "subset"


class TokenizeOperator(StageOperator):
    stage = "tokenize"
