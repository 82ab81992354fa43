"""The results that the tasks of one run leave in the store for later tasks, one file per batch."""

import re

import msgspec

from shardmill.artifacts.cache import load_json
from shardmill.artifacts.layout import ArtifactKey
from shardmill.common import errors
from shardmill.common.concurrency import map_requests
from shardmill.pipeline.invocation import Results
from shardmill.storage import ObjectStore


class _Batch(msgspec.Struct):
    values: dict[int, msgspec.Raw] = {}
    #: Each error's class name and message.
    failures: dict[int, tuple[str, str]] = {}


class TaskResults:
    def __init__(self, store: ObjectStore, plan_id: str, run_id: str) -> None:
        self._store, self._directory = store, ArtifactKey("plans", plan_id).get_path(run_id)

    def save_results(self, task_id: str, indexes: range, results: Results) -> None:
        batch = _Batch()
        for index, result in results.items():
            if isinstance(result, errors.ShardmillError):
                name = next(base.__name__ for base in type(result).__mro__ if base.__module__ == errors.__name__)
                batch.failures[index] = name, str(result)
            else:
                batch.values[index] = msgspec.Raw(msgspec.json.encode(result))
        path = f"{self._directory}/{task_id}/{indexes.start}-{indexes.stop}"
        self._store.write_bytes(path, msgspec.json.encode(batch))

    def load_results(self, task_id: str, indexes: range) -> Results:
        """The latest attempt counts, even if its batches have other boundaries."""
        files = sorted(self._store.list_files(f"{self._directory}/{task_id}"), key=lambda file: file.modified_time)
        matches = filter(None, (re.fullmatch(r".*/(\d+)-(\d+)", file.path) for file in files))
        paths = [match[0] for match in matches if int(match[1]) < indexes.stop and indexes.start < int(match[2])]
        results: Results = {}
        for batch in map_requests(lambda path: load_json(self._store, path, _Batch) or _Batch(), paths):
            results |= batch.values
            for index, (name, message) in batch.failures.items():
                results[index] = errors.restore_error(getattr(errors, name), message)
        return {index: result for index, result in results.items() if index in indexes}
