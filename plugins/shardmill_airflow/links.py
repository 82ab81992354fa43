"""The catalog's URL, and the link from a task to its release's report."""

from typing import Any

from airflow.sdk import BaseOperatorLink
from airflow.sdk.configuration import conf

CATALOG_PATH = "/shardmill"


def get_base_url() -> str:
    return conf.get("api", "base_url", fallback="").rstrip("/")


def get_catalog_url(path: str = "") -> str:
    return f"{get_base_url()}{CATALOG_PATH}/{path}"


class ReportLink(BaseOperatorLink):
    """Airflow calls `get_link` on the worker, after the task has finished."""

    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return get_catalog_url(getattr(operator, "report_path", ""))
