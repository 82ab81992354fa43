"""Samples of the documents that each rule dropped and each step edited."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec
import pyarrow as pa
import zstandard
from msgspec.structs import replace

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import SampleFile
from shardmill.common.hashing import compute_digest
from shardmill.curation.step import StepList
from shardmill.formats.parquet import decode_prefix
from shardmill.release.samples import MAX_SAMPLE_CHARACTERS, MAX_SAMPLES_PER_REASON, Sample, interleave_samples

#: A long text is cut this much later until it has been redacted, so that no half of an address remains.
TRUNCATION_MARGIN = 1000
#: A reason's samples come from at least this many parts, if that many have any.
MIN_SAMPLED_PARTS = 10


def truncate_text(text: pa.StringScalar) -> str:
    return decode_prefix(text, MAX_SAMPLE_CHARACTERS + TRUNCATION_MARGIN)


def encode_samples(samples: list[Sample]) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(samples), 1)


def merge_samples(files: list[tuple[int, SampleFile]], cache: ArtifactCache) -> Iterator[Sample]:
    """`files` have their shards' indexes. Only as many are read as the reasons need."""
    #: By reason: the samples of each part that was read for it.
    groups: dict[str, list[list[Sample]]] = defaultdict(list)

    def needs_samples(reason: str) -> bool:
        return len(groups[reason]) < MIN_SAMPLED_PARTS or sum(map(len, groups[reason])) < MAX_SAMPLES_PER_REASON

    for index in sorted(range(len(files)), key=compute_digest):
        shard_index, file = files[index]
        if reasons := list(filter(needs_samples, file.reasons)):
            samples = msgspec.msgpack.decode(zstandard.decompress(cache.read_verified(file.file)), type=list[Sample])
            for reason in reasons:
                groups[reason].append([replace(item, source=shard_index) for item in samples if item.reason == reason])
    for reason_groups in groups.values():
        yield from islice(interleave_samples(reason_groups), MAX_SAMPLES_PER_REASON)


def finalize_samples(samples: Iterable[Sample], steps: StepList) -> Iterator[Sample]:
    """Pass each text through the `redact` steps among `steps`, and truncate it."""

    def finalize_text(text: str) -> str:
        (redacted,) = steps.redact_texts([text])
        is_cut = len(text) >= MAX_SAMPLE_CHARACTERS + TRUNCATION_MARGIN
        return f"{redacted[:-TRUNCATION_MARGIN]}… [truncated]" if is_cut else redacted

    for sample in samples:
        sample.text, sample.before = finalize_text(sample.text), sample.before and finalize_text(sample.before)
        sample.kept_text = sample.kept_text and finalize_text(sample.kept_text)
        sample.signals |= {key: finalize_text(value) for key, value in sample.signals.items() if isinstance(value, str)}
        yield sample
