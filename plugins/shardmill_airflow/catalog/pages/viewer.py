"""The pages of a release's published documents, and of its quarantined records."""

import json
from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from shardmill.release.pages import read_documents
from shardmill.release.quarantine import read_quarantine
from shardmill_airflow.catalog.access import RequestedRelease
from shardmill_airflow.catalog.paging import RequestedPage
from shardmill_airflow.catalog.rendering import render_page

DOCUMENTS_PER_PAGE = 20

router = APIRouter(prefix="/{dag_id}/{partition}/{version}")


def _list_fields(row: dict[str, Any]) -> dict[str, Any]:
    """The undeclared fields, which `extra` holds as JSON, are listed like the others."""
    fields = {name: value for name, value in row.items() if name != "text" and value is not None}
    with suppress(KeyError, ValueError, RecursionError):
        extra = {f"extra.{name}": value for name, value in json.loads(fields["extra"]).items()}
        return {name: value for name, value in fields.items() if name != "extra"} | extra
    return fields


@router.get("/documents")
def show_documents(release: RequestedRelease, pager: RequestedPage, split: str | None = None) -> HTMLResponse:
    split = split or min(release.splits, key="train".__ne__)
    total_count = sum(file["documents"] for file in release.list_files("text", split))
    rows = read_documents(release, split, *pager.select_range(total_count, DOCUMENTS_PER_PAGE))
    documents = [(row["text"], _list_fields(row)) for row in rows]
    return render_page("documents", release=release, split=split, documents=documents, pager=pager)


@router.get("/quarantine")
def show_quarantine(release: RequestedRelease, pager: RequestedPage) -> HTMLResponse:
    start, stop = pager.select_range(release.manifest["counts"]["quarantined"], DOCUMENTS_PER_PAGE)
    records = list(read_quarantine(release.corpus.store, release.manifest["sources"], start, stop))
    return render_page("quarantine", release=release, records=records, pager=pager)
