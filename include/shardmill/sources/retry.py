"""The retry policy for HTTP requests."""

from collections.abc import Callable

import httpx
import tenacity

from shardmill.common.errors import ServiceError
from shardmill.common.progress import log
from shardmill.storage import retry

#: Consecutive attempts that receive no new byte. The delays between them add up to more than two minutes.
MAX_ATTEMPTS = 9


class TransientError(Exception):
    def __init__(self, cause: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


def _get_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _compute_delay(state: tenacity.RetryCallState) -> float:
    retry_after_seconds = getattr(_get_error(state), "retry_after_seconds", None)
    return retry_after_seconds or retry.INITIAL_BACKOFF_SECONDS * 2 ** (state.attempt_number - 1)


def call_with_retry[T](request: Callable[[], T], location: str) -> T:
    """Return the result of `request`, or raise a ServiceError that names `location`."""

    def handle_failure(state: tenacity.RetryCallState) -> None:
        cause, delay = retry.describe_error(_get_error(state)), _compute_delay(state)
        is_delay_excessive = delay > retry.MAX_RETRY_AFTER_SECONDS
        if state.attempt_number >= MAX_ATTEMPTS or is_delay_excessive:
            detail = f", and the server requests a delay of {delay:.0f} s" if is_delay_excessive else ""
            message = f"{location}: attempt {state.attempt_number} failed ({cause}){detail}"
            raise ServiceError(f"{message}. Run again later: finished work is kept.")
        log.info("%s: %s; retrying in %.1f s", location, cause, delay)

    is_transient = tenacity.retry_if_exception_type((TransientError, httpx.TransportError, httpx.DecodingError))
    policy = tenacity.Retrying(retry.sleep_interruptibly, wait=_compute_delay, retry=is_transient, after=handle_failure)
    return policy(request)
