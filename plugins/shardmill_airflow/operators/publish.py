"""The tasks that end a corpus's run."""

from typing import Any

from airflow.sdk import Context, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.artifacts.layout import get_release_path
from shardmill.common.errors import NotFoundError
from shardmill.common.units import format_count
from shardmill.release.manifest import count_tokens, read_latest_version, read_manifest
from shardmill.storage import ObjectStore
from shardmill_airflow.operators.base import ShardmillOperator, push_status
from shardmill_airflow.operators.plan import PlanReference
from shardmill_airflow.operators.stages import StageOperator, open_claim, open_recorder, open_run_store


def _open_partition(reference: PlanReference) -> ObjectStore:
    return open_run_store(reference).get_substore(get_release_path(reference["name"], reference["partition"]))


def _describe_counts(release: ObjectStore) -> str:
    manifest = read_manifest(release)
    if manifest is None:
        raise NotFoundError(f"{release.get_uri()}: the release was deleted during this run. Start a new run.")
    counts = manifest["counts"]
    summary = (
        f"{counts['published']:,} of {format_count(counts['read'], 'record')} published, "
        f"{sum(counts['dropped'].values()):,} dropped, {counts['quarantined']:,} quarantined"
    )
    if manifest["tokenizer"]:
        summary += f", {format_count(count_tokens(manifest), 'token')}"
    return summary


class PublishOperator(StageOperator):
    """Creates the release, points LATEST at it, and returns its location. It also runs if the release exists."""

    stage = "publish"

    def __init__(self, *, trigger_rule: str = TriggerRule.NONE_FAILED, **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)

    def run_task(self, context: Context) -> str:
        from shardmill.release.latest import set_latest
        from shardmill.release.trials import mark_trial

        reference = self.get_plan_reference(context)
        version, partition = reference["version"] or self.run_stage(reference, context), _open_partition(reference)
        self.link_report(reference, version)
        # An earlier attempt may have updated LATEST and died before pushing the event.
        may_have_moved = context["ti"].try_number > 1 and reference["latest"] != version
        if reference["trial"]:
            mark_trial(partition, version, reference["planned"])
        elif set_latest(partition, version, reference["planned"]) or may_have_moved:
            event = {"partition": reference["partition"], "version": version, "location": partition.get_uri(version)}
            context["ti"].xcom_push("moved", event)
        if reference["claimed"]:
            open_claim(reference, context).release_lease()
        open_recorder(reference, context).clear_outcomes(reference["planned"])
        self._report_release(reference, partition.get_substore(version), context)
        return partition.get_uri(version)

    def _report_release(self, reference: PlanReference, release: ObjectStore, context: Context) -> None:
        result = "trial" if reference["trial"] else "already built" if reference["version"] else "built"
        detail = f"{_describe_counts(release)}, in {release.get_uri()}"
        self.log.info("%s, partition %s: %s. %s", reference["name"], reference["partition"], result, detail)
        push_status(context, result, detail)


class AnnounceOperator(ShardmillOperator):
    """Emits an event with `partition`, `version` and `location` to its outlets, if `publish` updated LATEST.

    It is a separate task, because Airflow emits an event to a task's outlets whenever the task succeeds.
    """

    def run_task(self, context: Context) -> None:
        publish_task = self.find_upstream_task(PublishOperator)
        if not (event := context["ti"].xcom_pull(publish_task.task_id, key="moved")):
            raise AirflowSkipException("LATEST has not changed.")
        if read_latest_version(_open_partition(publish_task.get_plan_reference(context))) != event["version"]:
            raise AirflowSkipException("LATEST names another run's version, or a promoted one.")
        for asset in self.outlets:
            context["outlet_events"][asset].extra = event
