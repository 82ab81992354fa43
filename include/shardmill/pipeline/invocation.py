"""Calls a stage's function with the arguments that its parameters name."""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pkgutil import resolve_name
from typing import Any, get_args

import msgspec

from shardmill.artifacts.stage import Stage
from shardmill.common.concurrency import map_ordered
from shardmill.common.errors import ServiceError, ShardmillError
from shardmill.common.progress import ProgressCallback, track_progress
from shardmill.pipeline.context import PlanContext

#: After this many items have failed on a service, the service is assumed to be down for the rest.
MAX_SERVICE_FAILURES = 8

#: By item index: a value, its JSON from another task, or a ShardmillError. An unmapped stage has only index 0.
type Results = dict[int, Any]


def decode_result(result: Any, annotation: Any) -> Any:
    return msgspec.json.decode(result, type=annotation) if isinstance(result, msgspec.Raw) else result


def make_unfinished_error(stage: Stage) -> ShardmillError:
    return ShardmillError(f"The stage `{stage.task_id}` did not finish. See its log, and run it again.")


class StageFunction:
    def __init__(self, stage: Stage, context: PlanContext, inputs: dict[str, Any]) -> None:
        """`inputs` has the results of earlier stages by task id, except those that are passed per item."""
        self._stage = stage
        self._function = resolve_name(f"shardmill.stages.{stage.module or stage.name}:{stage.function}")
        self._annotations = get_annotations(self._function, format=Format.FORWARDREF)
        self._arguments: dict[str, Any] = {"variant": stage.variant} if "variant" in self._annotations else {}
        for name, annotation in self._annotations.items():
            if isinstance(result := inputs.get(stage.inputs.get(name, "")), list):
                self._arguments[name] = [decode_result(item, get_args(annotation)[0]) for item in result]
            elif result is not None:
                self._arguments[name] = decode_result(result, annotation)
            elif name not in stage.inputs and name in dir(context):
                self._arguments[name] = getattr(context, name)
        self._service_failure_count = 0

    def call_once(self) -> Any:
        return self._function(**self._arguments)

    def map_items(self, items: Results, item_inputs: dict[str, Results]) -> Results:
        """The function may return a callable. It is called on this thread, while the workers go on to other items."""
        item_type, worker_count = next(iter(self._annotations.values())), self._stage.get_worker_count()
        items = {index: decode_result(item, item_type) for index, item in items.items()}
        total_bytes = sum(item.size or 0 for item in items.values())

        def process_item(advance: ProgressCallback, index: int) -> Any:
            remaining_bytes = items[index].size or 0

            def advance_item(byte_count: int) -> None:
                nonlocal remaining_bytes
                remaining_bytes -= byte_count
                advance(byte_count)

            concurrency = min(total_bytes / remaining_bytes, worker_count) if remaining_bytes else 1
            available = {"advance": advance_item, "concurrent_shards": concurrency}
            arguments = {name: value for name, value in available.items() if name in self._annotations}
            for name, task_id in self._stage.inputs.items():
                if task_id in item_inputs:
                    arguments[name] = decode_result(item_inputs[task_id][index], self._annotations[name])
            result = self._capture_error(partial(self._function, items[index], **self._arguments, **arguments))
            advance(max(remaining_bytes, 0))
            return result

        with track_progress(self._stage.task_id, total_bytes) as advance:
            # The buffer holds all items, so that none waits for a slow one before it.
            results = map_ordered(partial(process_item, advance), items, worker_count, len(items))
            with closing(results):
                pairs = zip(items, results, strict=True)
                return {index: self._capture_error(result) if callable(result) else result for index, result in pairs}

    def _capture_error(self, call: Callable[[], Any]) -> Any:
        if self._service_failure_count >= MAX_SERVICE_FAILURES:
            return make_unfinished_error(self._stage)
        try:
            return call()
        except ShardmillError as error:
            if not self._stage.isolates_errors:
                raise
            self._service_failure_count += isinstance(error, ServiceError)
            return error.with_traceback(None)
