"""`where`: SQL conditions on one ledger row, evaluated in a sandbox."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.common.errors import DataError, UsageError, format_names
from shardmill.config.corpus import Corpus
from shardmill.curation.chain import make_tag_type
from shardmill.selection.determinism import DeterminismChecker, parse_expression
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN, make_empty_rows

if TYPE_CHECKING:  # A corpus without `where` saves the import.
    import duckdb

#: A database that reads no file, loads no extension, and whose configuration is locked.
SANDBOX_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nLINE")[0].split()).partition("Candidate bindings")[0].strip()


def replace_nan_with_null(column: pa.Array) -> pa.Array:
    """NaN stands for a missing number, but DuckDB sorts it above every other."""
    if pa.types.is_struct(column.type):
        children = list(map(replace_nan_with_null, column.flatten()))
        return pa.StructArray.from_arrays(children, fields=list(column.type), mask=column.is_null())
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def create_conditions(corpus: Corpus) -> list[Condition]:
    """Return one for each rule of `where`, in their order."""
    if not corpus.where:
        return []
    import duckdb

    connection = duckdb.connect(config={**SANDBOX_CONFIG, "threads": 1, "temp_directory": ""})
    connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    is_named = isinstance(corpus.where, dict)
    rules = corpus.where_rules.items()
    return [Condition(name, f"where.{name}" if is_named else "where", text, connection) for name, text in rules]


def append_scores(ledger: pa.Table, names: list[str], scores: Iterable[NDArray[np.generic]]) -> pa.Table:
    for name, values in zip(names, scores, strict=True):
        ledger = ledger.append_column(name, pa.array(values))
    return ledger


def find_failed_rules(conditions: list[Condition], ledger: pa.Table, uri: str) -> NDArray[np.int32]:
    """Return each row's first failed condition, or -1. A condition sees only the rows that passed those before it."""
    failed_rules, rows = np.full(len(ledger), -1, np.int32), np.arange(len(ledger))
    for index, condition in enumerate(conditions):
        mask = condition.compute_mask(ledger, uri)
        failed_rules[rows[~mask]] = index
        rows, ledger = rows[mask], ledger.filter(mask)
    return failed_rules


class Condition:
    def __init__(self, name: str, key: str, expression: str, connection: duckdb.DuckDBPyConnection) -> None:
        """`key` locates it in the corpus file, for messages."""
        self.name, self._key, self._expression, self._connection = name, key, expression, connection

    def check_expression(self, corpus: Corpus) -> None:
        """Reject a condition that is invalid, or whose result could depend on anything but its row."""
        import duckdb

        ledger = make_empty_rows(corpus.schema_).ledger
        tag_types = {entry.name: make_tag_type(entry) for entry in corpus.steps if entry.tag_types}
        for name, column_type in (tag_types | dict.fromkeys(corpus.scorers, pa.float64())).items():
            ledger = ledger.append_column(name, pa.array([], column_type))
        self._check_step_references(corpus)
        try:
            self._check_syntax(self._expression)
            self._check_determinism(self._expression, ledger)
            result_type = self._evaluate_rows(ledger).type
        except duckdb.Error as error:
            columns = format_names(corpus.column_types, 50)
            raise UsageError(
                f"{self._key}: {_summarize_error(error)} It can use {columns}; declare others in schema.fields. "
                "Text goes in 'single quotes'."
            ) from None
        if result_type != pa.bool_():
            cause = f"has the type {result_type}, and must be true or false, as in `text_bytes > 200`"
            raise UsageError(f"{self._key}: {cause}.")

    def _check_step_references(self, corpus: Corpus) -> None:
        """SQL accepts some of these mistakes, and then drops the wrong rows or fails after the steps have run."""
        code = re.sub(r"'[^']*'", "''", self._expression).replace('"', "")
        other_columns = {name.lower() for name in (*corpus.schema_.fields, *corpus.scorers)}
        for entry in corpus.steps:
            name, prefix = entry.name, rf"(?i)(?<![\w.]){entry.name}"
            if name.lower() in other_columns:
                continue
            if not entry.tag_types and re.search(rf"{prefix}\.", code):
                hint = f"`{name}` is a column only if that step is a filter with `action: tag`."
            elif entry.tag_types and re.search(rf"{prefix}\s*([=<>!]|\b(NOT\s+)?(IN|LIKE)\b)", code):
                hint = f"compare one of {format_names(f'{name}.{field}' for field in entry.tag_types)}."
            elif re.search(rf"{prefix}\.reason\s*(!=|<>|\bNOT\b)", code) and not re.search(
                rf"{prefix}\.reason\s+IS\s+(NOT\s+)?NULL", code
            ):
                hint = (
                    f"{name}.reason is null for a document that passes, so this comparison would drop it. "
                    f"Use IS DISTINCT FROM, or combine it with `{name}.reason IS NULL` or `IS NOT NULL`."
                )
            else:
                continue
            raise UsageError(f"{self._key}: {hint}")

    def _check_syntax(self, expression: str) -> None:
        tree = parse_expression(self._connection, expression)
        if tree["error"]:
            raise UsageError(f"{self._key}: not a SQL condition: {tree['error_message']}.")

        def get_structure(parsed: dict[str, Any]) -> list[Any]:
            selects = [statement["node"] for statement in parsed["statements"]]
            return [{**select, "select_list": len(select.get("select_list", []))} for select in selects]

        if get_structure(tree) != get_structure(parse_expression(self._connection, "1")):
            raise UsageError(f"{self._key}: must be one condition, with no other SQL around it.")

    def _check_determinism(self, expression: str, ledger: pa.Table) -> None:
        checker = DeterminismChecker(self._connection)
        # A plan that scans an Arrow table cannot be serialized.
        self._connection.from_arrow(ledger).create("empty_ledger")
        try:
            violation = checker.find_violation(expression) or checker.find_bound_violation(expression, "empty_ledger")
        finally:
            self._connection.execute("DROP TABLE empty_ledger")
        if violation:
            raise UsageError(
                f"{self._key}: cannot use {violation}: the result must depend on the row alone, for reproducibility. "
                "Write a date as a literal, such as DATE '2025-01-31'. To sample, use `subset`."
            )

    def _evaluate_rows(self, ledger: pa.Table) -> pa.ChunkedArray:
        import duckdb

        names = [name for name in ledger.column_names if name not in (LINE_COLUMN, HASH_COLUMN)]
        columns = {name: replace_nan_with_null(ledger[name].combine_chunks()) for name in names}
        rows = self._connection.from_arrow(pa.table(columns))
        results = rows.select(duckdb.SQLExpression(self._expression)).to_arrow_table().column(0)
        if len(results) != len(ledger):
            raise UsageError(f"{self._key}: must return one value for each row.")
        return results

    def compute_mask(self, ledger: pa.Table, uri: str) -> NDArray[np.bool_]:
        """As in SQL, a row whose result is null is not kept."""
        import duckdb

        try:
            return self._evaluate_rows(ledger).fill_null(False).to_numpy()
        except duckdb.Error as error:
            raise DataError(f"{uri}: `{self._key}` failed: {_summarize_error(error)}") from None
