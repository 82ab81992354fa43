"""Compares a shard's fields with the declared fields or, if none are declared, with those of most shards."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from shardmill.common.errors import DataError, format_names
from shardmill.config.sections import SchemaSettings

#: Without declared fields, `on_drift: exclude` fails if it would drop more than this fraction of train's documents.
MAX_EXCLUDED_FRACTION = 0.75


class Drift(NamedTuple):
    field: str
    change: Literal["added", "missing"]


def compute_baseline(shards: Sequence[tuple[str, set[str]]]) -> set[str]:
    """Return the fields that more than half of train's shards have. `shards` has each one's split and extra fields.

    Held-out shards count only if there is no other, so that a few small files cannot outnumber train.
    """
    field_sets = [fields for split, fields in shards if split == "train"] or [fields for _, fields in shards]
    counts = Counter(name for fields in field_sets for name in fields)
    return {name for name, count in counts.items() if 2 * count > len(field_sets)}


def find_drift(schema: SchemaSettings, seen: set[str], extra: set[str], baseline: set[str]) -> list[Drift]:
    """`seen` is the shard's fields, and `extra` those in its `extra` column."""
    if schema.fields:
        added, missing = extra, {leaf.name for leaf in schema.leaf_fields} - seen
    else:
        added, missing = extra - baseline, baseline - extra
    return [*(Drift(name, "added") for name in sorted(added)), *(Drift(name, "missing") for name in sorted(missing))]


def violates_schema(schema: SchemaSettings, changes: list[Drift]) -> bool:
    """Return whether `on_drift` applies. Only an optional declared field can be missing, and that is allowed."""
    return any(drift.change == "added" or not schema.fields for drift in changes)


def describe_drift(changes: list[Drift]) -> str:
    fields = {change: [drift.field for drift in changes if drift.change == change] for change in ("added", "missing")}
    return "; ".join(f"{change} {format_names(names)}" for change, names in fields.items() if names)


def make_drift_error(uri: str, changes: list[Drift]) -> DataError:
    return DataError(
        f"{uri}: its fields drift ({describe_drift(changes)}), and schema.on_drift is fail. "
        "Declare them in schema.fields, or set on_drift to keep or exclude."
    )


def make_exclusion_error(uris: list[str], changes: list[Drift], excluded_count: int, total_count: int) -> DataError:
    return DataError(
        f"{format_names(uris, 5)}: schema.on_drift is exclude, and would drop {excluded_count:,} of the "
        f"{total_count:,} documents of train ({describe_drift(changes)}, compared with the fields that more than half "
        "of its shards have). Declare the expected fields in schema.fields, or set on_drift to keep."
    )


def check_required_fields(uri: str, schema: SchemaSettings, seen: set[str]) -> DataError | None:
    """For a shard with no valid record, return an error if `seen` lacks the text field or a required field."""
    missing = [leaf.name for leaf in schema.leaf_fields if not leaf.optional and leaf.name not in seen]
    missing_text = schema.text_selector.find_missing(seen)
    if not seen or not (missing_text or missing):
        return None
    if missing_text:
        subject = f"the text field `{'` or `'.join(missing_text)}`"
        hint = (
            "Correct schema.template" if schema.template else "Set schema.text to the field that contains the document"
        )
    else:
        subject, hint = f"the required field {format_names(missing)}", "Mark it optional with a ? after its type"
    return DataError(
        f"{uri}: no record has {subject}. Its fields are: {format_names(seen, 50)}. "
        f"{hint}, or list the shard under source.exclude."
    )
