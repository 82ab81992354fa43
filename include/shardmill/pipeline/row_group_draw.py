"""`subset.draw: row_groups`: draws files, and then row groups from their footers, all with one probability."""

import math
import random
from collections.abc import Callable
from functools import cache
from itertools import groupby

import msgspec

from shardmill.artifacts import layout
from shardmill.artifacts.cache import load_json
from shardmill.common.concurrency import map_requests
from shardmill.common.errors import DataError
from shardmill.common.hashing import compute_digest
from shardmill.common.units import format_bytes, format_count
from shardmill.config.subset import SubsetSettings, parse_size_fraction
from shardmill.formats.detection import get_format_from_name
from shardmill.pipeline.context import PlanContext
from shardmill.pipeline.listing import group_whole_files
from shardmill.pipeline.plan_sources import assign_sources, list_shard_versions
from shardmill.sources import Source, SourceResolver
from shardmill.sources.partial_read import PartialRead
from shardmill.sources.row_groups import (
    Footer,
    make_extract_source,
    make_format_error,
    read_footer,
    read_footer_size,
    select_row_groups,
)
from shardmill.sources.source import RowGroups, sample_evenly

#: The footers that the draw reads have about this fraction of the drawn bytes, at most.
MAX_FOOTER_FRACTION = 0.5
#: Of more files than this, at most twice the drawn fraction have their footers read.
MAX_FOOTER_COUNT = 256
#: The footers' size and the rows per byte are estimated from this many files, at most.
MAX_ESTIMATE_FILES = 16
#: The largest row group may have this many times the bytes that are to be drawn.
MAX_GROUP_RATIO = 1.25


class _Draw(msgspec.Struct):
    probability: float
    #: By index in train's shards.
    selections: dict[int, RowGroups]


def assign_row_groups(template: PlanContext, shards: list[Source], is_dry_run: bool) -> PlanContext:
    """The draw is stored, unless `is_dry_run`, so that a rerun reads no footer."""
    corpus, store = template.corpus, template.cache.store
    subset, files = corpus.subset, [shard for shard in shards if shard.split == "train"]
    assert subset
    path = layout.get_partial_read_path(compute_digest(subset.drawn_size, subset.seed, list_shard_versions(files)))
    if (draw := load_json(store, path, _Draw)) is None:
        draw = _draw_row_groups(files, subset, template.sources)
        if not is_dry_run:
            store.write_bytes(path, msgspec.json.encode(draw))
    unread = [file for index, file in enumerate(files) if index not in draw.selections]
    partial_read = PartialRead.from_unread_shards("row_groups", unread, corpus)
    partial_read.probability = draw.probability
    sources = [make_extract_source(files[index], selection) for index, selection in draw.selections.items()]
    sources += group_whole_files([shard for shard in shards if shard.split != "train"], corpus)
    return assign_sources(template, sources, partial_read=partial_read)


def draw_systematically[T](
    items: list[T], expected_count: float, get_size: Callable[[T], int], generator: random.Random
) -> list[T]:
    """Return `expected_count` items, rounded up or down. Each has the probability `expected_count / len(items)`.

    They are evenly spaced in an order that is random within each power of two of size, so their total varies little.
    """
    ordered = sorted(items, key=lambda item: (get_size(item).bit_length(), generator.random()))
    offset = generator.random()
    thresholds = [math.floor(offset + index * expected_count / len(items)) for index in range(len(items) + 1)]
    return [item for index, item in enumerate(ordered) if thresholds[index] < thresholds[index + 1]]


def _draw_row_groups(files: list[Source], subset: SubsetSettings, sources: SourceResolver) -> _Draw:
    """The probability and the number of files do not depend on the seed."""
    for file in files:
        if get_format_from_name(file.uri) not in ("parquet", "other", ""):
            raise make_format_error(file.uri)

    def get_file_size(index: int) -> int:
        return files[index].size or 0

    @cache
    def load_footer(index: int) -> Footer:
        return read_footer(files[index], sources.open_ranges(files[index]))

    def load_footer_size(index: int) -> int:
        return read_footer_size(files[index], sources.open_ranges(files[index]))

    def estimate_row_count(indexes: list[int]) -> float:
        row_count = sum(group.row_count for footer in map_requests(load_footer, indexes) for group in footer.row_groups)
        return max(row_count * corpus_bytes / sum(map(get_file_size, indexes)), 1)

    def choose_file_count(probability: float) -> int:
        max_count = max(MAX_FOOTER_COUNT, 2 * probability * len(files))
        affordable_count = MAX_FOOTER_FRACTION * probability * len(files) / footer_fraction
        return min(max(int(min(affordable_count, max_count)), math.ceil(probability * len(files))), len(files))

    indexes, size = sorted(range(len(files)), key=get_file_size), subset.drawn_size
    corpus_bytes, measured = sum(map(get_file_size, indexes)), sample_evenly(indexes, MAX_ESTIMATE_FILES)
    footer_fraction = sum(map_requests(load_footer_size, measured)) / sum(map(get_file_size, measured))
    if isinstance(size, str):
        probability = float(parse_size_fraction(size))
    else:
        median = indexes[len(indexes) // 2]
        count = choose_file_count(size / estimate_row_count([median]))
        measured = indexes if count == len(files) else sample_evenly(indexes, min(count // 2, MAX_ESTIMATE_FILES))
        if (probability := size / (row_count := estimate_row_count(list({median, *measured})))) > 1:
            raise DataError(
                f"subset.pool: needs {size:,} records, and train has about {row_count:,.0f}. "
                "Lower it, or remove subset.draw and subset.pool to read all documents."
            )
    generator, file_count = random.Random(subset.seed), choose_file_count(probability)
    drawn_indexes = sorted(draw_systematically(indexes, file_count, get_file_size, generator))
    footers = dict(zip(drawn_indexes, map_requests(load_footer, drawn_indexes), strict=True))
    groups = [(index, group) for index, footer in footers.items() for group in footer.row_groups]
    expected_count = len(groups) * probability * len(files) / file_count
    group_bytes, index = max(((group.size, index) for index, group in groups), default=(0, drawn_indexes[0]))
    if expected_count < 1 - 1e-9 or group_bytes > MAX_GROUP_RATIO * probability * corpus_bytes:
        raise DataError(
            f"{files[index].uri}: has {format_count(len(footers[index].row_groups), 'row group')} of up to "
            f"{format_bytes(group_bytes)}, which is too coarse to draw {100 * probability:.3g}% of "
            f"{format_bytes(corpus_bytes)}. Draw more, write smaller row groups, or remove subset.draw."
        )
    drawn = sorted(draw_systematically(groups, expected_count, lambda pair: pair[1].size, generator))
    by_file = groupby(drawn, lambda pair: pair[0])
    return _Draw(
        probability,
        {index: select_row_groups(footers[index], [group for _, group in pairs]) for index, pairs in by_file},
    )
