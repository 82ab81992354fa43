"""The base class of shardmill's operators."""

from contextlib import suppress
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowRuntimeError, AirflowSkipException
from airflow.sdk.log import redact

from shardmill.common.errors import ShardmillError, UsageError, format_names
from shardmill_airflow.failure_log import omit_traceback
from shardmill_airflow.run_status import MAX_NOTE_LENGTH, STATUS_KEY, RunStatus


def push_status(context: Context, result: str, detail: str) -> None:
    """Airflow's UI shows the run's newest status. Airflow masks secrets in logs, but not in XComs."""
    status = RunStatus(result, str(redact(detail))[:MAX_NOTE_LENGTH])
    with suppress(AirflowRuntimeError):  # It must not change the task's state, or replace its exception.
        context["ti"].xcom_push(STATUS_KEY, status._asdict())


class ShardmillOperator(BaseOperator):
    """Subclasses implement `run_task`. An error that a retry cannot fix is not retried."""

    ui_color = "#dbe9fb"

    def run_task(self, context: Context) -> Any:
        raise NotImplementedError

    def execute(self, context: Context) -> Any:
        try:
            return self.run_task(context)
        except AirflowSkipException as skip:
            self.log.info("Skipped: %s", skip)  # Airflow logs the reason only in a collapsed group.
            raise
        except ShardmillError as error:
            push_status(context, "failed", str(error))
            omit_traceback(error)
            if error.retryable:
                raise
            raise AirflowFailException(str(error)) from error

    def find_upstream_task[T: BaseOperator](self, operator_type: type[T], corpus: str | None = None) -> T:
        """Return the one upstream task with `operator_type` and `corpus` that no other such task follows, by any id."""
        upstream: Any = self.dag.get_task(self.task_id).get_flat_relatives(upstream=True)
        candidates: list[Any] = [other for other in upstream if isinstance(other, operator_type)]
        candidates = [other for other in candidates if corpus in (None, other.corpus)]
        earlier_ids = {task_id for other in candidates for task_id in other.get_flat_relative_ids(upstream=True)}
        nearest = [other for other in candidates if other.task_id not in earlier_ids]
        if len(nearest) != 1:
            expected = operator_type.__name__ + (f" of {corpus}" if corpus else "")
            actual = format_names(other.task_id for other in nearest)
            raise UsageError(f"The task {self.task_id} must come after one {expected}, and comes after {actual}.")
        return nearest[0]
