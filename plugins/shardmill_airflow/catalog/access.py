"""Finds the corpus and the release that a URL names, among those whose DAG the user may read."""

import time
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.models import DagModel
from fastapi import Depends, Path, Query, Request

from shardmill.artifacts.layout import get_release_path
from shardmill.common.errors import NotFoundError
from shardmill.config.corpus import Corpus
from shardmill.config.settings import PARTITION_PATTERN
from shardmill.pipeline.planning import open_corpus_store
from shardmill.release.reader import ReleaseReader
from shardmill.release.trials import is_trial
from shardmill.storage import ObjectStore
from shardmill_airflow.catalog.manifests import read_cached_manifest
from shardmill_airflow.catalog.rendering import get_page_url
from shardmill_airflow.corpora import find_corpora, get_dag_id
from shardmill_airflow.credentials import ConnectionCredentials

#: Clients keep their connections and tokens for this long, so an edited Airflow connection applies within it.
CLIENT_TTL_SECONDS = 30

PartitionName = Annotated[str, Path(pattern=f"^{PARTITION_PATTERN}$")]
Digest = Annotated[str, Path(pattern="^[0-9a-f]{1,64}$")]
Offset = Annotated[int, Query(ge=0, lt=2**62)]


@lru_cache(1)
def _get_credentials(interval_index: int) -> ConnectionCredentials:
    return ConnectionCredentials()


@dataclass
class CatalogCorpus:
    settings: Corpus
    #: Set if the corpus file is invalid. `settings` then has only its name and store.
    error: str | None = None

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def dag_id(self) -> str:
        return get_dag_id(self.name)

    @property
    def url(self) -> str:
        return get_page_url(f"{self.dag_id}/")

    @cached_property
    def store(self) -> ObjectStore:
        return open_corpus_store(self.settings, _get_credentials(int(time.monotonic() // CLIENT_TTL_SECONDS)))

    def open_releases(self, *names: str) -> ObjectStore:
        """`names` are optionally a partition and a version."""
        return self.store.get_substore(get_release_path(self.name, *names))


class CatalogRelease(ReleaseReader):
    def __init__(self, corpus: CatalogCorpus, partition: str, version: str) -> None:
        directory = corpus.open_releases(partition, version)
        if not (manifest := read_cached_manifest(directory)):
            cause = "has no manifest.json" if directory.has_directory("") else "does not exist"
            raise NotFoundError(f"The version {version} of {corpus.name}/{partition} {cause} at {directory.get_uri()}.")
        super().__init__(directory, manifest)
        # The directory's names, which differ from the manifest's in a release that was moved.
        self.corpus, self.partition, self.version = corpus, partition, version
        self.url, self.title = f"{corpus.url}{partition}/{version}/", f"{corpus.name}/{partition}/{version}"

    @cached_property
    def is_trial(self) -> bool:
        return is_trial(self.manifest, self.corpus.open_releases(self.partition))


def _list_corpora() -> dict[str, CatalogCorpus]:
    """By DAG id."""
    valid, _, rejected = find_corpora()
    corpora = {dag_id: CatalogCorpus(configured.corpus) for dag_id, configured in valid.items()}
    return corpora | {dag_id: CatalogCorpus(*item) for dag_id, item in rejected.items()}


def is_readable(user: BaseUser, corpus_name: str) -> bool:
    """This is the check of `requires_access_dag`, which also works for a DAG that Airflow has never parsed."""
    dag_id = get_dag_id(corpus_name)
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(method="GET", details=details, user=user)


def list_readable_corpora(user: BaseUser) -> list[CatalogCorpus]:
    return [corpus for corpus in _list_corpora().values() if is_readable(user, corpus.name)]


def _find_corpus(dag_id: str, request: Request) -> CatalogCorpus:
    """The application has checked the permission for `dag_id`. An error page links back to the corpus."""
    if not (corpus := _list_corpora().get(dag_id)):
        raise NotFoundError("No corpus file has this DAG. Set the same SHARDMILL_CORPORA for every Airflow service.")
    request.state.corpus = corpus
    return corpus


RequestedCorpus = Annotated[CatalogCorpus, Depends(_find_corpus)]


def _open_release(corpus: RequestedCorpus, partition: PartitionName, version: Digest) -> CatalogRelease:
    return CatalogRelease(corpus, partition, version)


RequestedRelease = Annotated[CatalogRelease, Depends(_open_release)]
