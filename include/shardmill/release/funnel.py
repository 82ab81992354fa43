"""The records that each rule removes, from those that were read to those that were published."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from shardmill.release.manifest import Manifest, list_steps
from shardmill.release.samples import EMPTY_RULE

#: By the key in `counts.dropped`.
DROP_REASON_LABELS = {
    "empty": "empty text",
    "drift": "shards excluded for drift",
    "where": "not matching where",
    "duplicate": "duplicates",
    "near_duplicate": "near-duplicates",
    "subset": "outside the subset",
    "held_out": "also in a held-out split",
}


class FunnelRow(NamedTuple):
    label: str
    removed: int
    remaining: int
    #: The `Sample.reason` of the rule's samples, `quarantined`, or else the key in `counts.dropped`.
    reason: str


def _list_removed_counts(manifest: Manifest) -> Iterator[tuple[str, int, str]]:
    """Yield each label, count and reason. The oldest manifests have no steps, and no counts by rule."""
    dropped, labels = Counter(manifest["counts"]["dropped"]), DROP_REASON_LABELS
    by_rule, emptied = manifest.get("dropped_by_rule", {}), manifest.get("emptied_by_step", {})
    yield "quarantined", manifest["counts"]["quarantined"], "quarantined"
    yield labels["empty"], dropped["empty"] - sum(emptied.values()), "empty"
    yield labels["drift"], dropped["drift"], "drift"
    for name, _, settings in list_steps(manifest):
        # A step's settings are in the order in which its rules apply.
        keys, counts = list(settings), by_rule.get(name, {})
        for rule in sorted(counts, key=lambda rule: keys.index(rule) if rule in keys else len(keys)):
            yield f"{name}.{rule}", counts[rule], f"{name}.{rule}"
        yield f"left blank by {name}", emptied.get(name, 0), f"{name}.{EMPTY_RULE}"
    is_named = isinstance(manifest["settings"]["where"], dict)
    for rule, count in by_rule.get("where", {}).items():
        yield f"where.{rule}" if is_named else labels["where"], count, f"where.{rule}"
    if "where" not in by_rule:
        yield labels["where"], dropped["where"], "where"
    for reason in ("duplicate", "near_duplicate", "subset", "held_out"):
        yield labels[reason], dropped[reason], reason


def compute_funnel(manifest: Manifest) -> list[FunnelRow]:
    """Return a row for each rule that removes records, in the order in which the rules apply."""
    rows, remaining = [], manifest["counts"]["read"]
    for label, removed, reason in _list_removed_counts(manifest):
        if removed:
            remaining -= removed
            rows.append(FunnelRow(label, removed, remaining, reason))
    return rows
