"""A listener that shows the partition and the result of a corpus's run in Airflow's UI.

Tasks push the XCom `status`, and the scheduler copies the newest to the run's note and `conf`. A task must not write
the note itself: Airflow never gives it the current note, so it would overwrite the user's. `conf` is the only text in
the list of runs that a backfill's run can change; a partition key would keep its asset event from starting other DAGs.
"""

import re
from datetime import UTC
from typing import Any, NamedTuple

from airflow.listeners import hookimpl

#: The key in the XComs and in `conf`.
STATUS_KEY = "status"
DEFAULT_PARTITION_KEY = "default_partition"
#: The keys that the listener adds to `conf`, and that `plan` ignores.
STATUS_CONF_KEYS = STATUS_KEY, DEFAULT_PARTITION_KEY
#: The key of the XCom in which `plan` names the partition.
PARTITION_KEY = "partition"
#: The keyword in the schema of the param `partition` that holds `schedule.partition`.
DATE_FORMAT_KEYWORD = "date_format"
#: The run types whose partition follows from their date.
DATED_RUN_TYPES = "scheduled", "backfill"
#: The size of Airflow's column.
MAX_NOTE_LENGTH = 1000
_STATUS_PARAGRAPH = re.compile(r"shardmill: \*\*[a-z, ]+\*\*( `[^`]*`)*(\n\n)?")


class RunStatus(NamedTuple):
    #: A few lower-case words, such as "built".
    result: str
    detail: str = ""


@hookimpl
def on_dag_run_running(dag_run: Any) -> None:
    if _is_corpus_run(dag_run):
        _write_status(dag_run, _get_dated_partition(dag_run), RunStatus("running"))


@hookimpl
def on_dag_run_success(dag_run: Any) -> None:
    _write_final_status(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any) -> None:
    _write_final_status(dag_run)


def _is_corpus_run(dag_run: Any) -> bool:
    return dag_run.dag_id.startswith("shardmill_") and {"shardmill", "corpus"} <= {
        tag.name for tag in dag_run.dag_model.tags
    }


def _get_dated_partition(dag_run: Any) -> str:
    """For a run whose `plan` has not named its partition. The scheduler does not read corpus files."""
    params: Any = dag_run.dag.params if dag_run.dag else {}
    if dag_run.run_type not in DATED_RUN_TYPES or "partition" not in params:
        return ""
    date_format = params.get_param("partition").schema.get(DATE_FORMAT_KEYWORD) or ""
    return (dag_run.logical_date or dag_run.run_after).astimezone(UTC).strftime(date_format)


def _get_session(dag_run: Any) -> Any:
    from sqlalchemy.orm import Session

    return Session.object_session(dag_run)


def _write_final_status(dag_run: Any) -> None:
    # `dag.test()` passes a run that is detached from its session.
    if not (_get_session(dag_run) and _is_corpus_run(dag_run)):
        return
    # Without a status, a task had an unexpected error or was killed, or a user has set the run's state.
    default_status = RunStatus("failed" if dag_run.state == "failed" else "marked as successful")
    status = _read_newest_xcom(dag_run, STATUS_KEY)
    partition = _read_newest_xcom(dag_run, PARTITION_KEY) or _get_dated_partition(dag_run)
    _write_status(dag_run, str(partition), RunStatus(**status) if isinstance(status, dict) else default_status)


def _read_newest_xcom(dag_run: Any, key: str) -> Any:
    from airflow.models.xcom import XComModel

    query = XComModel.get_many(run_id=dag_run.run_id, dag_ids=dag_run.dag_id, key=key, limit=1)
    row = _get_session(dag_run).scalar(query)
    return row and XComModel.deserialize_value_primitives(row)


def _write_status(dag_run: Any, partition: str, status: RunStatus) -> None:
    # If the trigger has named no partition, `plan` must not find one in `conf` after the run is cleared.
    is_named = dag_run.run_type in DATED_RUN_TYPES or (dag_run.conf or {}).get("partition")
    key = "partition" if is_named else DEFAULT_PARTITION_KEY
    items = {**({key: partition} if partition else {}), STATUS_KEY: status.result}
    dag_run.conf = items | (dag_run.conf or {}) | items  # They come first, since the UI may show only the first keys.
    dag_run.note = merge_note(dag_run.note or "", partition, status)


def merge_note(note: str, partition: str, status: RunStatus) -> str:
    """Return `note` with a first paragraph for `status`, in place of an earlier one. The user's text is never cut."""
    user_text = _STATUS_PARAGRAPH.sub("", note, count=1)
    suffix = f"\n\n{user_text}" if user_text else ""
    paragraph = f"shardmill: **{status.result}**"
    for text in (partition, status.detail):
        paragraph += _format_code_span(text, MAX_NOTE_LENGTH - len(paragraph + suffix))
    return paragraph + suffix if len(paragraph + suffix) <= MAX_NOTE_LENGTH else user_text


def _format_code_span(text: str, max_length: int) -> str:
    """Markdown interprets nothing in a code span, not even a URL. Returns "" if no text fits in `max_length`."""
    text = "".join(character if character.isprintable() else " " for character in text).replace("`", "'").strip()
    if len(text) > (max_text_length := max_length - len(" ``")):
        text = f"{text[: max_text_length - 1]}…" if max_text_length > 1 else ""
    return f" `{text}`" if text else ""
