"""Starts workers for one version of a user's function, and verifies that they run that version."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardmill.common.errors import SourceChangedError, UsageError, format_names
from shardmill.common.hashing import compute_digest
from shardmill.config.environment import get_thread_count
from shardmill.config.user_code import UserCodeSettings
from shardmill.curation.user_code.code_files import CodeFiles
from shardmill.curation.user_code.idle_workers import WorkerKey
from shardmill.curation.user_code.interpreter import describe_interpreter, get_environment_variables
from shardmill.curation.user_code.worker import Worker, WorkerError
from shardmill.storage.local import LocalStore

#: Each of these libraries starts one thread per core by default, in every worker.
_THREAD_COUNT_VARIABLES = [
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")),
    "VECLIB_MAXIMUM_THREADS",
]


def get_worker_count(settings: UserCodeSettings) -> int:
    return settings.workers or get_thread_count()


class FunctionLoader:
    def __init__(self, name: str, settings: UserCodeSettings, directory: Path, fingerprint: str) -> None:
        """Raise if the function's files on this machine do not match `fingerprint`."""
        self._settings, self._directory = settings, directory
        #: As in "scorer quality".
        self.label = name if name == settings.role else f"{settings.role} {name}"
        self._code = CodeFiles(settings, directory)
        self._files = {file.resolve() for _, file in self._code.labelled_files}
        self._etags = self._read_etags()
        if self._code.compute_fingerprint() != fingerprint:
            raise self._make_changed_error()
        thread_count = max(get_thread_count() // get_worker_count(settings), 1)
        # With random hashes, the order of a set of strings would differ between workers.
        defaults = {**dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)), "PYTHONHASHSEED": "0"}
        self._variables = defaults | get_environment_variables(settings.python)
        self._load_request = (
            settings.call,
            None if settings.python else [str(Path(path).absolute()) for path in sys.path],
            [module for module in self._code.modules if module in sys.stdlib_module_names],
            sorted(str(file) for _, file in self._code.labelled_files if _is_editable_source(file)),
        )
        # Airflow sets its variables again for each task.
        variables = sorted(item for item in self._variables.items() if "AIRFLOW" not in item[0])
        digest = compute_digest(fingerprint, self._etags, ascii((settings.python, variables, self._load_request)))
        self.key = WorkerKey(directory, self.label, digest)

    def start_worker(self, check_cancelled: Callable[[], None]) -> Worker:
        """Return a worker that has loaded the function."""
        worker = Worker(self._settings.python or sys.executable, self._directory, self._variables)
        try:
            self.send_request(worker, self._load_request, check_cancelled)
            self.check_files()
            if self._settings.python and describe_interpreter(self._settings) != self._code.interpreter:
                raise self._make_changed_error()
        except BaseException:
            worker.stop_process()
            raise
        return worker

    def send_request(self, worker: Worker, request: object, check_cancelled: Callable[[], None]) -> list[Any]:
        try:
            response = worker.send_request(request, self._settings.timeout, check_cancelled)
            if response.error_message:
                raise WorkerError(response.error_message)
        except WorkerError:
            self.check_files()  # An edit may be the cause, and then a new plan is the fix.
            raise
        # Unpickling, for example, imports the module of a class without an import statement.
        if undeclared := {file for file in response.imported_files if Path(file).resolve() not in self._files}:
            raise UsageError(
                f"the {self.label} uses {format_names(undeclared)} without an `import` statement, so an edit "
                "there would leave stale results in use. Add it to `files`."
            )
        return response.values

    def check_files(self) -> None:
        if self._read_etags() != self._etags:
            raise self._make_changed_error()

    def _make_changed_error(self) -> SourceChangedError:
        return SourceChangedError(f"The {self.label} ({self._settings.call})")

    def _read_etags(self) -> list[str | None]:
        infos = (LocalStore(file.parent).stat_file(file.name) for file in self._files)
        return [info and info.etag for info in infos]


def _is_editable_source(file: Path) -> bool:
    return file.suffix == ".py" and not {"site-packages", "dist-packages"} & set(file.parts)
