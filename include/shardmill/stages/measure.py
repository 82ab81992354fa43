"""Measure: score shortlisted documents or count their tokens, ahead of `select`."""

import msgspec

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.slices import decode_slices
from shardmill.curation.processor import ProcessorRunner
from shardmill.storage import StoredFile


class MeasureItem(msgspec.Struct):
    slices: StoredFile
    processor_names: list[str]
    size: int


def measure_rows(item: MeasureItem, cache: ArtifactCache, processors: ProcessorRunner) -> None:
    (part_slice,) = decode_slices(cache.read_verified(item.slices))
    for name in item.processor_names:
        processors.process_slice(name, part_slice)
