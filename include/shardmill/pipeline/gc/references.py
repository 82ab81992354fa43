"""The artifacts that must be kept at any age: those that a live plan leads to, or that a release names."""

import re
from collections.abc import Collection
from contextlib import suppress

from shardmill.artifacts import layout
from shardmill.artifacts.cache import Record, load_json
from shardmill.artifacts.records import PlanRoots
from shardmill.artifacts.relocation import list_live_plans
from shardmill.common.concurrency import map_small_requests
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.common.progress import log
from shardmill.pipeline.gc.audit import is_version_directory, list_version_directories
from shardmill.release.manifest import read_manifest
from shardmill.storage import ObjectStore


def _find_digests(text: str) -> set[str]:
    """Keys have 32 hex digits, and content hashes 64."""
    return set(re.findall(f"(?:{layout.KEY_PATTERN}){{1,2}}", text))


class ReferenceSet:
    def __init__(self, store: ObjectStore, corrupt_releases: Collection[str]) -> None:
        """The artifacts of `corrupt_releases` are kept, since they may be all that can restore them."""
        self._store = store
        #: The ETag of each live plan's marker, by plan id.
        self.live_plans: dict[str, str] = {}
        #: The partitions to which a run may be publishing.
        self.publishing_prefixes: tuple[str, ...] = ()
        self.reachable: set[str] = set()
        #: By path: a record's key digest, its inputs, and the digests that it provides to later stages.
        self._records: dict[str, tuple[str, tuple[str, ...], set[str]]] = {}
        self._releases: set[str] = set()
        self._release_sources: set[str] = set()
        self._release_quarantines: set[str] = set()
        self._keeps_all = self._keeps_format_1 = self._keeps_all_quarantines = False
        versions = {path.rpartition("/")[2].encode() for path in corrupt_releases}
        files = store.list_files(layout.PUBLISHED_PLANS) if versions else ()
        self._add_plans([file.path.rpartition("/")[2] for file in files if store.read_bytes(file.path) in versions])
        self.refresh_references()

    def is_referenced(self, group: str, digest: str, is_format_1: bool) -> bool:
        if group in layout.REJECT_GROUPS and (self._keeps_all_quarantines or digest in self._release_quarantines):
            return True
        is_named = digest in self.reachable or digest in self._release_sources
        return is_named or self._keeps_all or (is_format_1 and self._keeps_format_1)

    def refresh_references(self) -> None:
        # Plans first: a plan stops being live only after its manifest is written.
        etags = {plan_id: marker.etag for plan_id, marker in list_live_plans(self._store).items()}
        changed_ids = [plan_id for plan_id, etag in etags.items() if self.live_plans.get(plan_id) != etag]
        self.live_plans |= etags
        self._add_plans(changed_ids)
        for path in set(list_version_directories(self._store)) - self._releases:
            self._add_release(path)

    def _add_plans(self, plan_ids: Collection[str]) -> None:
        for plan_id in plan_ids:
            self.reachable.add(plan_id)
            if plan := load_json(self._store, path := layout.get_plan_path(plan_id), PlanRoots):
                self.publishing_prefixes += (f"{plan.partition_path}/",)
                paths = map(layout.get_download_record_path, plan.inputs)
                for data in map_small_requests(self._store.read_bytes, paths):
                    self.reachable |= _find_digests(repr(data))
                self.reachable.update(plan.inputs)
            elif self._store.stat_file(path):
                # A plan of an earlier version has no `inputs`, and only uses files without a key prefix.
                is_corrupt = load_json(self._store, path, dict) is None
                self._keeps_format_1, self._keeps_all = True, self._keeps_all or is_corrupt
                cause = "corrupt, so all" if is_corrupt else "from an earlier version of shardmill, so that version's"
                hint = "If neither a run nor a corrupt release needs them, delete its directory."
                log.warning("%s: is %s files are kept. %s", self._store.get_uri(path), cause, hint)
            elif plan_id in self.live_plans:  # The marker is written first, so the next refresh must read it again.
                self.live_plans[plan_id] = ""
        if plan_ids:
            self._follow_records()

    def _follow_records(self) -> None:
        """An artifact is reachable if all of its inputs are, so a run keeps what it will reuse, too."""
        paths = [file.path for file in self._store.list_files(layout.WORK) if file.path.endswith(layout.RECORD_SUFFIX)]
        paths = [path for path in paths if path not in self._records]
        records = map_small_requests(lambda path: load_json(self._store, path, Record), paths)
        for path, record in zip(paths, records, strict=True):
            if record and (artifact := layout.parse_path(path)):
                self._records[path] = artifact[1], record.inputs, _find_digests(bytes(record.value).decode())
        previous_count = -1
        while previous_count < (previous_count := len(self.reachable)):
            for digest, inputs, provided in self._records.values():
                if digest in self.reachable or (inputs and self.reachable.issuperset(inputs)):
                    self.reachable |= {digest, *provided}

    def _add_release(self, path: str) -> None:
        self._releases.add(path)
        with suppress(CorruptFileError, UsageError, KeyError, TypeError):
            if manifest := read_manifest(self._store.get_substore(path)):
                self._release_quarantines |= _find_digests(manifest.get("samples") or "")
                for source in manifest["sources"]:
                    self._release_quarantines |= _find_digests(" ".join(source["quarantine"]))
                    # A corpus may read another's artifacts or quarantined records.
                    self._release_sources |= _find_digests(source["uri"])
                return
        if is_version_directory(path):
            is_publishing = path.startswith(self.publishing_prefixes)
            hint = "A run may be writing it." if is_publishing else "Run its corpus again, or delete it."
            log.warning("%s: has no readable manifest, so all quarantine is kept. %s", self._store.get_uri(path), hint)
            self._keeps_all_quarantines = True
