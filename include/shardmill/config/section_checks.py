"""Checks of a corpus file's section against the valid sections above it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardmill.common.errors import format_names
from shardmill.common.locations import is_store_uri
from shardmill.config.dedup import DedupSettings
from shardmill.config.fields import PROVENANCE_COLUMN, RESERVED_COLUMNS
from shardmill.config.sections import PublishSettings, ScheduleSettings, SchemaSettings
from shardmill.config.setting_errors import SettingError, suggest_name
from shardmill.config.settings import NAME_PATTERN
from shardmill.config.steps import StepEntry
from shardmill.config.subset import SubsetSettings
from shardmill.config.user_code import ScorerSettings

#: `shardmill inspect --dropped` takes these in place of a step's name.
_RESERVED_STEP_NAMES = ("empty", "drift", "filter", "where", "duplicate", "near_duplicate", "subset")


def get_column_types(schema: SchemaSettings, steps: Iterable[StepEntry], scorers: Iterable[str]) -> dict[str, str]:
    """Return the type of each column that `where` and `subset.by` can use, by its dotted path."""
    tag_types = {f"{step.name}.{name}": value_type for step in steps for name, value_type in step.tag_types.items()}
    field_types = {leaf.name: leaf.type for leaf in schema.leaf_fields}
    return {**field_types, **tag_types, **dict.fromkeys(scorers, "float"), "text_bytes": "int"}


def has_mix(sections: dict[str, Any]) -> bool:
    """An invalid section is absent from `sections`, and an omitted one is None."""
    return sections.get("mix", True) is not None


def _list_column_names(sections: dict[str, Any]) -> list[str]:
    """In lower case, since SQL ignores case."""
    field_names = sections["schema_"].fields if "schema_" in sections else ()
    tag_names = [step.name for step in sections.get("steps", ()) if step.tag_types]
    return [name.lower() for name in (*RESERVED_COLUMNS, *field_names, *tag_names, *sections.get("scorers", ()))]


def _check_steps(steps: list[StepEntry], sections: dict[str, Any]) -> Iterator[SettingError]:
    column_names, step_names = _list_column_names(sections), set[str]()
    for index, step in enumerate(steps):
        key_path, name = (index, step.type), step.name.lower()
        if name in step_names:
            yield SettingError(f"an earlier step is named `{step.name}` too. Give one a `name`.", *key_path)
        elif name in _RESERVED_STEP_NAMES:
            yield SettingError(f"`{step.name}` is a reason in counts.dropped. Choose another.", *key_path, "name")
        elif step.tag_types and name in column_names:
            yield SettingError(f"there is already a column `{step.name}`. Give the step another `name`.", *key_path)
        step_names.add(name)
        for error in step.settings.check_schema(sections["schema_"]) if "schema_" in sections else ():
            yield SettingError(str(error), *key_path, *error.key_path)


def _check_scorers(scorers: dict[str, ScorerSettings], sections: dict[str, Any]) -> Iterator[SettingError]:
    column_names = _list_column_names(sections)
    for name in scorers:
        if name.lower() in column_names:
            yield SettingError("there is already a column of this name.", name)
        column_names.append(name.lower())


def _check_dedup(dedup: DedupSettings, sections: dict[str, Any]) -> Iterator[SettingError]:
    if dedup.uses_earlier and "source" in sections and not sections["source"].is_partitioned:
        yield SettingError("`earlier` means this corpus's partitions, and source.uri has no {partition}.", "against")


def _check_subset(subset: SubsetSettings, sections: dict[str, Any]) -> Iterator[SettingError]:
    if subset.by and {"schema_", "steps", "scorers"} <= sections.keys():
        columns = get_column_types(sections["schema_"], sections["steps"], sections["scorers"])
        if subset.by not in columns:
            hint = suggest_name(subset.by, columns)
            yield SettingError(f"`{subset.by}` is not in schema.fields or scorers. {hint}", "by")
        elif subset.method == "top" and columns[subset.by] not in ("int", "float"):
            yield SettingError("`top` ranks by a score, or by an int or float field.", "by")
    if subset.tokens and sections.get("tokenize", True) is None:
        yield SettingError("counting tokens needs tokenize.tokenizer.", "tokens")
    yield from _check_has_train(sections)


def _check_splits(splits: dict[str, float], sections: dict[str, Any]) -> Iterator[SettingError]:
    yield from _check_has_train(sections)
    fractions = {name: fraction for name, fraction in splits.items() if name != "train"}
    for name, fraction in fractions.items():
        if "source" in sections and name in sections["source"].uri:
            yield SettingError("source.uri already has this split.", name)
        if not fraction:
            yield SettingError("must be more than 0.", name)
    remainder = round(1 - sum(fractions.values()), 9)
    if remainder <= 0 or round(splits.get("train", remainder), 9) != remainder:
        yield SettingError("the fractions must add up to 100%, with a remainder of more than 0 for train.")


def _check_has_train(sections: dict[str, Any]) -> Iterator[SettingError]:
    if "source" in sections and "train" not in sections["source"].uri:
        yield SettingError("`subset` and `splits` apply to the train split, and source.uri has none.")


def _check_publish(publish: PublishSettings, sections: dict[str, Any]) -> Iterator[SettingError]:
    if sections.get("tokenize", True) is None and (token_formats := set(publish.formats) - {"text", "jsonl"}):
        yield SettingError(f"{format_names(token_formats)} needs tokenize.tokenizer.", "formats")
    if publish.provenance and has_mix(sections):
        yield SettingError("not allowed beside `mix`, whose rows name their source in `mix_source`.", "provenance")
    if publish.provenance and PROVENANCE_COLUMN in _list_column_names(sections):
        yield SettingError(f"there is already a column `{PROVENANCE_COLUMN}`. Rename that one.", "provenance")


def _check_store(store: str, sections: dict[str, Any]) -> Iterator[SettingError]:
    if not is_store_uri(store):
        yield SettingError("must be a directory, az://container/path or s3://bucket/path.")


def _check_schedule(schedule: ScheduleSettings, sections: dict[str, Any]) -> Iterator[SettingError]:
    if schedule.is_on_update:
        yield from _check_on_update(sections)
    elif (origin := sections.get("mix", False) or sections.get("source")) and "mix" in sections:
        key = "a source's release" if sections["mix"] else "source.uri"
        if bool(schedule.partition) != origin.is_partitioned:
            yield SettingError(f"schedule.partition and {{partition}} in {key} must be set together.")


def _check_on_update(sections: dict[str, Any]) -> Iterator[SettingError]:
    if not has_mix(sections):
        yield SettingError("`on_update` follows the sources of `mix`. Without one, write a cron expression.")
    elif mix := sections.get("mix"):
        if mix.is_partitioned:
            yield SettingError("`on_update` names no partition. With {partition}, use `cron` and `partition`.")
        elif not mix.corpus_names or not all(re.fullmatch(NAME_PATTERN, name) for name in mix.corpus_names):
            yield SettingError(
                "`on_update` follows each source of the form STORE/releases/NAME/PARTITION. "
                "It needs at least one, and no wildcard in NAME."
            )


#: Each check takes a section, and the valid sections above it by name.
SECTION_CHECKS: dict[str, Callable[[Any, dict[str, Any]], Iterator[SettingError]]] = {
    "steps": _check_steps,
    "scorers": _check_scorers,
    "dedup": _check_dedup,
    "subset": _check_subset,
    "splits": _check_splits,
    "publish": _check_publish,
    "store": _check_store,
    "schedule": _check_schedule,
}
