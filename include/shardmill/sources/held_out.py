"""Rejects a `source.uri` that puts training files and held-out files in one split."""

import json

from shardmill.common.errors import UsageError, format_names
from shardmill.common.locations import redact_secrets
from shardmill.config.sections import SourceSettings
from shardmill.sources.patterns import matches_any_glob
from shardmill.sources.split_names import classify_files, get_distinct_names, get_named_splits, propose_splits

MAX_PROPOSED_PATTERNS = 20


def check_split_names(settings: SourceSettings, partition: str, uri_groups: dict[str, list[list[str]]]) -> set[str]:
    """Return the URIs with held-out names that `train` and another split both match, and that go to the latter.

    `uri_groups` maps each split to the URIs of each of its patterns.
    """
    other_uris = {uri for split, groups in uri_groups.items() if split != "train" for uris in groups for uri in uris}
    reassigned_uris = set()
    for split, groups in uri_groups.items():
        if get_named_splits(split) - {"train"}:
            _reject_training_files(split, groups)
            continue
        names = get_distinct_names(groups)
        held_out_uris = {uri for uri, splits in classify_files(names).items() if splits - {"train"}}
        accepted_uris = {uri for uri in held_out_uris if matches_any_glob(uri, settings.not_held_out)}
        if split == "train":
            reassigned_uris = (held_out_uris - accepted_uris) & other_uris
            accepted_uris |= reassigned_uris
        if rejected_names := sorted(names[uri] for uri in held_out_uris - accepted_uris):
            globs = [*settings.not_held_out, *rejected_names] if len(rejected_names) <= MAX_PROPOSED_PATTERNS else ["*"]
            raise UsageError(
                f"source.uri: the split {split} has held-out names among other shards "
                f"({format_names(rejected_names, 5)}), so a model could train on its test set.\n"
                f"{_advise_separation(settings, split, partition, names, accepted_uris)}"
                f"If they are all training data, set source.not_held_out to {_format_value(globs)}\n"
                "To skip them, use source.exclude."
            )
    return reassigned_uris


def _reject_training_files(split: str, uri_groups: list[list[str]]) -> None:
    for uris in uri_groups:
        for uri, splits in classify_files(get_distinct_names([uris])).items():
            if splits == {"train"}:
                raise UsageError(
                    f"source.uri: puts {uri} in the split {split}, among files with other names. "
                    "Narrow the pattern; or, if the file belongs there, give it a pattern of its own."
                )


def _advise_separation(
    settings: SourceSettings, split: str, partition: str, names: dict[str, str], accepted_uris: set[str]
) -> str:
    proposal = propose_splits(names, accepted_uris)
    if not proposal.held_out_patterns:
        return ""
    patterns = {name: list(map(redact_secrets, items)) for name, items in settings.uri.items()}
    if not proposal.has_training_files:
        del patterns[split]
    for name, items in proposal.held_out_patterns.items():
        templates = [item.replace(partition, "{partition}") if settings.is_partitioned else item for item in items]
        patterns[name] = [*patterns.get(name, []), *templates]
    if split != "train" or sum(map(len, patterns.values())) > MAX_PROPOSED_PATTERNS:
        return "To separate them, give source.uri one pattern per split, as `shardmill init` proposes.\n"
    advice = f"To separate them, set source.uri to {_format_value(patterns)}\n"
    if proposal.ambiguous_names:
        globs = [*settings.not_held_out, *proposal.ambiguous_names[:MAX_PROPOSED_PATTERNS]]
        advice += f"and, for the training files among them, set source.not_held_out to {_format_value(globs)}\n"
    return advice


def _format_value(value: object) -> str:
    """JSON is also YAML."""
    return json.dumps(value, ensure_ascii=False)
