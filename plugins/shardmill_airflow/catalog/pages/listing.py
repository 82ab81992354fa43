"""The lists of corpora, partitions and versions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Annotated, Literal

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from shardmill.artifacts.outcomes import Outcome, list_outcome_paths, read_outcomes
from shardmill.common.concurrency import map_requests
from shardmill.common.errors import NotFoundError, ShardmillError
from shardmill.release.catalog import Partition, get_natural_key, list_directories, read_partitions
from shardmill.release.manifest import read_latest_version
from shardmill_airflow.catalog.access import CatalogCorpus, PartitionName, RequestedCorpus, list_readable_corpora
from shardmill_airflow.catalog.manifests import read_cached_manifest
from shardmill_airflow.catalog.paging import RequestedPage
from shardmill_airflow.catalog.rendering import render_page

CORPORA_PER_PAGE, OVERVIEW_PARTITIONS, PARTITIONS_PER_PAGE, VERSIONS_PER_PAGE = 10, 6, 25, 50

router = APIRouter()
SearchText = Annotated[str, Query(max_length=500)]


@dataclass
class Section:
    """One corpus's part of a page. An unreadable store is reported here, and does not fail the page."""

    corpus: CatalogCorpus
    #: Of the partitions that match the search, in descending order.
    names: list[str] = field(default_factory=list)
    #: Those of them that a run has attempted, and that have no LATEST.
    gaps: list[str] = field(default_factory=list)
    rows: list[tuple[Partition, list[Outcome]]] = field(default_factory=list)
    error: str | None = None
    _outcome_paths: dict[str, list[str]] = field(default_factory=dict)

    def list_partitions(self, is_selected: Callable[[str], bool]) -> Section:
        try:
            releases = self.corpus.open_releases()
            directories = set(list_directories(releases))
            self._outcome_paths = list_outcome_paths(self.corpus.store, self.corpus.name)
            # A directory may hold only trials.
            attempted = list(directories & self._outcome_paths.keys())
            published = set(compress(attempted, map_requests(partial(read_latest_version, releases), attempted)))
        except ShardmillError as error:
            self.error = str(error)
            return self
        names = filter(is_selected, {*directories, *self._outcome_paths})
        self.names = sorted(names, key=get_natural_key, reverse=True)
        self.gaps = [name for name in self.names if name in self._outcome_paths and name not in published]
        return self

    def read_rows(self, names: list[str]) -> Section:
        if names:
            try:
                paths = [self._outcome_paths.get(name, []) for name in names]
                outcomes = list(map_requests(lambda items: read_outcomes(self.corpus.store, items), paths))
                partitions = read_partitions(self.corpus.open_releases(), names, read_cached_manifest)
                self.rows = list(zip(partitions, outcomes, strict=True))
            except ShardmillError as error:
                self.error = str(error)
        return self


def _is_match(search: str, title: str) -> bool:
    return all(word in title.casefold() for word in search.casefold().split())


def _move_exact_matches_first(names: list[str], search: str) -> list[str]:
    words = search.casefold().replace("/", " ").split()
    return sorted(names, key=lambda name: name.casefold() not in words)


def _search_corpus(corpus: CatalogCorpus, search: str) -> Section:
    return Section(corpus).list_partitions(lambda name: _is_match(search, f"{corpus.name}/{name}"))


@router.get("/")
def show_overview(user: GetUserDep, pager: RequestedPage, search: SearchText = "") -> HTMLResponse:
    corpora = sorted(list_readable_corpora(user), key=lambda corpus: get_natural_key(corpus.name))
    sections = list(map_requests(lambda corpus: _search_corpus(corpus, search), corpora))
    sections = [item for item in sections if item.names or item.error or _is_match(search, item.corpus.name)]
    sections.sort(key=lambda section: not (section.names or section.error or section.corpus.error))
    sections = sections[slice(*pager.select_range(len(sections), CORPORA_PER_PAGE))]

    def read_first_rows(section: Section) -> Section:
        return section.read_rows(_move_exact_matches_first(section.names, search)[:OVERVIEW_PARTITIONS])

    sections = list(map_requests(read_first_rows, sections))
    return render_page("overview", sections=sections, search=search, pager=pager)


@router.get("/{dag_id}/")
def show_corpus(
    corpus: RequestedCorpus,
    pager: RequestedPage,
    search: SearchText = "",
    order: Literal["descending", "ascending"] = "descending",
    gaps: bool = False,
) -> HTMLResponse:
    section = _search_corpus(corpus, search)
    names = (section.gaps if gaps else section.names)[:: -1 if order == "ascending" else 1]
    names = _move_exact_matches_first(names, search)
    section.read_rows(names[slice(*pager.select_range(len(names), PARTITIONS_PER_PAGE))])
    return render_page("corpus", corpus=corpus, section=section, search=search, order=order, gaps=gaps, pager=pager)


@router.get("/{dag_id}/{partition}/")
def show_partition(corpus: RequestedCorpus, partition: PartitionName, pager: RequestedPage) -> HTMLResponse:
    section = Section(corpus).list_partitions(partition.__eq__)
    if not (section.names or section.error):
        raise NotFoundError(f"{corpus.name} has no release of the partition {partition}.")
    rows = section.read_rows(section.names).rows
    pager.select_range(sum(len(item.versions) for item, _ in rows), VERSIONS_PER_PAGE)
    return render_page("partition", corpus=corpus, partition=partition, section=section, pager=pager)
