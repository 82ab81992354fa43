"""The demo's shards: the Python standard library's source code, in the format of The Pile."""

import json
import sys
import sysconfig
from pathlib import Path

from shardmill.formats.compression import open_zstd_writer
from shardmill.storage import ObjectStore

SHARD_COUNT = 4
_SET_NAME_BY_MODULE = {
    "test": "Tests",
    **dict.fromkeys(("asyncio", "email", "http", "urllib", "xml"), "Networking"),
    **dict.fromkeys(("tkinter", "idlelib"), "Desktop"),
}


def write_demo_shards(store: ObjectStore) -> str:
    """Write the shards that `store` does not have yet. Return the URI of their directory."""
    directory = f"python-{sys.version.split()[0]}"
    paths = [f"{directory}/{index:02}.jsonl.zst" for index in range(SHARD_COUNT)]
    missing_indices = [index for index, path in enumerate(paths) if not store.stat_file(path)]
    modules = sorted(Path(sysconfig.get_path("stdlib")).iterdir()) if missing_indices else []
    files = [
        (_SET_NAME_BY_MODULE.get(module.name, "Core"), file)
        for module in modules
        if not module.name.endswith("-packages")
        for file in (sorted(module.rglob("*.py")) if module.is_dir() else [module])
        if file.suffix == ".py"
    ]
    for index in missing_indices:
        with store.create_file(paths[index]) as writer, open_zstd_writer(writer) as sink:
            for set_name, file in files[index::SHARD_COUNT]:
                record = {"text": file.read_text("utf-8", "replace"), "meta": {"pile_set_name": set_name}}
                sink.write(json.dumps(record).encode() + b"\n")
    return store.get_uri(directory)
