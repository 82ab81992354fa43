"""With `dedup.against: earlier`, each run claims its partition in the store, and waits for earlier claims to end."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from shardmill.artifacts.cache import load_json
from shardmill.artifacts.layout import get_claims_directory, is_partial_file
from shardmill.artifacts.outcomes import RunOwner
from shardmill.common.errors import ShardmillError, format_names
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import log
from shardmill.storage import FileInfo, ObjectStore

#: A claim that has not been renewed for this long is a dead process's, unless Airflow knows its run.
LEASE_SECONDS = 60.0
POLL_SECONDS = 1.0

#: Of an unfinished run, or else `finished`.
type RunState = Literal["queued", "running", "finished"]


class Claim:
    def __init__(self, store: ObjectStore, corpus_name: str, partition: str, owner: RunOwner | None = None) -> None:
        """All tasks of one `owner` share its claim."""
        self._store, self._directory = store.without_fsync(), get_claims_directory(corpus_name)
        self._partition, self._owner = partition, owner
        self._path = f"{self._directory}/{partition}/{compute_digest(owner or secrets.token_hex())}"

    def renew_lease(self) -> None:
        self._store.write_bytes(self._path, msgspec.json.encode(self._owner))

    def release_lease(self) -> None:
        self._store.delete_file(self._path)

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        def renew_periodically() -> None:
            while not stopped.wait(LEASE_SECONDS / 6):
                with suppress(ShardmillError):  # The run's own requests report an outage.
                    self.renew_lease()

        self.renew_lease()
        stopped, thread = threading.Event(), threading.Thread(target=renew_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    @contextmanager
    def hold_lease(self) -> Iterator[None]:
        """For a run that is one process."""
        try:
            with self.keep_alive():
                yield
        finally:
            self.release_lease()

    def _list_files(self) -> list[FileInfo]:
        return [file for file in self._store.list_files(self._directory) if not is_partial_file(file.path)]

    def list_owners(self) -> list[RunOwner]:
        """Return the Airflow runs that have claimed any partition."""
        return list(filter(None, (load_json(self._store, file.path, RunOwner) for file in self._list_files())))

    def list_earlier_runs(
        self, get_run_state: Callable[[RunOwner], RunState | None] = lambda owner: None
    ) -> list[tuple[str, RunState]]:
        """Return each unfinished run's partition and state. `get_run_state` returns None for an unknown run."""
        self.renew_lease()
        files = self._list_files()
        # The store's clock may differ from this machine's.
        now = next((file.modified_time for file in files if file.path == self._path), time.time())
        runs: list[tuple[str, RunState]] = []
        for file in files:
            if (partition := file.path.split("/")[-2]) < self._partition:
                owner = load_json(self._store, file.path, RunOwner)
                state = get_run_state(owner) if owner and owner != self._owner else None
                is_expired = now - file.modified_time >= LEASE_SECONDS
                if state == "finished" or (is_expired and not owner):
                    log.warning("dedup.against: the last run of the earlier partition %s did not publish.", partition)
                    self._store.delete_file(file.path)
                elif state or not is_expired:
                    runs.append((partition, state or "running"))
        return runs

    def wait_for_earlier_runs(self) -> None:
        previous_runs = None
        while runs := self.list_earlier_runs():
            if runs != previous_runs:
                log_waiting(previous_runs := runs)
            time.sleep(POLL_SECONDS)


def log_waiting(runs: list[tuple[str, RunState]]) -> None:
    log.info("dedup.against: waiting for the runs of earlier partitions: %s", format_names(dict(runs)))
