"""Removes the artifacts that are old and unreferenced."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain

from shardmill.artifacts import layout
from shardmill.common.concurrency import map_small_requests
from shardmill.common.progress import track_progress
from shardmill.pipeline.gc.references import ReferenceSet
from shardmill.storage import FileInfo, ObjectStore

#: The number of artifacts between two checks for runs that have started or advanced.
MIN_BATCH_SIZE = 500
#: A newer partial file may have a writer that belongs to no plan, such as that of `shardmill mini`.
MIN_PARTIAL_AGE_SECONDS = 3600


@dataclass
class GcReport:
    #: The removed files and bytes by group.
    file_counts: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    #: Excludes files that have other hard links.
    freed_bytes: int = 0
    recent_bytes: int = 0
    referenced_bytes: int = 0
    #: Kept because they are hard links to releases' files.
    linked_bytes: int = 0
    live_plan_count: int = 0


class Sweep:
    def __init__(self, store: ObjectStore, min_age: timedelta, dry_run: bool, corrupt_paths: Collection[str]) -> None:
        self._store, self._dry_run, self._report = store, dry_run, GcReport()
        self._cutoff = time.time() - min_age.total_seconds()
        self._partial_cutoff = min(self._cutoff, time.time() - MIN_PARTIAL_AGE_SECONDS)
        #: By group and digest.
        self._artifacts: dict[str, dict[str, list[FileInfo]]] = defaultdict(lambda: defaultdict(list))
        self._other_partials, self._kept_digests = list[FileInfo](), set[str]()
        # In a remote store, only downloads leave partial files.
        directories = (layout.WORK, *layout.REJECT_GROUPS) if store.account else layout.STORE_DIRECTORIES
        for file in chain.from_iterable(map(store.list_files, directories)):
            if artifact := layout.parse_path(file.path):
                self._artifacts[artifact[0]][artifact[1]].append(file)
            elif self._is_abandoned(file):
                self._other_partials.append(file)
        # Read after the listing, so that each file of a live plan is either unlisted or referenced.
        self._references = ReferenceSet(store, corrupt_paths)

    def remove_garbage(self) -> GcReport:
        total_bytes = sum(file.size for group in self._artifacts.values() for file in chain(*group.values()))
        with track_progress("scan of intermediate files", total_bytes) as advance:
            for group in sorted(self._artifacts, reverse=True):  # Quarantine is last.
                pending = list(self._artifacts[group].items())
                while pending:
                    self._references.refresh_references()
                    # A refresh costs about one request per reachable digest, so large plans get larger batches.
                    size = max(MIN_BATCH_SIZE, len(self._references.reachable))
                    batch, pending = pending[:size], pending[size:]
                    self._remove_files(group, [self._list_unreferenced(group, *artifact) for artifact in batch])
                    advance(sum(file.size for _, files in batch for file in files))
        prefixes = self._references.publishing_prefixes
        partial_files = [[file] for file in self._other_partials if not file.path.startswith(prefixes)]
        self._remove_files("partial files", partial_files)
        for directory in layout.STORE_DIRECTORIES:
            for size in self._store.abort_uploads(directory, self._partial_cutoff, self._dry_run):
                self._report.file_counts["partial files"] += 1
                self._report.sizes["partial files"] += size
                self._report.freed_bytes += size
        self._report.live_plan_count = len(self._references.live_plans)
        return self._report

    def _list_unreferenced(self, group: str, digest: str, files: list[FileInfo]) -> list[FileInfo]:
        newest_time, paths = max(file.modified_time for file in files), [file.path for file in files]
        # Until its record is written, nothing links an artifact to its run.
        is_traceable = group in layout.ROOT_GROUPS or any(path.endswith(layout.RECORD_SUFFIX) for path in paths)
        is_in_progress = not is_traceable and self._references.live_plans and newest_time > self._partial_cutoff
        # A kept artifact would be reused without writing its quarantined records again.
        is_implied = is_in_progress or (group in layout.REJECT_GROUPS and digest in self._kept_digests)
        if is_implied or self._references.is_referenced(group, digest, not any(map(layout.has_key_prefix, paths))):
            self._kept_digests.add(digest)
            self._report.referenced_bytes += sum(file.size for file in files)
            return []
        if newest_time > self._cutoff:
            self._kept_digests.add(digest)
            self._report.recent_bytes += sum(file.size for file in files if not self._is_abandoned(file))
            return list(filter(self._is_abandoned, files))
        # Removing a hard link frees nothing, and changes the ctime of the release's file.
        linked = {file for file in files if file.link_count > 1 and layout.has_key_prefix(file.path)}
        self._report.linked_bytes += sum(file.size for file in linked)
        # Records go first, so that an interrupted removal leaves nothing that looks complete.
        return sorted(set(files) - linked, key=lambda file: not file.path.endswith(layout.RECORD_SUFFIX))

    def _is_abandoned(self, file: FileInfo) -> bool:
        return layout.is_partial_file(file.path) and file.modified_time <= self._partial_cutoff

    def _remove_files(self, group: str, artifacts: list[list[FileInfo]]) -> None:
        def delete_files(files: list[FileInfo]) -> None:
            for file in () if self._dry_run else files:
                self._store.delete_file(file.path)

        list(map_small_requests(delete_files, artifacts))
        for file in chain.from_iterable(artifacts):
            self._report.file_counts[group] += 1
            self._report.sizes[group] += file.size
            self._report.freed_bytes += file.size * (file.link_count == 1)
