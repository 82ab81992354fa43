"""Runs stages. A stage first gets the results of those before it: from earlier tasks, or else by running them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from shardmill.artifacts.stage import Stage
from shardmill.common.errors import ShardmillError, make_unpublished_error, merge_errors
from shardmill.pipeline.context import PlanContext
from shardmill.pipeline.graph import build_pipeline
from shardmill.pipeline.invocation import Results, StageFunction, decode_result, make_unfinished_error
from shardmill.pipeline.resources import prepare_stage
from shardmill.pipeline.task_results import TaskResults


class _ItemList(msgspec.Struct):
    items: list[msgspec.Raw] = []


def _find_errors(results: Results) -> dict[int, ShardmillError]:
    return {index: result for index, result in sorted(results.items()) if isinstance(result, ShardmillError)}


class StageRunner:
    def __init__(self, context: PlanContext, run_id: str | None = None, is_last_plan: bool = True) -> None:
        """The tasks of one `run_id` share their results through the store. Without it, results stay in memory.

        Without `is_last_plan`, the Great Expectations worker stays running for the next plan.
        """
        self._context, self._is_last_plan = context, is_last_plan
        self._stages = {stage.task_id: stage for stage in build_pipeline(context.corpus)}
        self._results: dict[str, Results] = {task_id: {} for task_id in self._stages}
        self._stored = TaskResults(context.cache.store, context.plan.id, run_id) if run_id else None

    def get_result(self, task_id: str) -> Any:
        """Return a stage's result, or a mapped stage's list of them. Raise the errors of all its items."""
        stage = self._stages[task_id]
        results = self._get_results(stage, self._list_indexes(stage))
        if errors := _find_errors(results):
            items = self._list_items(stage)
            counts = (len(items[index].shards) or 1 for index in results if index not in errors)
            is_per_shard = stage.mapped_over == "plan"
            raise make_unpublished_error(errors.values(), sum(counts) if is_per_shard else len(results) - len(errors))
        return list(results.values()) if stage.mapped_over else results[0]

    def run_task(self, task_id: str, batch: slice = slice(None)) -> Any:
        """Run a stage on a `batch` of its items, and store the results. Return an unmapped stage's result."""
        if not (stage := self._stages.get(task_id)):
            return None
        assert self._stored
        indexes = self._list_indexes(stage)[batch]
        # This replaces an earlier attempt's results, and is what later tasks report if this attempt is killed.
        self._stored.save_results(task_id, indexes, dict.fromkeys(indexes, make_unfinished_error(stage)))
        results = self._run_stage(stage, indexes)
        errors = list(_find_errors(results).values())
        try:
            self._stored.save_results(task_id, indexes, results)
        except ShardmillError as error:
            errors.append(error)
        if errors:
            raise merge_errors(errors)
        return None if stage.mapped_over else results[0]

    def _list_items(self, stage: Stage) -> Sequence[Any]:
        if stage.mapped_over == "plan":
            return self._context.plan.items
        return decode_result(self.get_result(stage.mapped_over), _ItemList).items if stage.mapped_over else [None]

    def _list_indexes(self, stage: Stage) -> range:
        return range(len(self._list_items(stage)))

    def _get_results(self, stage: Stage, indexes: Sequence[int]) -> Results:
        results = self._results[stage.task_id]
        if self._stored and (missing := [index for index in indexes if index not in results]):
            results |= self._stored.load_results(stage.task_id, range(missing[0], missing[-1] + 1)) | results
        if missing := [index for index in indexes if index not in results]:
            results.update(self._run_stage(stage, missing))
        return {index: results[index] for index in indexes}

    def _run_stage(self, stage: Stage, indexes: Sequence[int]) -> Results:
        """Items that failed upstream are omitted. Their errors are not stored again, so they cannot become stale."""
        earlier = list(self._stages.values())[: list(self._stages).index(stage.task_id)]
        previous = [other for other in earlier if not other.is_prefetch or other.task_id == stage.mapped_over][-1:]
        inputs: dict[str, Any] = {}
        item_inputs: dict[str, Results] = {}
        for task_id in [*(other.task_id for other in previous), *filter(self._stages.get, stage.inputs.values())]:
            if stage.mapped_over and self._stages[task_id].mapped_over == stage.mapped_over:
                item_inputs[task_id] = self._get_results(self._stages[task_id], indexes)
                self._results[stage.task_id] |= (errors := _find_errors(item_inputs[task_id]))
                indexes = [index for index in indexes if index not in errors]
            else:
                inputs[task_id] = self.get_result(task_id)
        prepare_stage(is_validated=self._is_last_plan and any(other.name == "validate" for other in earlier))
        function = StageFunction(stage, self._context, inputs)
        if stage.mapped_over:
            items = self._list_items(stage)
            return function.map_items({index: items[index] for index in indexes}, item_inputs)
        self._context.mark_live()
        return {0: function.call_once()}
