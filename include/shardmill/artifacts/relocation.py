"""Replaces artifacts' files by their copies in a release. A remote store has no hard links, so it would hold both."""

import time
from collections import defaultdict
from collections.abc import Mapping

from shardmill.artifacts import layout
from shardmill.common.concurrency import map_small_requests
from shardmill.storage import FileInfo, ObjectStore

#: A run whose last task started longer ago than this is abandoned.
PLAN_TTL_SECONDS = 7 * 86400
#: No task runs longer. A run that is resumed after this time finds a relocated file missing, and must plan again.
ACTIVE_PLAN_SECONDS = 86400
#: Only their own records name the files of these groups.
_OUTPUT_GROUPS = (f"{layout.WORK}/minis/", f"{layout.WORK}/tokens/")


def list_live_plans(store: ObjectStore, max_age_seconds: float = PLAN_TTL_SECONDS) -> dict[str, FileInfo]:
    """Return the marker of each unfinished run's plan, by the plan's id."""
    cutoff_time = time.time() - max_age_seconds
    files = ((file.path.split("/")[2], file) for file in store.list_files(layout.PLANS))
    return {
        plan_id: file
        for plan_id, file in files
        if file.path == layout.get_live_marker_path(plan_id) and file.modified_time > cutoff_time
    }


def relocate_outputs(store: ObjectStore, copies: Mapping[str, str], plan_id: str) -> None:
    """`copies` maps an artifact's file to its copy. No file is deleted while another run may be using it."""

    def update_records(directory: str) -> None:
        for file in store.list_files(directory):
            if file.path.endswith(layout.RECORD_SUFFIX) and (original := store.read_bytes(file.path)):
                content = original
                for path in paths_by_directory[directory]:
                    content = content.replace(f'"{path}"'.encode(), f'"{copies[path]}"'.encode())
                if content != original:
                    store.write_bytes(file.path, content)

    paths, paths_by_directory = [path for path in copies if path.startswith(_OUTPUT_GROUPS)], defaultdict(list)
    for path in paths:
        paths_by_directory[path.rpartition("/")[0]].append(path)
    list(map_small_requests(update_records, paths_by_directory))
    # A run that starts after this check reads the updated records. Runs of one plan share its marker.
    is_only_run = paths and len(store.list_children(layout.get_starts_directory(plan_id))) == 1
    if is_only_run and not list_live_plans(store, ACTIVE_PLAN_SECONDS):
        list(map_small_requests(store.delete_file, paths))
