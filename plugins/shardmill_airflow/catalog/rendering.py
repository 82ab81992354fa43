"""Renders the catalog's templates, which escape every value."""

import base64
import hashlib
import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlsplit

import jinja2
from airflow.models import DagRun
from fastapi.responses import HTMLResponse

from shardmill.common.locations import redact_secrets
from shardmill.common.units import format_bytes, format_count
from shardmill_airflow.catalog.texts import prepare_text
from shardmill_airflow.corpora import get_dag_id
from shardmill_airflow.links import CATALOG_PATH, get_base_url

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("shardmill_airflow.catalog"), autoescape=True, undefined=jinja2.StrictUndefined
)
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_templates.get_template("page.js").render().encode()).digest()).decode()
#: The pages contain untrusted text, so they load no resource, and run no script but page.js.
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def get_page_url(path: str = "") -> str:
    """The URL has no host, so it is right under each name of the server."""
    return f"{urlsplit(get_base_url()).path}{CATALOG_PATH}/{path}"


def _get_release_url(title: str) -> str:
    """`title` is NAME/PARTITION/VERSION."""
    return get_page_url(f"{quote(get_dag_id(title))}/")


def _get_dag_url(dag_id: str) -> str:
    return f"{urlsplit(get_base_url()).path}/dags/{quote(dag_id, '')}"


def _find_run_url(dag_id: str, run_id: str) -> str | None:
    """None for a run of another Airflow, such as that of `shardmill run`, and for a deleted one."""
    return f"{_get_dag_url(dag_id)}/runs/{quote(run_id, '')}" if DagRun.find(dag_id=dag_id, run_id=run_id) else None


def _format_time(value: datetime | str) -> str:
    timestamp = datetime.fromisoformat(value) if isinstance(value, str) else value
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


_templates.filters |= {"thousands": "{:,}".format, "size": format_bytes, "counted": format_count}
_templates.filters |= {"redact": redact_secrets, "time": _format_time, "value": _format_value}
_templates.globals |= {"get_page_url": get_page_url, "get_release_url": _get_release_url, "prepare_text": prepare_text}
_templates.globals |= {"get_dag_url": _get_dag_url, "find_run_url": _find_run_url}


def render_template(name: str, **values: Any) -> str:
    return _templates.get_template(f"{name}.html.jinja").render(values)


def render_page(name: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render_template(name, **values), status_code, HEADERS)
