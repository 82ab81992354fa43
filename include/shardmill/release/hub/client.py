"""What huggingface_hub lacks by default: a timeout, logs without secrets, and errors that name a fix."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from huggingface_hub import get_session, get_token, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import disable_progress_bars, httpx

from shardmill.common.errors import AccessError, ServiceError, ShardmillError, UsageError
from shardmill.common.locations import redact_secrets
from shardmill.sources.headers import parse_retry_after
from shardmill.sources.retry import TransientError

#: The Hub ends a commit request after 60 seconds.
TIMEOUT_SECONDS = 120
AUTH_HINT = "Set HF_TOKEN, or run `hf auth login`, with a token that may write to this repository."


def _redact_text(text: str) -> str:
    token = get_token()
    return redact_secrets(text.replace(token, "TOKEN") if token else text)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = _redact_text(record.getMessage()), None
    return True


def configure_client() -> None:
    """This changes huggingface_hub's process-wide state. Its retry warnings hold signed upload URLs."""
    hooks = get_session().event_hooks
    set_client_factory(partial(httpx.Client, event_hooks=hooks, follow_redirects=True, timeout=TIMEOUT_SECONDS))
    disable_progress_bars()
    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_redact_record)


@contextmanager
def translate_hub_errors(location: str) -> Iterator[None]:
    """Raise TransientError for a failure that a retry may fix, and otherwise a ShardmillError."""
    try:
        yield
    except ShardmillError:
        raise
    except OfflineModeIsEnabled:
        raise UsageError(f"{location}: HF_HUB_OFFLINE is set. Unset it to push.") from None
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        # An LFS upload wraps its error in a RuntimeError.
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        if not isinstance(cause, HfHubHTTPError):
            message = " ".join(_redact_text(str(cause)).split()).rstrip(".") or type(cause).__name__
            if isinstance(cause, httpx.TransportError):
                raise TransientError(message) from None
            raise ServiceError(f"{location}: the upload failed ({message}). Run again to resume it.") from None
        status = cause.response.status_code
        message = " ".join(_redact_text(f"HTTP {status} {cause.server_message or ''}").split()).rstrip(".")
        if status in (408, 429) or status >= 500:
            raise TransientError(message, parse_retry_after(cast(Any, cause.response))) from None
        if status in (401, 403, 404):
            raise AccessError(f"{location}: access was refused ({message}). Check the name. {AUTH_HINT}") from None
        raise ServiceError(f"{location}: the Hub rejected the push ({message}). Run again to resume it.") from None
