"""Shuffle: write each group of selected rows to the exchange, from which `subset` reads them in their new order."""

from collections.abc import Iterator

import msgspec
import numpy as np

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import Selection, ShuffleGroup
from shardmill.artifacts.slices import decode_slices
from shardmill.common.progress import ProgressCallback
from shardmill.config.corpus import Corpus
from shardmill.curation.processor import ProcessorRunner
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.reading import read_release_slices
from shardmill.mixture.sampling import ReleaseSlice
from shardmill.selection.rows import read_slices
from shardmill.shuffling.rows import ExchangedGroup, PositionedRows, write_rows


class GroupList(msgspec.Struct):
    items: list[ShuffleGroup]


def list_groups(selection: Selection) -> GroupList:
    return GroupList(selection.groups)


def write_group(
    group: ShuffleGroup,
    corpus: Corpus,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    file_counter: FileCounter,
    advance: ProgressCallback,
) -> ExchangedGroup:
    def read_parts(data: bytes) -> Iterator[PositionedRows]:
        position = group.start_position
        for table in read_slices(decode_slices(data), corpus, cache, processors, advance):
            yield table, np.arange(position, position := position + len(table))

    def read_releases(data: bytes) -> Iterator[PositionedRows]:
        return read_release_slices(msgspec.msgpack.decode(data, type=list[ReleaseSlice]), file_counter, advance)

    def create_files() -> ExchangedGroup:
        assert group.rows.slices
        data = cache.read_verified(group.rows.slices)
        return write_rows(group, read_releases(data) if corpus.mix else read_parts(data), cache, key)

    settings = group.rows.split, group.order, group.start_position, processors.get_fingerprints(corpus.scorers)
    key = cache.make_key("shuffle", "shuffled", [group.rows.digest], settings)
    return cache.get_or_create(key, ExchangedGroup, create_files)
