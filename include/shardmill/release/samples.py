"""The samples of a release's dropped and edited documents. They stay in the store, because releases get shared."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import Any

import msgspec

from shardmill.artifacts.layout import SAMPLES
from shardmill.common.errors import NotFoundError
from shardmill.formats.records import join_member
from shardmill.release.manifest import Manifest
from shardmill.release.store_records import read_store_records
from shardmill.storage import ObjectStore

MAX_SAMPLES_PER_REASON = 50
MAX_SAMPLE_CHARACTERS = 100_000
#: The rule of a text that a step leaves blank, and that of the samples of a step's edits.
EMPTY_RULE, EDITED_RULE = "empty", "edited"


class Sample(msgspec.Struct, omit_defaults=True):
    #: STEP.RULE, where.RULE, duplicate, near_duplicate or subset.
    reason: str
    line: int
    #: The text that the rule examined, or the result of an edit.
    text: str
    #: An index into the manifest's `sources`.
    source: int = 0
    #: In an archive or a group of files: the member that `line` is in.
    member: str = ""
    signals: dict[str, Any] = {}
    before: str | None = None
    #: For a duplicate: the `source` and `line` of the document that stayed, and its text if that differs.
    kept: tuple[int, int] | None = None
    kept_member: str = ""
    kept_text: str | None = None
    #: If that is in a release of `dedup.against`: NAME/PARTITION/VERSION, and the file in which `line` is a row.
    kept_file: tuple[str, str] | None = None


def interleave_samples(groups: Iterable[list[Sample]]) -> Iterator[Sample]:
    """Yield each group's first sample, then each group's second, and so on."""
    return filter(None, chain.from_iterable(zip_longest(*groups)))


def read_samples(store: ObjectStore, manifest: Manifest) -> Iterator[Sample]:
    """The samples of one reason are consecutive."""
    if "samples" not in manifest:
        title = "{name}/{partition}/{version}".format_map(manifest)
        raise NotFoundError(f"{title}: was built without samples. Run its corpus again.")
    return read_store_records(store, SAMPLES, manifest["samples"], Sample) if manifest["samples"] else iter(())


def describe_sample(sample: Sample, manifest: Manifest) -> dict[str, Any]:
    """Return the sample as `shardmill inspect` prints it."""

    def get_location(member: str, source: int, line: int) -> dict[str, Any]:
        return {"uri": join_member(manifest["sources"][source]["uri"], member), "line": line}

    kept = sample.kept and {**get_location(sample.kept_member, *sample.kept), "text": sample.kept_text or sample.text}
    if kept and sample.kept_file:
        kept = {"release": sample.kept_file[0], **kept, "uri": sample.kept_file[1]}
    details = {"signals": sample.signals or None, "before": sample.before, "text": sample.text, "kept": kept}
    document = {"reason": sample.reason, **get_location(sample.member, sample.source, sample.line)}
    return document | {key: value for key, value in details.items() if value is not None}
