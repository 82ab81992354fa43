"""Retrying Azure requests for the duration of an outage."""

import math
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from azure.core.exceptions import AzureError, HttpResponseError, ServiceResponseError
from azure.storage.blob import ExponentialRetry
from requests.adapters import HTTPAdapter

from shardmill.common.progress import log
from shardmill.storage import retry
from shardmill.storage.azure_errors import ENDPOINT_HINT, is_authentication_error
from shardmill.storage.outages import RETRY_TIMEOUT_SECONDS, Backoff, OutageTracker
from shardmill.storage.ranges import MAX_POOLED_CONNECTIONS


def create_session(use_env_settings: bool) -> requests.Session:
    """As the SDK's own, which keeps only 10 connections. It leaves retries to `RetryPolicy`."""
    session, no_retries = requests.Session(), urllib3.Retry(total=False, redirect=False, raise_on_status=False)
    session.trust_env = use_env_settings
    for prefix in ("http://", "https://"):
        session.mount(prefix, HTTPAdapter(pool_maxsize=MAX_POOLED_CONNECTIONS, max_retries=no_retries))
    return session


class RetryPolicy(ExponentialRetry):
    """One per client. The SDK's policy counts attempts, ignores Retry-After and retries authentication errors."""

    def __init__(self) -> None:
        unlimited: Any = math.inf
        super().__init__(retry_total=unlimited, retry_connect=unlimited, retry_read=unlimited, retry_status=unlimited)
        self._outages = OutageTracker("Azure", ENDPOINT_HINT)

    def send(self, request: Any) -> Any:
        response = super().send(request)
        if response.http_response.status_code < 500:
            self._outages.record_response()
        return response

    def increment(self, settings: dict[str, Any], request: Any, response: Any = None, error: Any = None) -> bool:
        if is_authentication_error(error):
            return False
        url, backoff = urlsplit(request.url), settings.setdefault("backoff", Backoff())
        cause = error or f"HTTP {response.status_code} {response.reason}"
        retry_after = response.headers.get("Retry-After", "") if response else ""
        if not self._outages.schedule_retry(backoff, url.netloc + url.path, cause, retry_after):
            return False
        return super().increment(settings, request, response, error)

    def sleep(self, settings: dict[str, Any], transport: Any) -> None:
        retry.sleep_interruptibly(settings["backoff"].delay)


def download_with_retry(download: Callable[[], bytes], location: str) -> bytes:
    """Retry `download` if it fails in the response body, which the SDK reads outside of the retry policy."""
    backoff = None
    while True:
        try:
            return download()
        except (HttpResponseError, urllib3.exceptions.HTTPError) as error:
            # The SDK wraps a body error in a plain HttpResponseError, except for TLS errors, which it re-raises.
            is_wrapped = type(error) is HttpResponseError and isinstance(error.inner_exception, AzureError)
            if isinstance(error, AzureError) and not is_wrapped:
                raise
            backoff, cause = backoff or Backoff(), retry.describe_error(error)
            if not backoff.schedule_retry(RETRY_TIMEOUT_SECONDS):
                raise ServiceResponseError(cause) from error
            log.warning("%s: Azure failed (%s); retrying in %.1f s.", location, cause, backoff.delay)
        retry.sleep_interruptibly(backoff.delay)
