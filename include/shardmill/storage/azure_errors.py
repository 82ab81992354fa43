"""Classification of the Azure SDK's errors."""

from azure.core.exceptions import AzureError, ClientAuthenticationError, ServiceRequestError, ServiceResponseError

from shardmill.storage.outages import iterate_causes

ENDPOINT_HINT = "Check the account name, the endpoint and the network."
_IMMUTABLE_HINT = "the blob is immutable ({code}). Remove its retention policy or legal hold, or use another container."
#: By error code, for a blob whose state forbids a request.
_STATE_HINTS = {
    "BlobArchived": (
        "the blob is in the archive tier ({code}). Rehydrate it with `az storage blob set-tier --tier Hot`, "
        "which can take hours, and run again."
    ),
    "BlobBeingRehydrated": "the blob is being rehydrated from the archive tier ({code}). Run again once it is online.",
    "LeaseIdMissing": (
        "another client holds a lease on the blob ({code}). Wait for the lease to end, "
        "or break it with `az storage blob lease break`, and run again."
    ),
    "BlobImmutableDueToPolicy": _IMMUTABLE_HINT,
    "BlobImmutableDueToLegalHold": _IMMUTABLE_HINT,
    "InvalidBlobType": "an append blob or page blob has this name ({code}). Delete it, or use another path.",
}


def get_error_code(error: AzureError) -> str:
    code = getattr(error, "error_code", None)
    return str(getattr(code, "value", code) or "")


def describe_state_error(error: AzureError) -> str | None:
    """Return the cause and the fix, if `error` is due to a state that a retry does not change."""
    response = getattr(error, "response", None)
    copy_source_code = response.headers.get("x-ms-copy-source-error-code") if response else None
    return describe_state_code(copy_source_code or get_error_code(error))


def describe_state_code(code: str) -> str | None:
    return _STATE_HINTS[code].format(code=code) if code in _STATE_HINTS else None


def is_authentication_error(error: BaseException | None) -> bool:
    """False for a token request's network error, which azure-identity also wraps in ClientAuthenticationError."""
    is_network = any(isinstance(cause, ServiceRequestError | ServiceResponseError) for cause in iterate_causes(error))
    return isinstance(error, ClientAuthenticationError) and not is_network
