"""`shardmill list`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardmill.cli.output import JsonOption, escape_controls, print_json
from shardmill.common.errors import NotFoundError
from shardmill.common.progress import log

if TYPE_CHECKING:
    from shardmill.storage import ObjectStore

_LABELS = {"latest": "LATEST", "trial": "trial", "rolled_back": "rolled back"}
_HEADER = ["corpus", "partition", "version", "created (UTC)", "documents", "tokens", "status", "changes"]


def list_releases(
    location: Annotated[str, typer.Argument(metavar="STORE", help="The location that has releases/.")],
    as_json: JsonOption = False,
) -> None:
    """List a store's corpora, partitions and versions, newest first."""
    from shardmill.artifacts.layout import RELEASES, WORK
    from shardmill.storage import open_store

    store = open_store(location)
    if not (store.has_directory(RELEASES) or store.has_directory(WORK)):
        raise NotFoundError(f"{store.get_uri()}: is not a store. Name the directory that has {RELEASES}/.")
    releases = _read_releases(store.get_substore(RELEASES))
    if as_json:
        print_json(releases)
    elif releases:
        _print_table([_HEADER, *map(_format_cells, releases)])
    else:
        log.info("%s: has no release.", store.get_uri())


def _read_releases(store: ObjectStore) -> list[dict[str, Any]]:
    from shardmill.release.catalog import list_directories, read_partitions

    releases = []
    for name in list_directories(store):
        for partition in read_partitions(store.get_substore(name)):
            for error in partition.errors:
                log.warning("%s", error)
            releases += [
                {
                    "name": name,
                    "partition": partition.name,
                    "version": version.name,
                    "location": store.get_uri(f"{name}/{partition.name}/{version.name}"),
                    "created": version.created,
                    "latest": version.name == partition.latest,
                    "trial": version.is_trial,
                    "rolled_back": version.name in partition.rolled_back,
                    "counts": version.counts,
                    "tokens": version.token_count,
                    "previous": version.previous,
                    "changes": version.changes,
                }
                for version in partition.versions
            ]
    return releases


def _format_cells(release: dict[str, Any]) -> list[str]:
    return [
        *(release[key] for key in ("name", "partition", "version")),
        release["created"][:16].replace("T", " "),
        f"{release['counts']['published']:,}",
        "-" if release["tokens"] is None else f"{release['tokens']:,}",
        ", ".join(label for key, label in _LABELS.items() if release[key]),
        "; ".join(release["changes"]),
    ]


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = [">" if title in ("documents", "tokens") else "<" for title in _HEADER]
    for row in rows:
        cells = (f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        print(escape_controls("  ".join(cells).rstrip()))
