"""The differences between two releases, as `shardmill diff` finds them."""

import re
from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from shardmill.artifacts.layout import VERSION_PATTERN
from shardmill.common.errors import NotFoundError, ShardmillError, UsageError
from shardmill.config.settings import PARTITION_PATTERN
from shardmill.release.catalog import list_directories
from shardmill.release.diff import compare_releases
from shardmill.release.manifest import read_latest_version
from shardmill_airflow.catalog.access import CatalogCorpus, CatalogRelease, RequestedCorpus, list_readable_corpora
from shardmill_airflow.catalog.paging import RequestedPage
from shardmill_airflow.catalog.rendering import render_page

SHARDS_PER_PAGE = 100
_TITLE_PATTERN = re.compile(rf"([^/]+)/({PARTITION_PATTERN})(?:/({VERSION_PATTERN}))?")

router = APIRouter()


def _open_release(title: str, corpora: dict[str, CatalogCorpus]) -> CatalogRelease:
    if not (match := _TITLE_PATTERN.fullmatch(title.strip(" /"))):
        raise UsageError(f"{title!r} is not CORPUS/PARTITION/VERSION, or CORPUS/PARTITION for its LATEST.")
    name, partition, version = match.groups()
    if not (corpus := corpora.get(name)):
        raise NotFoundError(f"There is no corpus {name!r} whose DAG you may read.")
    if not (version := version or read_latest_version(corpus.open_releases(partition))).isalnum():
        raise NotFoundError(f"{name}/{partition} has no LATEST. Add a version.")
    return CatalogRelease(corpus, partition, version)


def _list_suggestions(corpus: CatalogCorpus, releases: list[CatalogRelease]) -> list[str]:
    """Return the versions in the partitions of `releases`, and the partitions of `corpus`."""
    titles = [
        f"{release.corpus.name}/{release.partition}/{version}"
        for release in releases
        for version in list_directories(release.corpus.open_releases(release.partition))
    ]
    titles += [f"{corpus.name}/{partition}" for partition in list_directories(corpus.open_releases())]
    return list(dict.fromkeys(titles))


@router.get("/{dag_id}/compare")
def show_comparison(
    corpus: RequestedCorpus,
    user: GetUserDep,
    pager: RequestedPage,
    a: str = "",
    b: str = "",
    selected: Annotated[tuple[str, ...], Query()] = (),
) -> HTMLResponse:
    """`selected` are the checked rows of a list of versions, which has the newest first."""
    if selected:
        a, b = selected[-1], selected[0] if len(selected) > 1 else ""
    corpora, releases, error = {item.name: item for item in list_readable_corpora(user)}, [], None
    try:
        if len(selected) > 2:
            raise UsageError(f"Select two versions, not {len(selected)}.")
        for title in filter(str.strip, (a, b)):
            releases.append(_open_release(title, corpora))
    except ShardmillError as caught_error:
        error = str(caught_error)
    sections = compare_releases(*releases) if len(releases) == 2 else {}
    shards = [(change, pair) for change, pairs in sections.pop("sources", {}).items() for pair in pairs]
    pager.parameters = {"a": a, "b": b}
    return render_page(
        "comparison",
        400 if error else 200,
        corpus=corpus,
        error=error,
        releases=releases,
        suggestions=_list_suggestions(corpus, releases),
        sections=sections,
        shards=shards[slice(*pager.select_range(len(shards), SHARDS_PER_PAGE))],
        pager=pager,
    )
