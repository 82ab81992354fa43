"""Finds the constructs that make a SQL expression depend on more than its own row."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

#: SQL keywords that parse as column references and bind as function calls.
_KEYWORD_FUNCTION = re.compile(r"current_(catalog|date|schema|time|timestamp)|localtime(stamp)?")
#: DuckDB marks these as consistent or does not list them as scalar functions.
_UNMARKED_FUNCTIONS = {"getenv", "json_serialize_plan", "unlist", "unnest", "version"}
_FORBIDDEN_CLASSES = {"PARAMETER", "STAR", "SUBQUERY", "WINDOW"}
#: One consistent overload suffices: those for TIMESTAMPTZ are marked only for reading the locked TimeZone setting.
_FUNCTIONS_QUERY = """
    SELECT
        function_name,
        bool_and(stability <> 'CONSISTENT' OR function_type = 'aggregate'),
        list(macro_definition) FILTER (function_type = 'macro')
    FROM duckdb_functions()
    GROUP BY function_name
"""


def walk_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from walk_nodes(child)


def parse_expression(connection: duckdb.DuckDBPyConnection, expression: str) -> dict[str, Any]:
    """Return the syntax tree of `SELECT expression`."""
    (tree,) = connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}"]).fetchall()[0]
    return json.loads(tree)


class DeterminismChecker:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._forbidden_functions = set(_UNMARKED_FUNCTIONS)
        self._macro_definitions: dict[str, list[str]] = defaultdict(list)
        for name, is_forbidden, definitions in connection.execute(_FUNCTIONS_QUERY).fetchall():
            # `error` is marked volatile only to keep the optimizer from folding it.
            if is_forbidden and name != "error":
                self._forbidden_functions.add(name.lower())
            self._macro_definitions[name.lower()] += definitions or []

    def find_violation(self, expression: str, expanding: tuple[str, ...] = ()) -> str | None:
        """Describe the first forbidden construct in `expression`, or in a macro that it calls at any depth.

        `expanding` holds the macros being expanded, since one overload may call another.
        """
        for node in walk_nodes(parse_expression(self._connection, expression)["statements"]):
            name = node.get("function_name", "").lower()
            keyword = "".join(node.get("column_names", [])[:1]).lower()
            if _KEYWORD_FUNCTION.fullmatch(keyword):
                return keyword
            if name in self._forbidden_functions or node.get("class") in _FORBIDDEN_CLASSES:
                return name or node["class"].lower()
            if name == "age" and len(node["arguments"]) != 2:
                return "age, except as age(end, start)"
            for definition in self._macro_definitions[name] if name not in expanding else ():
                if violation := self.find_violation(definition, (*expanding, name)):
                    return f"{name}, which uses {violation}"
        return None

    def find_bound_violation(self, expression: str, table_name: str) -> str | None:
        """Describe a forbidden overload, which only the column types of `table_name` reveal."""
        tree = parse_expression(self._connection, f"{expression}\nFROM {table_name}")
        # The binder would fold a call with constant arguments, so make each call's first argument volatile.
        for call in [node for node in walk_nodes(tree) if node.get("function_name", "").lower() == "timezone"]:
            for argument in call["arguments"][:1]:
                (statement,) = parse_expression(self._connection, "CASE WHEN random() > 0 THEN NULL END")["statements"]
                (wrapper,) = statement["node"]["select_list"]
                wrapper["case_checks"][0]["then_expr"], argument["expression"] = argument["expression"], wrapper
        query = "SELECT json_serialize_plan(json_deserialize_sql(?::JSON), optimize := false)"
        (plan,) = self._connection.execute(query, [json.dumps(tree)]).fetchall()[0]
        for node in walk_nodes(json.loads(plan)):
            if node.get("qname", {}).get("path", [])[-1:] != ["timezone"]:
                continue
            if [argument["id"] for argument in node["arguments"]] == ["VARCHAR", "TIME WITH TIME ZONE"]:
                return "a named time zone on a time without a date, which takes today's UTC offset"
        return None
