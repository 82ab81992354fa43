"""`shardmill inspect`."""

import sys
from typing import Annotated

import typer

from shardmill.cli.options import ReleaseArgument
from shardmill.common.errors import UsageError
from shardmill.common.units import parse_record_count


def print_samples(
    location: ReleaseArgument,
    selector: Annotated[
        str | None, typer.Argument(metavar="[STEP[.RULE]]", help="After --dropped or --edited: only this step or rule.")
    ] = None,
    dropped: Annotated[bool, typer.Option("--dropped", help="Documents that a step or rule dropped.")] = False,
    edited: Annotated[bool, typer.Option("--edited", help="Documents that a step edited, before and after.")] = False,
    quarantined: Annotated[bool, typer.Option("--quarantined", help="Records that failed validation.")] = False,
    count: Annotated[
        str | None, typer.Option("-n", metavar="N", help="The number of documents: by default 10, or one per rule.")
    ] = None,
) -> None:
    """Print sample documents as JSON lines: published ones, unless an option names others."""
    from shardmill.api import inspection
    from shardmill.api.release import open_release
    from shardmill.formats.values import encode_json

    if dropped + edited + quarantined > 1:
        raise UsageError("Pass only one of --dropped, --edited and --quarantined.")
    if selector and not (dropped or edited):
        raise UsageError(f"`{selector}` selects a step or rule, so it needs --dropped or --edited.")
    release, max_count = open_release(location), None if count is None else parse_record_count(count)
    if dropped or edited:
        documents = inspection.list_samples(release, selector, edited, max_count)
    else:
        documents = (inspection.list_quarantined if quarantined else inspection.list_published)(release, max_count)
    for document in documents:
        sys.stdout.buffer.write(encode_json(document) + b"\n")
