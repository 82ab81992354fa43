"""A release's page and its report."""

from itertools import pairwise
from typing import Any

import yaml
from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from shardmill.common.errors import NotFoundError
from shardmill.release.catalog import list_directories, read_partitions
from shardmill.release.funnel import compute_funnel
from shardmill.release.manifest import count_tokens, describe_inputs
from shardmill.release.mix_table import make_mix_table
from shardmill.release.usage import make_usage_snippets
from shardmill_airflow.catalog.access import RequestedRelease
from shardmill_airflow.catalog.manifests import read_cached_manifest
from shardmill_airflow.catalog.pages.samples import list_sample_groups
from shardmill_airflow.catalog.rendering import HEADERS, render_page, render_template

router = APIRouter(prefix="/{dag_id}/{partition}/{version}")


def _find_neighbors(names: list[str], name: str) -> tuple[str | None, str | None]:
    """Return the names before and after `name`."""
    pairs = list(pairwise(names))
    return {second: first for first, second in pairs}.get(name), dict(pairs).get(name)


def _omit_unset(settings: dict[str, Any]) -> dict[str, Any]:
    values = {key: _omit_unset(value) if isinstance(value, dict) else value for key, value in settings.items()}
    return {key: value for key, value in values.items() if value not in (None, [], {})}


def _format_settings(settings: dict[str, Any]) -> str:
    """A step keeps each null but that of its name, since null turns a rule off."""
    steps = [
        {step_type: {key: value for key, value in values.items() if (key, value) != ("name", None)}}
        for entry in settings.get("steps", [])
        for step_type, values in entry.items()
    ]
    values = _omit_unset(settings | {"steps": steps})
    return yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


@router.get("/")
def show_release(release: RequestedRelease) -> HTMLResponse:
    manifest, releases = release.manifest, release.corpus.open_releases()
    (partition,) = read_partitions(releases, [release.partition], read_cached_manifest)
    versions = {version.name: version for version in reversed(partition.versions)}
    return render_page(
        "release",
        release=release,
        partition=partition,
        summary=versions.get(release.version),
        neighbor_versions=_find_neighbors(list(versions), release.version),
        neighbor_partitions=_find_neighbors(list_directories(releases), release.partition),
        inputs=describe_inputs(manifest),
        token_count=count_tokens(manifest),
        funnel=compute_funnel(manifest),
        sample_groups=list_sample_groups(manifest),
        mix_table=make_mix_table(manifest) if manifest.get("mix") else None,
        snippets=make_usage_snippets(manifest, release.location),
        settings=_format_settings(manifest["settings"]),
    )


@router.get("/report")
def show_report(release: RequestedRelease) -> HTMLResponse:
    """The stored report has no links, since it is also read outside of Airflow."""
    if (report := release.store.read_bytes("report.html")) is None:
        raise NotFoundError(f"{release.store.get_uri('report.html')}: is missing.")
    navigation = render_template("report_navigation", release=release)
    return HTMLResponse(report.replace(b"<body>", f"<body>{navigation}".encode(), 1), headers=HEADERS)
