"""The page of the samples of a release's dropped and edited documents."""

import re
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from shardmill.common.errors import NotFoundError, format_names
from shardmill.release.funnel import compute_funnel
from shardmill.release.manifest import Manifest, list_steps
from shardmill.release.samples import EDITED_RULE, Sample, describe_sample, read_samples
from shardmill_airflow.catalog.access import RequestedRelease, is_readable
from shardmill_airflow.catalog.paging import RequestedPage
from shardmill_airflow.catalog.rendering import render_page

SAMPLES_PER_PAGE = 10
#: The reasons in the funnel that have no samples.
_UNSAMPLED_REASONS = "quarantined", "empty", "drift", "held_out", "where"
_DEDUP_REASONS = "duplicate", "near_duplicate"

router = APIRouter(prefix="/{dag_id}/{partition}/{version}")


class SampleGroup(NamedTuple):
    #: The step, or the section of the corpus file.
    step: str
    rule: str
    document_count: int
    is_edit: bool


def list_sample_groups(manifest: Manifest) -> dict[str, SampleGroup]:
    """By the reason of their samples."""
    counts = {row.reason: row.removed for row in compute_funnel(manifest) if row.reason not in _UNSAMPLED_REASONS}
    edits = {f"{name}.{EDITED_RULE}": count for name, count in manifest.get("edited_by_step", {}).items()}
    ranks = {step["name"]: rank for rank, step in enumerate(manifest.get("steps", []))}
    groups = {}
    for reason, count in sorted(
        (counts | edits).items(), key=lambda pair: ranks.get(pair[0].split(".")[0], len(ranks))
    ):
        step, _, rule = (f"dedup.{reason}" if reason in _DEDUP_REASONS else reason).partition(".")
        groups[reason] = SampleGroup(step, rule, count, reason in edits)
    return groups if manifest.get("samples") else {}


def _get_rule_settings(manifest: Manifest, reason: str) -> tuple[str | None, Any]:
    """Return the type of the step that `reason` names, and the rule's threshold or condition. Each may be None."""
    (name, _, rule), settings = reason.partition("."), manifest["settings"]
    if name == "where":
        return None, settings["where"].get(rule) if isinstance(settings["where"], dict) else settings["where"]
    if reason == "near_duplicate":
        return None, f"a similarity of {manifest['dedup']['threshold']} or more"
    for step_name, step_type, step_settings in list_steps(manifest):
        if step_name == name:
            return step_type, step_settings.get(rule)
    return None, None


def _is_compared_signal(name: str, reason: str, threshold: Any) -> bool:
    """A step's signal is named after its rule: `min_words` compares `word_count`."""
    step, _, rule = reason.partition(".")
    if step == "where":
        return name in re.findall(r"[\w.]+", threshold)
    return bool(rule) and name.startswith(re.sub(r"^(min|max)_|s$", "", rule))


def _prepare_sample(sample: Sample, manifest: Manifest, threshold: Any, user: BaseUser) -> dict[str, Any]:
    signals = {
        name: float(f"{value:.5g}") if isinstance(value, float) else value for name, value in sample.signals.items()
    }
    compared = {name: value for name, value in signals.items() if _is_compared_signal(name, sample.reason, threshold)}
    description = describe_sample(sample, manifest) | {"signals": signals, "compared_signals": compared}
    # With `dedup.against`, the document that stayed may be another corpus's.
    if sample.kept_file and not is_readable(user, sample.kept_file[0].partition("/")[0]):
        description["kept"] = None
    return description


@router.get("/samples")
def show_samples(release: RequestedRelease, user: GetUserDep, pager: RequestedPage, reason: str = "") -> HTMLResponse:
    manifest, groups, samples = release.manifest, list_sample_groups(release.manifest), []
    if reason := reason or next(iter(groups), ""):
        if reason not in groups:
            raise NotFoundError(f"This release has no samples of {reason!r}. It has: {format_names(groups, 50)}.")
        remaining = dropwhile(lambda sample: sample.reason != reason, read_samples(release.corpus.store, manifest))
        samples = list(takewhile(lambda sample: sample.reason == reason, remaining))
    samples = samples[slice(*pager.select_range(len(samples), SAMPLES_PER_PAGE))]
    step_type, threshold = _get_rule_settings(manifest, reason)
    return render_page(
        "samples",
        release=release,
        groups=groups,
        reason=reason,
        step_type=step_type,
        threshold=threshold,
        samples=[_prepare_sample(sample, manifest, threshold, user) for sample in samples],
        pager=pager,
    )
