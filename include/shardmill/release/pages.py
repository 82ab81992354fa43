"""Reads any range of a split's documents. The cost depends on the range's size, and not on its position."""

from collections.abc import Iterator
from typing import Any

from shardmill.common.ranges import split_range
from shardmill.formats.parquet import open_parquet
from shardmill.release.manifest import ManifestFile
from shardmill.release.reader import ReleaseReader


def read_documents(release: ReleaseReader, split: str, start: int, stop: int) -> Iterator[dict[str, Any]]:
    """Yield the rows of `split` from index `start` to `stop`."""
    files = ((file, file["documents"]) for file in release.list_files("text", split))
    for file, file_start, file_stop in split_range(files, start, stop):
        yield from _read_file_rows(release, file, file_start, file_stop)


def _read_file_rows(release: ReleaseReader, file: ManifestFile, start: int, stop: int) -> Iterator[dict[str, Any]]:
    with release.store.open_file(file["path"]) as stream, release.detect_corruption(file):
        parquet = open_parquet(stream, buffer_size=0)
        if (row_count := parquet.metadata.num_rows) != file["documents"]:
            raise ValueError(f"it has {row_count:,} documents, expected {file['documents']:,}")
        groups = ((group, parquet.metadata.row_group(group).num_rows) for group in range(parquet.num_row_groups))
        for group, group_start, group_stop in split_range(groups, start, stop):
            yield from parquet.read_row_group(group, use_threads=False)[group_start:group_stop].to_pylist()
