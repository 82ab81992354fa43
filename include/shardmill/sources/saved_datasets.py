"""Directories that `datasets`' `save_to_disk` wrote. Their state.json lists the Arrow files that are current."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from shardmill.common.errors import DataError, format_names
from shardmill.sources.patterns import CachedTree, get_name
from shardmill.storage import FileInfo

MAX_STATE_BYTES = 16_000_000


def find_unused_files(
    tree: CachedTree,
    paths: Iterable[str],
    pattern: str,
    read_file: Callable[[FileInfo], bytes],
    get_uri: Callable[[str], str],
) -> Iterator[tuple[str, str]]:
    """Yield the path and the skip reason of the files beside `paths` that are not data.

    `save_to_disk` leaves the files and the splits of an earlier call behind.
    """

    def load_state(path: str, key: str) -> dict[str, Any] | None:
        file = tree.stat_file(path.lstrip("/"))
        with suppress(ValueError, RecursionError):
            state = file and file.size <= MAX_STATE_BYTES and json.loads(read_file(file))
            return state if isinstance(state, dict) and isinstance(state.get(key), list) else None
        return None

    for directory in {path.rpartition("/")[0] for path in paths if path.endswith(".arrow") and path != pattern}:
        if not (state := load_state(state_path := f"{directory}/state.json".lstrip("/"), "_data_files")):
            continue
        files = {get_name(child): child.path for child in tree.list_children(directory) if isinstance(child, FileInfo)}
        current_names = {item.get("filename") for item in state["_data_files"] if isinstance(item, dict)}
        if state.get("_indices_data_files") or (missing_names := current_names - files.keys()):
            cause = "an index file" if state.get("_indices_data_files") else f"missing {format_names(missing_names)}"
            raise DataError(f"{get_uri(state_path)}: lists {cause}. Copy the directory, or save the data set, again.")
        parent, _, split = directory.rpartition("/")
        if not f"{pattern}/".startswith(f"{directory}/"):
            splits = (load_state(f"{parent}/dataset_dict.json", "splits") or {"splits": [split]})["splits"]
            current_names = current_names if split in splits else set()
        yield state_path, "metadata"
        yield from ((files[name], "cache") for name in files.keys() - current_names if name.endswith(".arrow"))
