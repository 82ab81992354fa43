"""What the retry policies for Azure, S3 and HTTP share."""

from shardmill.common.locations import redact_secrets
from shardmill.common.progress import interrupted

INITIAL_BACKOFF_SECONDS = 0.5
MAX_RETRY_AFTER_SECONDS = 600


def sleep_interruptibly(seconds: float) -> None:
    """Only the main thread receives SIGINT, so worker threads wait on the `interrupted` event."""
    if interrupted.wait(seconds):
        raise KeyboardInterrupt


def describe_error(error: BaseException | None) -> str:
    """Return the first line of `error`'s message, without secrets."""
    return redact_secrets(str(error).partition("\n")[0]).rstrip(".") or type(error).__name__
