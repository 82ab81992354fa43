"""One round of housekeeping on one store, for `shardmill gc` and the DAG."""

from collections.abc import Callable
from datetime import timedelta

from shardmill.common.errors import CorruptFileError
from shardmill.common.units import format_bytes
from shardmill.pipeline.gc.audit import audit_releases, get_release_title
from shardmill.pipeline.gc.sweep import GcReport, Sweep
from shardmill.release.verify import RECOVERY_HINT
from shardmill.storage import ObjectStore

MAX_ERRORS_PER_RELEASE = 20


def clean_store(
    store: ObjectStore, min_age: timedelta, dry_run: bool, hash_all: bool, print_line: Callable[[str], object]
) -> GcReport:
    """Corruption is raised after the removal, so that it does not let the disk fill up."""
    if dry_run:
        print_line(f"{store.get_uri()}: a dry run, which changes nothing.")
    releases = audit_releases(store, hash_all)
    corrupt = {path: errors[:MAX_ERRORS_PER_RELEASE] for path, errors in releases.items() if errors}
    intact_count, method = len(releases) - len(corrupt), "SHA-256" if hash_all else "sizes and times"
    print_line(f"{store.get_uri()}: {intact_count:,} of {len(releases):,} releases are intact, by file {method}.")
    for path in sorted(releases):
        print_line(f"  {get_release_title(path)}: {'corrupt' if path in corrupt else 'intact'}")
    report = Sweep(store, min_age, dry_run, corrupt).remove_garbage()
    removed, kept = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    print_line(
        f"{removed} {report.file_counts.total():,} files, {format_bytes(report.sizes.total())}, "
        f"{'which would free' if dry_run else 'freeing'} {format_bytes(report.freed_bytes)}."
    )
    for group, count in report.file_counts.items():
        print_line(f"  {removed.lower()} {group:<16}{count:>10,} files{format_bytes(report.sizes[group]):>10}")
    print_line(
        f"{kept} {format_bytes(report.recent_bytes)} as too recent, {format_bytes(report.referenced_bytes)} as "
        f"still needed and {format_bytes(report.linked_bytes)} of hard links to releases' files. "
        f"Unfinished runs: {report.live_plan_count:,}."
    )
    lines = []
    for path, errors in corrupt.items():
        lines += [f"{store.get_uri(path)} is corrupt or unreadable:", *errors]
    if lines:
        raise CorruptFileError("\n".join([*lines, RECOVERY_HINT]))
    return report
