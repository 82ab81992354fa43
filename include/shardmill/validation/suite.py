"""Builds a Great Expectations suite from the schema and the user's expectations, and runs it on a shard."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from shardmill.common.errors import UsageError, UsageErrorCollector
from shardmill.config.sections import SchemaSettings
from shardmill.config.setting_errors import suggest_name
from shardmill.formats.records import Records
from shardmill.validation import gx
from shardmill.validation.conform import FIELD_COLUMN, LINE_COLUMN, REASON_COLUMN, conform_records

# These evaluate each row independently, so their counts can be summed over a shard's parts.
_ROW_WISE = re.compile(
    r"expect_(column_value_lengths_.*|column_pair_values_.*|multicolumn_.*|select_column_values_.*"
    r"|column_values_to_(not_)?(match_.*|be_(between|in_set|null|\w+_parseable)))"
)
# A column's type follows from the schema. On a shard's records, these would depend on whether one has a null.
_TYPE_EXPECTATION = re.compile(r"expect_column_(type_to_be|values_to_be_(of_type|in_type_list))")
#: Followed by a field's name, it names a column that marks the records in which that field is invalid.
_ERROR_PREFIX = f"{FIELD_COLUMN}:"
_EXAMPLE_VALUES = {"string": "a", "int": 1, "float": 1.0, "bool": True, "json": {}}
#: Returns chunks of records with at least the named columns, each with its shard's index. The flag adds valid records.
type ChunkReader = Callable[[set[str], bool], Iterable[tuple[int, pa.Table]]]
#: Each expectation's result on one chunk.
type Response = list[dict[str, Any]]


class ExpectationResult(msgspec.Struct):
    title: str
    success: bool
    checked: int | None = None
    unexpected: int | None = None
    examples: list[str] = []
    observed: str | None = None
    error: str | None = None
    severity: str = "critical"

    @property
    def is_blocking(self) -> bool:
        """An expectation that could not run blocks the release, whatever its severity."""
        return not self.success and (self.severity == "critical" or bool(self.error))

    def __str__(self) -> str:
        examples = f", such as {', '.join(map(repr, self.examples))}" if self.examples else ""
        if self.error or self.checked is None:
            return self.error or f"observed {self.observed or 'no value'}{examples}"
        return f"{self.unexpected:,} of {self.checked:,} records are unexpected{examples}"


def _normalize_expectation(expectation: dict[str, Any]) -> dict[str, Any]:
    """Accept the arguments at the top level, or under `kwargs` as in Great Expectations' own files."""
    nested = expectation.get("kwargs")
    top_level = {key: value for key, value in expectation.items() if key != "kwargs"}
    arguments = {**top_level, **nested} if isinstance(nested, dict) else expectation
    return arguments | ({"severity": str(arguments["severity"]).lower()} if "severity" in arguments else {})


def _get_named_columns(expectation: dict[str, Any]) -> list[str]:
    names = [expectation.get(key) for key in ("column", "column_A", "column_B")]
    column_list = expectation.get("column_list")
    if not expectation["type"].startswith("expect_table") and isinstance(column_list, list):
        names += column_list
    return [str(name) for name in names if name is not None]


def _format_title(expectation: dict[str, Any]) -> str:
    arguments = (f"{key}={json.dumps(expectation[key], ensure_ascii=False)}" for key in expectation if key != "type")
    return f"{expectation['type']}({', '.join(arguments)})"


def _build_example(field_type: str | dict[str, Any]) -> Any:
    if isinstance(field_type, dict):
        return {name: _build_example(nested_type) for name, nested_type in field_type.items()}
    return _EXAMPLE_VALUES[field_type.rstrip("?")]


def flatten_table(table: pa.Table) -> pa.Table:
    """Convert nested fields to columns with dotted names."""
    while any(pa.types.is_struct(field_type) for field_type in table.schema.types):
        table = table.flatten()
    return table


