"""Reads a few of each source's drawn documents for the report.

They come from the source's release: finding a small source's rows in the shuffled files could take a scan of them all.
"""

from collections.abc import Iterator
from itertools import groupby

import msgspec
import numpy as np

from shardmill.artifacts.records import ShuffleGroup
from shardmill.common.concurrency import map_requests
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.sampling import ReleaseSlice
from shardmill.release.report import PublishedSample
from shardmill.selection.published import choose_positions, locate_position, read_text

SAMPLES_PER_SOURCE = 3
#: With many sources and splits, each has fewer samples, and at least one.
TARGET_SAMPLE_COUNT = 90


def _read_sample(groups: list[ShuffleGroup], position: int, counter: FileCounter) -> PublishedSample:
    index, position = locate_position([group.rows.document_count for group in groups], position)
    slices_file = groups[index].rows.slices
    assert slices_file
    slices = msgspec.msgpack.decode(counter.cache.read_verified(slices_file), type=list[ReleaseSlice])
    index, position = locate_position([item.document_count for item in slices], position)
    item, file = slices[index], slices[index].file
    rows = np.setdiff1d(file.list_candidates(), np.frombuffer(item.excluded_rows, np.int64), assume_unique=True)
    rows = rows if item.pass_count else rows[item.match_sample(rows)]
    row = int(rows[position * len(rows) // item.document_count])
    release = counter.references.open_release(file.reference)
    with release.store.open_file(file.text["path"]) as stream, release.detect_corruption(file.text):
        document = read_text(stream, row)
    location = f"{counter.references[file.reference].title}/{file.text['path']}, row {row + 1:,}"
    return PublishedSample(f"{file.split}, from {file.source_name}", location, *document)


def _list_positions(groups: list[ShuffleGroup]) -> Iterator[tuple[list[ShuffleGroup], int]]:
    """Yield a split's groups with each position in it. Each section of a split is one source."""
    splits = [list(items) for _, items in groupby(groups, lambda group: group.rows.split)]
    section_count = sum(len(items[0].order.sections) for items in splits)
    sample_count = min(max(TARGET_SAMPLE_COUNT // section_count, 1), SAMPLES_PER_SOURCE)
    for items in splits:
        start = 0
        for document_count, _ in items[0].order.sections:
            yield from ((items, start + position) for position in choose_positions(document_count, sample_count))
            start += document_count


def read_mixture_samples(groups: list[ShuffleGroup], counter: FileCounter) -> list[PublishedSample]:
    """A repeated document is returned once."""
    return list(dict.fromkeys(map_requests(lambda pair: _read_sample(*pair, counter), _list_positions(groups))))
