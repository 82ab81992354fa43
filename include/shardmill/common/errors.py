"""Errors that are reported as a message, without a traceback."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Self


class ShardmillError(Exception):
    """The message names the location, the cause and the fix."""

    exit_status = 1
    retryable = False


class UsageError(ShardmillError):
    """The command or the corpus file is invalid."""

    exit_status = 2


class DataError(ShardmillError):
    """The data does not match the corpus file, so a retry fails too."""


class CorruptFileError(DataError):
    """A file is truncated or corrupt."""


class ShortageError(DataError):
    """Too few documents are left."""

    #: In the unit of the subset's size.
    available = 0


class NotFoundError(ShardmillError):
    """The location does not exist."""


class PartitionMissingError(NotFoundError):
    """A partition has no shards, although its parent directory can be listed."""


class AccessError(ShardmillError):
    """A credential is missing or was rejected."""


class StalePlanError(ShardmillError):
    """A new plan fixes this error; a retry of the task does not."""


class SourceChangedError(StalePlanError):
    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri}: the file changed while it was in use. Start a new run to read its new content.")


class CorruptArtifactError(StalePlanError):
    def __init__(self, paths: Iterable[str]) -> None:
        super().__init__(f"{format_names(paths)}: corrupt in the store, and now deleted. A new run rebuilds it.")


class ServiceError(ShardmillError):
    """A network, service or disk failed; a retry may succeed."""

    retryable = True


class UsageErrorCollector:
    """Collects the UsageErrors of independent checks, and raises them as one when the `with` block ends."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self.messages and (error is None or isinstance(error, ShardmillError)):
            raise UsageError("\n".join([*self.messages, *([str(error)] if error else [])])) from None

    @contextmanager
    def collect_errors(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.messages.append(f"{prefix}{error}")


def restore_error(error_type: type[ShardmillError], message: str) -> ShardmillError:
    """Bypass `__init__`, which may format its argument."""
    error = error_type.__new__(error_type)
    error.args = (message,)
    return error


def merge_errors(errors: Collection[ShardmillError], summary: str = "") -> ShardmillError:
    """The result has the most recoverable type: one that a new plan fixes, else one that a retry may fix."""
    first = min(errors, key=lambda error: (not isinstance(error, StalePlanError), not error.retryable))
    return restore_error(type(first), "\n".join(filter(None, [*dict.fromkeys(map(str, errors)), summary])))


def make_unpublished_error(errors: Collection[ShardmillError], completed_count: int = 0) -> ShardmillError:
    subject = "1 completed shard is" if completed_count == 1 else f"{completed_count:,} completed shards are"
    return merge_errors(errors, "Nothing was published." + (f" {subject} cached." if completed_count else ""))


def format_names(names: Iterable[object], max_count: int = 20) -> str:
    """Join the first `max_count` of the sorted `names`, and count the others."""
    sorted_names = sorted(map(str, names))
    suffix = f" and {len(sorted_names) - max_count:,} more" if len(sorted_names) > max_count else ""
    return (", ".join(sorted_names[:max_count]) or "none") + suffix