def _select_columns(chunk: pa.Table, names: list[str]) -> pa.Table:
    chunk = flatten_table(chunk)

    def get_column(name: str) -> Any:
        if name != REASON_COLUMN and not name.startswith(_ERROR_PREFIX):
            return chunk[name]
        if REASON_COLUMN not in chunk.column_names:
            return pa.nulls(len(chunk), pa.float32())
        field = name.removeprefix(_ERROR_PREFIX)
        has_error = pc.is_valid(chunk[REASON_COLUMN]) if name == REASON_COLUMN else pc.equal(chunk[FIELD_COLUMN], field)
        return pc.if_else(has_error, pa.scalar(1, pa.float32()), None)

    return pa.table({name: get_column(name) for name in names})


class ExpectationSuite:
    def __init__(self, schema: SchemaSettings) -> None:
        self._schema = schema
        self._ledger_columns = [*(leaf.name for leaf in schema.leaf_fields), "text_bytes"]
        # Each built-in expectation checks a column that is null unless the record has that error.
        error_columns = {
            f"at most {schema.max_bad * 100:g}% of the records are bad": REASON_COLUMN,
            f"{schema.text_selector.title} is a string": f"{_ERROR_PREFIX}{schema.text_selector.title}",
        }
        for leaf in schema.leaf_fields:
            title = f"{leaf.name} is {'absent or ' if leaf.optional else ''}of type {leaf.type}"
            error_columns[title] = f"{_ERROR_PREFIX}{leaf.name}"
        template: dict[str, Any] = {"type": "expect_column_values_to_be_null", "mostly": round(1 - schema.max_bad, 12)}
        self._user_expectations = [_normalize_expectation(expectation) for expectation in schema.expectations]
        for index, expectation in enumerate(self._user_expectations):
            if not isinstance(expectation.get("type"), str):
                raise UsageError(f"schema.expectations, entry {index + 1}: needs a `type`.")
        self._builtin_count = len(error_columns)
        self._titles = [*error_columns, *map(_format_title, self._user_expectations)]
        builtin_expectations = [{**template, "column": column} for column in error_columns.values()]
        self._expectations = builtin_expectations + self._user_expectations

    @cached_property
    def _example_table(self) -> pa.Table:
        """One synthetic record with every column that an expectation can name."""
        record = {**_build_example(self._schema.fields), self._schema.text_selector.key: "a"}
        rows = conform_records(Records([record], [1], [b""]), self._schema)
        table = flatten_table(rows.ledger).append_column("text", rows.documents["text"])
        return table.select(["text", *self._ledger_columns])

    def check_expectations(self) -> None:
        """Run each of the user's expectations on a synthetic record, and raise for those that cannot run."""
        with UsageErrorCollector() as errors:
            for index, expectation in enumerate(self._user_expectations):
                with errors.collect_errors(f"schema.expectations, entry {index + 1} ({expectation['type']}): "):
                    self._check_expectation(expectation)

    def _check_expectation(self, expectation: dict[str, Any]) -> None:
        column_names = self._example_table.column_names
        for column in _get_named_columns(expectation):
            if column not in column_names:
                raise UsageError(f"`{column}` is not in schema.fields. {suggest_name(column, column_names)}")
        if self._get_scope(expectation) == "shard" and "text" in self._get_required_columns([expectation]):
            raise UsageError(
                "on `text`, only row-wise expectations can run, since a shard's text is never in memory at once. "
                "Use `text_bytes` for sizes and `dedup: exact` for duplicates."
            )
        result = gx.run_expectations([expectation], self._example_table)[0]
        # Parsers of dates and the like may correctly reject the synthetic value.
        if result["error"] and not re.search("parseable|strftime|json_schema", expectation["type"]):
            raise UsageError(result["error"])

    def _get_scope(self, expectation: dict[str, Any]) -> str:
        """Return its input: the column `types`, chunks of ledger `rows` or of `text`, or the ledger of the `shard`."""
        if _TYPE_EXPECTATION.fullmatch(expectation["type"]):
            return "types"
        if not _ROW_WISE.fullmatch(expectation["type"]):
            return "shard"
        return "text" if "text" in self._get_required_columns([expectation]) else "rows"

    def validate_shards(self, read_chunks: ChunkReader, document_counts: list[int]) -> list[list[ExpectationResult]]:
        """Return the results of one shard, or of each shard of a bundle."""
        indexes_by_scope: dict[str, list[int]] = {"builtin": list(range(self._builtin_count))}
        for index, expectation in enumerate(self._user_expectations, self._builtin_count):
            indexes_by_scope.setdefault(self._get_scope(expectation), []).append(index)
        results: list[dict[int, ExpectationResult]] = [{} for _ in document_counts]
        for scope, indexes in indexes_by_scope.items():
            responses: list[list[Response]] = [[] for _ in document_counts]
            expectations = [self._expectations[index] for index in indexes]
            for shard_index, response in self._run_scope(scope, expectations, read_chunks, document_counts):
                responses[shard_index].append(response)
            for position, index in enumerate(indexes):
                title, severity = self._titles[index], self._expectations[index].get("severity", "critical")
                for shard_results, items in zip(results, responses, strict=True):
                    partials = [ExpectationResult(title, **item[position], severity=severity) for item in items]
                    if partials:  # Otherwise the shard has no records.
                        shard_results[index] = self._merge_results(index, partials)
        return [[shard_results[index] for index in sorted(shard_results)] for shard_results in results]

    def _run_scope(
        self, scope: str, expectations: list[dict[str, Any]], read_chunks: ChunkReader, document_counts: list[int]
    ) -> Iterator[tuple[int, Response]]:
        """Yield each response with the index of its shard."""
        if scope == "types":
            yield from enumerate([gx.run_expectations(expectations, self._example_table)] * len(document_counts))
            return
        columns = self._get_required_columns(expectations)
        if scope == "builtin":  # Valid records have nulls in all of these columns, so one stands for the others.
            response = gx.run_expectations(expectations, _select_columns(self._example_table, columns))
            for index, count in enumerate(document_counts):
                if count:
                    yield index, [item | {"checked": item["checked"] and count} for item in response]
        chunks = read_chunks({*columns, LINE_COLUMN}, scope != "builtin")
        tables = ((index, _select_columns(chunk, [*columns, LINE_COLUMN])) for index, chunk in chunks)
        if scope == "shard":
            groups = groupby(sorted(tables, key=itemgetter(0)), itemgetter(0))
            tables = ((key, pa.concat_tables(map(itemgetter(1), items)).sort_by(LINE_COLUMN)) for key, items in groups)
        for index, table in tables:
            yield index, gx.run_expectations(expectations, table.drop_columns(LINE_COLUMN))

    def pool_results(self, results_by_shard: Sequence[Sequence[ExpectationResult]]) -> dict[int, ExpectationResult]:
        """Merge each row-wise expectation's results over several shards. The keys are the expectations' indexes."""
        groups = enumerate(zip(*results_by_shard, strict=True))
        return {index: self._merge_results(index, results) for index, results in groups if self.is_row_wise(index)}

    def is_row_wise(self, index: int) -> bool:
        return bool(_ROW_WISE.fullmatch(self._expectations[index]["type"]))

    def _get_required_columns(self, expectations: list[dict[str, Any]]) -> list[str]:
        names: list[str] = []
        for expectation in expectations:
            condition = str(expectation.get("row_condition", ""))
            named_columns = _get_named_columns(expectation)
            names += self._ledger_columns if condition or not named_columns else []
            names += [*named_columns, *re.findall(r"\btext\b", condition)]
        return list(dict.fromkeys(names))

    def _merge_results(self, index: int, results: Sequence[ExpectationResult]) -> ExpectationResult:
        examples = [item for result in results for item in result.examples][:3] if index >= self._builtin_count else []
        if len(results) == 1 or any(result.error or result.checked is None for result in results):
            return replace(min(results, key=lambda result: (not result.error, result.success)), examples=examples)
        checked = sum(result.checked or 0 for result in results)
        unexpected = sum(result.unexpected or 0 for result in results)
        success = not checked or (checked - unexpected) / checked >= float(self._expectations[index].get("mostly", 1))
        return replace(results[0], success=success, checked=checked, unexpected=unexpected, examples=examples)
