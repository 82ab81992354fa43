"""How long a storage client retries during an outage, and what it logs."""

import math
import socket
import ssl
import time
from collections.abc import Iterator

from shardmill.common.progress import log
from shardmill.storage import retry

#: A request is retried for this long after its first failure: a two-minute outage, and a margin.
RETRY_TIMEOUT_SECONDS = 135
#: The same for an endpoint that has never responded, and whose host name or certificate is invalid.
INVALID_ENDPOINT_TIMEOUT_SECONDS = 3
MAX_BACKOFF_SECONDS = 10
#: Longer than the SDKs' read timeouts, so that consecutive timeouts count as one outage.
FAIL_FAST_SECONDS = 90
LOG_INTERVAL_SECONDS = 5


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen_ids = set()
    while error is not None and id(error) not in seen_ids:
        seen_ids.add(id(error))
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__


def _is_invalid_endpoint(error: BaseException | None) -> bool:
    return any(
        isinstance(cause, ssl.SSLCertVerificationError)
        or (isinstance(cause, socket.gaierror) and cause.errno != socket.EAI_AGAIN)
        for cause in iterate_causes(error)
    )


class Backoff:
    """The retry delays of one request. Created at the request's first failure."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._total_delay = self.delay = 0.0

    def schedule_retry(self, timeout: float, retry_after: int = 0) -> bool:
        """Set the next `delay`. Return False once `timeout` seconds have passed."""
        if max(time.monotonic() - self._start_time, self._total_delay) >= timeout:
            return False
        self.delay = retry_after or min(max(2 * self.delay, retry.INITIAL_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        self._total_delay += self.delay
        return self.delay <= retry.MAX_RETRY_AFTER_SECONDS


class OutageTracker:
    """One per client. After a request has timed out, later ones get one attempt each until the service responds.

    Otherwise every remaining request of a failing run would wait for the same outage.
    """

    def __init__(self, service_name: str, endpoint_hint: str) -> None:
        self._service_name, self._endpoint_hint = service_name, endpoint_hint
        self._has_responded = False
        self._fail_fast_until = self._next_log_time = -math.inf

    def record_response(self) -> None:
        self._has_responded, self._fail_fast_until = True, -math.inf

    def schedule_retry(
        self, backoff: Backoff, location: str, cause: BaseException | str, retry_after_header: str = ""
    ) -> bool:
        """Return whether to retry after `backoff.delay`. `cause` is a network error, or describes a response."""
        error = None if isinstance(cause, str) else cause
        is_misconfigured = not self._has_responded and _is_invalid_endpoint(error)
        timeout = INVALID_ENDPOINT_TIMEOUT_SECONDS if is_misconfigured else RETRY_TIMEOUT_SECONDS
        retry_after, now = int(retry_after_header) if retry_after_header.isdecimal() else 0, time.monotonic()
        if now < self._fail_fast_until or not backoff.schedule_retry(timeout, retry_after):
            self._fail_fast_until = now + FAIL_FAST_SECONDS
            return False
        if now >= self._next_log_time:
            self._next_log_time = now + LOG_INTERVAL_SECONDS
            failure = f"{self._service_name} failed ({retry.describe_error(error) if error else cause})"
            is_unreachable = error and not self._has_responded
            hint = f" The endpoint has not responded yet. {self._endpoint_hint}" if is_unreachable else ""
            log.warning("%s: %s; retrying in %.1f s.%s", location, failure, backoff.delay, hint)
        return True
