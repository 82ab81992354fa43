"""Requests to S3: retried for the duration of an outage, and with errors that name the cause and the fix."""

from collections.abc import Callable
from functools import partial
from typing import Any

import urllib3
from botocore import exceptions

from shardmill.common.errors import (
    AccessError,
    NotFoundError,
    ServiceError,
    ShardmillError,
    SourceChangedError,
    UsageError,
)
from shardmill.storage import retry
from shardmill.storage.outages import Backoff, OutageTracker

_ENDPOINT_HINT = "Check the endpoint, the region and the network."
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)
#: Transient errors whose status is 4xx.
_TRANSIENT_CODES = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "XAmzContentSHA256Mismatch"}
_CREDENTIAL_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed"}
#: By error code: the error's type, and the cause and the fix.
_ERRORS: dict[str, tuple[type[ShardmillError], str]] = {
    "NoSuchBucket": (UsageError, "the bucket does not exist at {endpoint}. Create it, or correct its name."),
    "InvalidBucketName": (UsageError, "a bucket name is 3 to 63 lower-case letters, digits, dots or -."),
    "KeyTooLongError": (UsageError, "a key has at most 1,024 bytes. Use a shorter path."),
    "InvalidObjectState": (
        AccessError,
        "the object is in an archive storage class. Restore it with `aws s3api restore-object`, "
        "which can take hours, and run again.",
    ),
    "RequestTimeTooSkewed": (AccessError, "this machine's clock differs from that of {endpoint}. Synchronize it."),
    "NotImplemented": (UsageError, "{endpoint} does not implement this {operation} request. Use another server."),
}


class S3Client:
    def __init__(self, client: Any, anonymous_hint: str | None) -> None:
        """`anonymous_hint` is None if `client` has a credential; otherwise it says how to set one."""
        self.botocore_client, self._anonymous_hint = client, anonymous_hint
        self.endpoint_url: str = client.meta.endpoint_url
        self._outages = OutageTracker("S3", _ENDPOINT_HINT)

    def send_request(self, operation: str, bucket: str, **parameters: Any) -> dict[str, Any]:
        """Call the botocore method `operation`. The response's `Body`, if any, is read into bytes.

        Raises NotFoundError for a missing object or upload, and SourceChangedError for a failed precondition.
        """
        uri = f"s3://{bucket}/{parameters.get('Key', parameters.get('Prefix', ''))}".rstrip("/")
        if source := parameters.get("CopySource"):
            uri = f"s3://{source['Bucket']}/{source['Key']}, copied to {uri}"
        request = partial(getattr(self.botocore_client, operation), Bucket=bucket, **parameters)
        try:
            return self._call_with_retry(request, uri)
        except exceptions.ClientError as error:
            if operation == "head_object" and _get_status(error) in (400, 403):
                # A response to HEAD has no body, so only a GET gives the error code.
                self.send_request("get_object", bucket, Range="bytes=0-0", **parameters)
            raise self._translate_error(error, uri) from None
        except exceptions.ParamValidationError:
            raise UsageError(f"{uri}: the bucket name or the key is invalid. Write s3://bucket/path.") from None
        except UnicodeEncodeError:
            raise UsageError(f"{uri!a}: the key is not UTF-8. Use another path.") from None
        except _NETWORK_ERRORS as error:
            raise _make_service_error(uri, retry.describe_error(error), f" {_ENDPOINT_HINT}") from None
        except (exceptions.BotoCoreError, OSError) as error:  # A role's or profile's credential cannot be renewed.
            cause = retry.describe_error(error)
            raise AccessError(f"{uri}: authentication to S3 failed ({cause}). Check the credential.") from None

    def _call_with_retry(self, request: Callable[[], dict[str, Any]], uri: str) -> dict[str, Any]:
        backoff = None
        while True:
            try:
                response = request()
                if "Body" in response:
                    # Not `with`: that yields the raw stream, which does not check the Content-Length.
                    response["Body"] = response["Body"].read()
            except _NETWORK_ERRORS as error:
                if not self._outages.schedule_retry(backoff := backoff or Backoff(), uri, error):
                    raise
            except exceptions.ClientError as error:
                if not _is_transient(error):
                    self._outages.record_response()
                    raise
                headers, backoff = error.response["ResponseMetadata"].get("HTTPHeaders", {}), backoff or Backoff()
                if not self._outages.schedule_retry(backoff, uri, _get_code(error), headers.get("retry-after", "")):
                    raise
            else:
                self._outages.record_response()
                return response
            retry.sleep_interruptibly(backoff.delay)

    def _translate_error(self, error: exceptions.ClientError, uri: str) -> ShardmillError:
        """Only the error's code is reported: a server's message may quote the request's headers."""
        code, status = _get_code(error), _get_status(error)
        if code in _ERRORS:
            error_type, message = _ERRORS[code]
            return error_type(f"{uri}: {message.format(endpoint=self.endpoint_url, operation=error.operation_name)}")
        if status == 404:
            return NotFoundError(f"{uri}: not found at {self.endpoint_url} ({code}).")
        if status == 412:
            return SourceChangedError(uri)
        if status in (401, 403) or code in _CREDENTIAL_CODES:
            if self._anonymous_hint:
                cause = f"{self.endpoint_url} denies anonymous access ({code}), and no credential is set"
                return AccessError(f"{uri}: {cause}. {self._anonymous_hint}")
            return AccessError(
                f"{uri}: {self.endpoint_url} rejected the credential for {error.operation_name} ({code}). "
                "Check that it has not expired, and that it permits listing the bucket, reading and writing."
            )
        return _make_service_error(uri, code, f" {_ENDPOINT_HINT}" if status < 500 else "")


def _get_status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _get_code(error: exceptions.ClientError) -> str:
    code = error.response.get("Error", {}).get("Code") or ""
    return code if code and not code.isdecimal() else f"HTTP {_get_status(error)}"


def _is_transient(error: exceptions.ClientError) -> bool:
    status = _get_status(error)
    return (status >= 500 and status != 501) or status in (408, 429) or _get_code(error) in _TRANSIENT_CODES


def _make_service_error(uri: str, cause: str, hint: str) -> ServiceError:
    return ServiceError(f"{uri}: S3 failed ({cause}).{hint} Run again: finished work is kept.")
