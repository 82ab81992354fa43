"""The page of a run's plan: it leads to the report, or shows the bad records that failed the run."""

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response

from shardmill.artifacts.layout import get_published_version_path
from shardmill.artifacts.outcomes import list_outcome_paths, read_outcomes
from shardmill.common.errors import NotFoundError
from shardmill.release.quarantine import load_failed_shards, read_quarantine
from shardmill_airflow.catalog.access import Digest, PartitionName, RequestedCorpus
from shardmill_airflow.catalog.pages.viewer import DOCUMENTS_PER_PAGE
from shardmill_airflow.catalog.paging import RequestedPage
from shardmill_airflow.catalog.rendering import render_page

router = APIRouter()


@router.get("/{dag_id}/{partition}/plans/{plan_id}")
def show_plan(corpus: RequestedCorpus, partition: PartitionName, plan_id: Digest, pager: RequestedPage) -> Response:
    store = corpus.store
    outcomes = read_outcomes(store, list_outcome_paths(store, corpus.name).get(partition, []))
    outcome = next((item for item in outcomes if item.plan_id == plan_id), None)
    if not outcome and (version := store.read_bytes(get_published_version_path(plan_id))):
        return RedirectResponse(f"{corpus.url}{partition}/{version.decode()}/report")
    shards = load_failed_shards(store, plan_id, corpus.name)
    if not (outcome or shards):
        raise NotFoundError("This run has no report. It gets one when its task `publish` succeeds.")
    start, stop = pager.select_range(sum(shard["quarantined"] for shard in shards), DOCUMENTS_PER_PAGE)
    records = list(read_quarantine(store, shards, start, stop))
    return render_page(
        "run", corpus=corpus, partition=partition, outcome=outcome, shards=shards, records=records, pager=pager
    )
