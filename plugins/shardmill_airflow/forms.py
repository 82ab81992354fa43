"""The trigger forms. Operators read their values as data, never as templates."""

from datetime import UTC, datetime
from typing import Any

from airflow.sdk import Context, Param

from shardmill.common.errors import UsageError
from shardmill.config.corpus import Corpus
from shardmill.config.sections import ScheduleSettings
from shardmill.config.setting_errors import suggest_name
from shardmill.config.settings import PARTITION_PATTERN
from shardmill.pipeline.partitions import get_partition
from shardmill_airflow.run_status import DATE_FORMAT_KEYWORD

TRIAL_FIELDS = ("max_files", "subset_size", "seed")
_TRIAL_SECTION = "Trial run: LATEST is not updated"
_POSITIVE_INTEGER = "An integer of 1 or more"
_MAX_SEED = 2**31 - 1
_INTEGER = r"([1-9][0-9]{0,2}(,[0-9]{3}){1,5}|[1-9](_?[0-9]){0,17})"
_COUNT_UNIT = "[kmgtpb]|bn|thousand|million|billion"
_BYTE_UNIT = "[kmgtp]i?b?|b|bytes"
_PERCENTAGE = r"(100(\.0+)?|[0-9]{0,2}(\.[0-9]+)?) ?%"
_MINI_SHARD_NAME = r"(?ai)^(?=.{1,200}\Z)\w[\w.-]*\.(zstd?|jsonl?|txt|[ct]sv|parquet)\Z"


def get_validated_params(context: Context, *extra_keys: str) -> dict[str, Any]:
    """Rejects unknown keys: Airflow accepts a misspelled one, and the run would continue with the default."""
    known_keys = [*context["dag"].params, *extra_keys]
    for key in context["dag_run"].conf or {}:
        if key not in known_keys:
            raise UsageError(f"The run's configuration has the unknown key `{key}`. {suggest_name(key, known_keys)}")
    return context["params"]


def make_param(default: Any, title: str, description: str, expected: str, rule: dict[str, Any], **schema: Any) -> Param:
    """A field whose value must match the JSON Schema `rule`. Any other is rejected with "`expected` was expected".

    Airflow shows the keyword that failed and its schema, which would be a regular expression if it were in `rule`.
    """
    return Param(default, description, schema={"if": rule, "else": {"const": expected}, "title": title, **schema})


def _make_trial_param(title: str, description: str, expected: str, rule: dict[str, Any], **schema: Any) -> Param:
    return make_param(None, title, description, expected, rule, section=_TRIAL_SECTION, **schema)


def _make_partition_param(schedule: ScheduleSettings | None) -> Param:
    """It is required only without a schedule: Airflow's backfill form also demands every required field."""
    expected = "A partition name of letters, digits and _ - . = that starts with a letter or digit"
    rule = {"type": "string", "pattern": rf"^{PARTITION_PATTERN}\Z"}
    if not schedule:
        description = "The partition to build: the value of {partition} in the corpus's source."
        return make_param(None, "Partition", description, expected, rule, type="string")
    description = (
        f"The partition to build, such as {get_partition(schedule, datetime(2024, 3, 4, tzinfo=UTC))}. If empty, the "
        "schedule's latest at the logical date. A backfill takes its partitions from its dates."
    )
    schema: dict[str, Any] = {"type": ["null", "string"], DATE_FORMAT_KEYWORD: schedule.partition}
    return make_param(None, "Partition", description, expected, rule | {"type": schema["type"]}, **schema)


def _make_size_param(corpus: Corpus) -> Param:
    unit = "tokens" if corpus.mix else corpus.subset.unit if corpus.subset else "documents"
    unit_pattern, examples = (_BYTE_UNIT, "500MB or 2GiB") if unit == "bytes" else (_COUNT_UNIT, "25000 or 10M")
    patterns = [_INTEGER, rf"({_INTEGER}|0)(\.[0-9]+)? ?({unit_pattern})"]
    expected = f"A number of {unit}, such as {examples}"
    if not corpus.mix:
        patterns.append(_PERCENTAGE)
        expected += ", or a percentage, such as 10%"
    pattern = rf"(?i)^(?=.*[1-9]) *({'|'.join(patterns)}) *\Z"
    # With these types in the field's own schema, Airflow would render a text area.
    rule = {"type": ["null", "string", "integer"], "pattern": pattern, "minimum": 1}
    return _make_trial_param(f"Subset size, in {unit}", f"{expected}.", expected, rule)


def make_corpus_form(corpus: Corpus) -> dict[str, Param]:
    integer: dict[str, Any] = {"type": ["null", "integer"]}
    form = {"partition": _make_partition_param(corpus.schedule)} if corpus.is_partitioned else {}
    if not corpus.mix:
        description, rule = "The maximum number of shards per split.", integer | {"minimum": 1}
        form["max_files"] = _make_trial_param("File limit", description, _POSITIVE_INTEGER, rule, **integer)
    form["subset_size"] = _make_size_param(corpus)
    description = "An integer. Samples another subset" + ("." if corpus.mix else "; without a subset, other files.")
    rule = integer | {"minimum": 0, "maximum": _MAX_SEED}
    form["seed"] = _make_trial_param("Seed", description, f"An integer from 0 to {_MAX_SEED}", rule, **integer)
    return form


def make_mini_shard_form() -> dict[str, Param]:
    source = "The location of one of a corpus's shards; or CORPUS or CORPUS/PARTITION, for its first shard"
    size_rule = {"type": "integer", "minimum": 1}
    return {
        "source": make_param(
            "demo", "Source", f"{source}.", source, {"type": "string", "pattern": r"\S"}, type="string"
        ),
        "records": make_param(
            100, "Size", "The number of records to copy.", _POSITIVE_INTEGER, size_rule, type="integer"
        ),
        "name": make_param(
            "mini.jsonl.zst",
            "Name",
            "The new file in the store's mini/ directory. For a Parquet source, end it with .parquet.",
            "A file name of letters, digits and _ - . that ends in .zst, .jsonl, .json, .txt, .csv, .tsv or .parquet",
            {"type": "string", "pattern": _MINI_SHARD_NAME},
            type="string",
        ),
    }
