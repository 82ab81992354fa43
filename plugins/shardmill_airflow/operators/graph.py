"""Converts a corpus's stages to Airflow tasks."""

from typing import Any

from airflow.sdk import TriggerRule

from shardmill.pipeline.graph import build_pipeline
from shardmill_airflow.corpora import ConfiguredCorpus
from shardmill_airflow.operators import PlanOperator, PublishOperator, StageOperator
from shardmill_airflow.policy import get_task_limits


def add_pipeline_tasks(configured: ConfiguredCorpus, after: Any = None) -> PublishOperator:
    """Add each stage's task to the current DAG, and return the last. They follow `after`, even if it is skipped."""
    path, corpus = configured
    previous_task = PlanOperator(task_id="plan", corpus=path, trials=True, **get_task_limits("source"))
    if after:
        previous_task.trigger_rule = TriggerRule.NONE_FAILED
        after >> previous_task
    tasks: dict[str, Any] = {"plan": previous_task}
    for index, stage in enumerate(stages := build_pipeline(corpus)[:-1]):
        options: dict[str, Any] = {"task_id": stage.task_id, "stage": stage.task_id, "corpus": str(path)}
        options |= get_task_limits(stage.load)
        # One failed shard blocks no other. The next unmapped task fails and names them all.
        if index and stages[index - 1].isolates_errors:
            options["trigger_rule"] = TriggerRule.ALL_DONE
        elif not stage.mapped_over:  # A task that is mapped over no items counts as skipped.
            options["trigger_rule"] = TriggerRule.NONE_FAILED
        if stage.mapped_over:
            task: Any = StageOperator.partial(**options).expand(batch=tasks[stage.mapped_over].output)
        else:
            task = StageOperator(**options)
        previous_task = tasks[stage.task_id] = previous_task >> task
    tasks["plan"].build_task_ids = [stage.task_id for stage in stages]
    publish_task = PublishOperator(task_id="publish", corpus=path, trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS)
    return [tasks["plan"], previous_task] >> publish_task
