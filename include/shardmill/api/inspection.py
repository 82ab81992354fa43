"""Sample documents of a release, each with `text`, `reason`, `uri` and `line`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from shardmill.api.release import Release
from shardmill.common.errors import NotFoundError, UsageError, format_names
from shardmill.common.progress import log
from shardmill.config.setting_errors import suggest_name
from shardmill.release.manifest import Manifest, list_steps
from shardmill.release.quarantine import read_quarantine
from shardmill.release.samples import EMPTY_RULE, Sample, describe_sample, interleave_samples, read_samples
from shardmill.storage import ObjectStore, open_store

DEFAULT_COUNT = 10
_SELECTION_REASONS = "where", "duplicate", "near_duplicate", "subset"

type Document = dict[str, Any]


def list_published(release: Release, max_count: int | None) -> Iterator[Document]:
    """`uri` and `line` are null without `publish.provenance`."""
    has_provenance = release.manifest["settings"].get("publish", {}).get("provenance")
    for row in islice(release.documents(release.splits[0]), DEFAULT_COUNT if max_count is None else max_count):
        location = row["provenance"] if has_provenance else {"uri": None, "line": None}
        mix_source = {"mix_source": row["mix_source"]} if release.manifest.get("mix") else {}
        yield {"reason": None, **location, **mix_source, "text": row["text"]}


def _open_release_store(release: Release) -> ObjectStore:
    if not release.store_location:
        raise NotFoundError(
            f"{release.location}: dropped and quarantined text is not part of a release. "
            "Inspect it in the store that it was built in."
        )
    return open_store(release.store_location)


def list_quarantined(release: Release, max_count: int | None) -> Iterator[Document]:
    """`text` is the raw record."""
    if release.manifest["counts"]["quarantined"]:
        stop = DEFAULT_COUNT if max_count is None else max_count
        yield from read_quarantine(_open_release_store(release), release.manifest["sources"], 0, stop)
    else:
        log.info("No record was quarantined.")


def _is_selected(reason: str, selector: str | None) -> bool:
    """`selector` may also be a reason of `counts.dropped`."""
    step, _, rule = reason.partition(".")
    is_step = step not in _SELECTION_REASONS
    return selector in (None, reason, step) or (is_step and selector == ("empty" if rule == EMPTY_RULE else "filter"))


def _check_selector(manifest: Manifest, selector: str, reasons: list[str]) -> None:
    """A step or rule that the release has is valid even if it dropped nothing."""
    names = {*reasons, *_SELECTION_REASONS, "filter", "empty", "drift", "held_out"}
    for name, _, settings in list_steps(manifest):
        names |= {name, *(f"{name}.{key}" for key in settings)}
    if isinstance(where := manifest["settings"]["where"], dict):
        names |= {f"where.{rule}" for rule in where}
    if selector not in names:
        hint = suggest_name(selector, names).partition("Choose")[0]
        raise UsageError(f"`{selector}` is not a step or rule. {hint} These have samples: {format_names(reasons, 50)}.")


def list_samples(release: Release, selector: str | None, is_edited: bool, max_count: int | None) -> Iterator[Document]:
    """The rules that `selector` matches share `max_count` equally."""
    manifest, groups = release.manifest, defaultdict[str, list[Sample]](list)
    store = _open_release_store(release) if manifest.get("samples") else release.store
    for sample in read_samples(store, manifest):
        if (sample.before is not None) == is_edited:
            groups[sample.reason].append(sample)
    reasons = list(groups)
    if selector:
        _check_selector(manifest, selector, reasons)
    reasons = [reason for reason in reasons if _is_selected(reason, selector)]
    if not reasons:
        log.info("There are no such samples.")
    interleaved = interleave_samples(groups[reason] for reason in reasons)
    samples = islice(interleaved, max(DEFAULT_COUNT, len(reasons)) if max_count is None else max_count)
    for sample in sorted(samples, key=lambda sample: reasons.index(sample.reason)):
        yield describe_sample(sample, manifest)
