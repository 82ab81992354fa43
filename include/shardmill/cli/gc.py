"""`shardmill gc`."""

from typing import Annotated

import typer

from shardmill.cli.options import require_pipeline
from shardmill.common.errors import UsageError
from shardmill.common.units import DEFAULT_GC_AGE, parse_age


def collect_garbage(
    location: Annotated[str, typer.Argument(metavar="STORE", help="The path, az:// or s3:// that has releases/.")],
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Keep newer files, such as 12h or 30d. With 0, age keeps nothing.")
    ] = DEFAULT_GC_AGE,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would be removed.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Hash every file of every release first.")] = False,
) -> None:
    """Check the releases, and remove old intermediate files that no run needs. Releases and sources are kept."""
    require_pipeline()
    from shardmill.pipeline.gc.audit import is_used_store
    from shardmill.pipeline.gc.clean import clean_store
    from shardmill.storage import open_store

    min_age, store = parse_age(older_than), open_store(location)
    if not is_used_store(store):
        raise UsageError(
            f"{store.get_uri()}: no run has used this as its store, so nothing was removed. "
            "Name the directory that has work/ and releases/."
        )
    clean_store(store, min_age, dry_run, verify, print)
