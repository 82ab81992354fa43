"""Replaces the traceback that Airflow logs for a ShardmillError with the error's message."""

import sys
from typing import Any

import structlog
from structlog.typing import EventDict

from shardmill.common.errors import ShardmillError

_AIRFLOW_FAILURE_EVENT = "Task failed with exception"


def omit_traceback(error: ShardmillError) -> None:
    """Call before raising `error`, or an exception that it causes. The exception itself is not changed.

    Airflow's task runner logs every exception with its frames, and has no setting or exception type to prevent that.
    """

    def replace_failure_event(logger: Any, method_name: str, event: EventDict) -> EventDict:
        if event.get("event") != _AIRFLOW_FAILURE_EVENT:
            return event
        exception = sys.exception()
        if exception and error in (exception, exception.__cause__):
            event.pop("exc_info", None)
            event["event"] = str(error)
        return event

    # The list is changed in place, because the loggers that already exist refer to it.
    structlog.get_config()["processors"].insert(0, replace_failure_event)
