"""What the runs that have not published leave in the store for the catalog."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec

from shardmill.artifacts.cache import load_json
from shardmill.artifacts.layout import get_outcomes_directory
from shardmill.common.errors import PartitionMissingError, ShardmillError
from shardmill.storage import ObjectStore

_RUN_SUFFIX, _TRIAL_SUFFIX = ".run", ".trial"

type State = Literal["started", "skipped", "failed"]


class RunOwner(NamedTuple):
    dag_id: str
    run_id: str


class Outcome(msgspec.Struct):
    state: State
    message: str
    time: datetime
    is_trial: bool
    plan_id: str | None
    #: None outside of Airflow.
    owner: RunOwner | None


class OutcomeRecorder(NamedTuple):
    """A partition has one record for its last full run and one for its last trial, until it is published.

    The records are informational, so a failure to update them does not fail the run or replace its error.
    """

    store: ObjectStore
    corpus_name: str
    partition: str
    is_trial: bool
    plan_id: str | None = None
    owner: RunOwner | None = None
    mask_secrets: Callable[[str], object] = str

    def _get_path(self, suffix: str) -> str:
        return f"{get_outcomes_directory(self.corpus_name)}/{self.partition}{suffix}"

    def record_outcome(self, state: State, message: str = "") -> None:
        outcome = Outcome(
            state, str(self.mask_secrets(message)), datetime.now(UTC), self.is_trial, self.plan_id, self.owner
        )
        path = self._get_path(_TRIAL_SUFFIX if self.is_trial else _RUN_SUFFIX)
        with suppress(ShardmillError):
            self.store.without_fsync().write_bytes(path, msgspec.json.encode(outcome))

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """A retryable error is not recorded: the run may still succeed, and the store may be what has failed.

        Nor is a missing partition, whose name may be a typo that would stay in the catalog.
        """
        try:
            yield
        except ShardmillError as error:
            if not (error.retryable or isinstance(error, PartitionMissingError)):
                self.record_outcome("failed", str(error))
            raise

    def clear_outcomes(self, planned_time: float) -> None:
        """Call it after publishing. A full run also supersedes the last trial, but no run that was planned later."""
        with suppress(ShardmillError):
            for path in map(self._get_path, [_TRIAL_SUFFIX] if self.is_trial else [_TRIAL_SUFFIX, _RUN_SUFFIX]):
                outcome = load_json(self.store, path, Outcome)
                is_own = outcome and self.plan_id and outcome.plan_id == self.plan_id
                if is_own or (outcome and outcome.time.timestamp() <= planned_time):
                    self.store.delete_file(path)


def list_outcome_paths(store: ObjectStore, corpus_name: str) -> dict[str, list[str]]:
    """By partition."""
    paths: dict[str, list[str]] = {}
    for file in store.list_files(get_outcomes_directory(corpus_name)):
        if file.path.endswith((_RUN_SUFFIX, _TRIAL_SUFFIX)):
            paths.setdefault(file.path.rpartition("/")[2].rpartition(".")[0], []).append(file.path)
    return paths


def read_outcomes(store: ObjectStore, paths: list[str]) -> list[Outcome]:
    """Newest first."""
    outcomes = filter(None, (load_json(store, path, Outcome) for path in paths))
    return sorted(outcomes, key=lambda outcome: outcome.time, reverse=True)
