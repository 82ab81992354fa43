"""Adds the catalog and each run's status to Airflow's UI. Airflow discovers it through the package's entry point."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from shardmill_airflow import run_status
from shardmill_airflow.links import CATALOG_PATH, get_catalog_url


async def serve_catalog(scope: Any, receive: Any, send: Any) -> None:
    """Every task loads the plugins at startup, so the web application is imported lazily, on the first request."""
    from shardmill_airflow.catalog.app import app

    await app(scope, receive, send)


APPS: list[Any] = [{"name": "shardmill", "app": serve_catalog, "url_prefix": CATALOG_PATH}]
VIEWS: list[Any] = [
    {"name": "Catalog", "destination": "nav", "url_route": "catalog", "href": get_catalog_url(), "nav_top_level": True},
    {
        "name": "Releases",
        "destination": "dag",
        "url_route": "releases",
        "href": get_catalog_url("{DAG_ID}/"),
        "applies_to": {"tags.name": ["corpus"]},
    },
]
LISTENERS: list[Any] = [run_status]


class ShardmillPlugin(AirflowPlugin):
    name = "shardmill"
    fastapi_apps = APPS
    external_views = VIEWS
    listeners = LISTENERS
