"""With `dedup.against: earlier`, the task `plan` waits for the runs of earlier partitions."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowRescheduleException
from croniter import croniter

from shardmill.artifacts.outcomes import RunOwner
from shardmill.common.errors import UsageError, format_names
from shardmill.common.progress import log
from shardmill.config.sections import ScheduleSettings
from shardmill.pipeline.claims import Claim, RunState, log_waiting
from shardmill.pipeline.partitions import get_partition
from shardmill_airflow.run_status import DATED_RUN_TYPES

RESCHEDULE_INTERVAL = timedelta(seconds=10)
#: The scheduler starts a queued run within seconds, unless later runs hold all of the DAG's slots.
MAX_QUEUED_SECONDS = 120
MAX_CLAIM_DELAY = timedelta(minutes=2)
_UNFINISHED_STATES: tuple[RunState, ...] = "queued", "running"


def get_run_owner(context: Context) -> RunOwner:
    return RunOwner(context["dag_run"].dag_id, context["dag_run"].run_id)


def get_scheduled_partition(run: Any, schedule: ScheduleSettings | None) -> str | None:
    is_dated = run.run_type in DATED_RUN_TYPES
    return get_partition(schedule, run.logical_date or run.run_after) if schedule and is_dated else None


def get_default_partition(run: Any, schedule: ScheduleSettings | None) -> str | None:
    """For a manual run that names no partition: that of the last tick at or before the run's date."""
    if run.run_type != "manual" or not (schedule and schedule.partition):
        return None
    end_time = (run.logical_date or run.run_after).timestamp() + 1
    return get_partition(schedule, datetime.fromtimestamp(croniter(schedule.cron, end_time).get_prev(float), UTC))


def wait_for_earlier_runs(context: Context, claim: Claim, partition: str, schedule: ScheduleSettings | None) -> None:
    """Reschedule the task, which frees its worker."""
    task_instance, dag_run = context["ti"], context["dag_run"]

    def get_run_state(owner: RunOwner) -> RunState | None:
        if not task_instance.get_dr_count(owner.dag_id, run_ids=[owner.run_id]):
            return None
        state = task_instance.get_dagrun_state(*owner)
        return next((name for name in _UNFINISHED_STATES if state == name), "finished")

    def list_runs() -> list[tuple[str, RunState]]:
        """Runs that start together may not have claimed their partitions yet. Airflow finds them by their dates."""
        runs = []
        for state in _UNFINISHED_STATES:
            if run := task_instance.get_previous_dagrun(state):
                other = get_scheduled_partition(run, schedule) or (run.conf or {}).get("partition")
                runs += [(other, state)] if isinstance(other, str) and other <= partition else []
        return runs + claim.list_earlier_runs(get_run_state)

    def has_unclaimed_run() -> bool:
        """A run with no date is known only by its claim. A trial never makes one, so the wait for it is limited."""
        if datetime.now(UTC) - (dag_run.start_date or dag_run.run_after) > MAX_CLAIM_DELAY:
            return False
        count_running = partial(task_instance.get_dr_count, dag_run.dag_id, states=["running"])
        run_ids = [dag_run.run_id, *(owner.run_id for owner in claim.list_owners())]
        return count_running() > count_running(run_ids=run_ids)

    is_any_unclaimed = has_unclaimed_run()  # First, so that a claim that is made meanwhile is listed below.
    deadline = time.monotonic() + MAX_QUEUED_SECONDS
    while (runs := list_runs()) and all(state == "queued" for _, state in runs):
        if time.monotonic() > deadline:
            raise UsageError(
                f"dedup.against: {partition} needs the earlier partitions {format_names(dict(runs))}, whose runs stay "
                "queued. Let them run first: backfill forwards, and do not pause it. Then clear this run."
            )
        time.sleep(2)
    if runs:
        log_waiting(runs)
    elif is_any_unclaimed:
        log.info("dedup.against: waiting until another run of this DAG has named its partition.")
    if runs or is_any_unclaimed:
        raise AirflowRescheduleException(datetime.now(UTC) + RESCHEDULE_INTERVAL)
