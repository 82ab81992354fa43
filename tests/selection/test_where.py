import subprocess
import sys

import duckdb
import pytest

from shardmill.common.errors import DataError, UsageError
from shardmill.selection.determinism import DeterminismChecker

SCHEMA = {"fields": {"url": "string", "age": "int?", "tags": "json?", "date": "string?"}}


@pytest.fixture(autouse=True)
def shard(project):
    project.write_shard(
        "a.jsonl",
        [
            {"text": "a", "url": "x.edu/1", "age": 3, "tags": {"k": 1}, "date": "2024-02-20T21:00:00Z"},
            {"text": "b", "url": "y.com"},
        ],
    )


@pytest.mark.parametrize(
    "where",
    [
        "url LIKE '%.edu%' -- schools",
        "regexp_matches(url, '\\.edu/')",
        "age != 4",
        "age IN (1, 3) AND NOT url = ''",
        "(tags->>'k') = '1'",
        "date::TIMESTAMP >= '2024-01-01'",
        "CASE WHEN age IS NULL THEN false ELSE true END",
        "split_part(url, '/', 2) = '1' AND nullif(age, 0) = 3",
        "list_sum(list_reverse(list_append([1], age))) = 4",
        "date_add(date::DATE, INTERVAL 1 DAY) = DATE '2024-02-21'",
        "age(date::TIMESTAMP, TIMESTAMP '2023-01-01') > INTERVAL 1 YEAR",
        "hour(date::TIMESTAMPTZ AT TIME ZONE 'Europe/Paris') = 22",
    ],
)
def test_condition_keeps_the_rows_for_which_it_is_true(project, where):
    assert project.build_release(schema=SCHEMA, where=where).read_texts() == ["a"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("text LIKE '%a%'", "It can use age, date, tags, text_bytes, url"),
        ('url = "y.com"', "single quotes"),
        ("age >", "not a SQL condition"),
        ("age + 1", "must be true or false"),
        ("url IN (SELECT content FROM read_text('corpus.yaml'))", "cannot use subquery"),
        ("true FROM read_text('corpus.yaml')", "one condition"),
        ("true; COPY (SELECT 1) TO 'written.csv'", "where: "),
        ("random() < 0.5", "cannot use random"),
        ("date::DATE < current_date", "cannot use current_date"),
        ("date::DATE < now()", "cannot use now"),
        ("age > avg(age) OVER ()", "cannot use"),
        ("max(age) > 1", "cannot use max"),
        ("date::TIMESTAMP > ago(INTERVAL 1 YEAR)", "cannot use ago, which uses current_timestamp"),
        ("date::TIMESTAMP > system.main.AGO('1 year')", "cannot use ago"),
        ("date::TIMESTAMP > ('1 year').ago()", "cannot use ago"),
        ("date::TIMESTAMP > url.ago()", "cannot use ago"),
        ("[ago(x) FOR x IN ['1 year']][1] < date::TIMESTAMP", "cannot use ago"),
        ("invoke(lambda x: pg_postmaster_start_time() > x, date::TIMESTAMP)", "cannot use pg_postmaster_start_time"),
        ("age(date::TIMESTAMP) > INTERVAL 1 YEAR", "cannot use age"),
        ("(date::TIMESTAMP).age() > INTERVAL 1 YEAR", "cannot use age"),
        ("hour(TIMETZ '12:00:00+00' AT TIME ZONE 'Europe/Paris') = 13", "today's UTC offset"),
        ("[timezone(url, x::TIMETZ) FOR x IN [date]][1] IS NULL", "today's UTC offset"),
        ("json_serialize_plan('SELECT 1') = ''", "cannot use json_serialize_plan"),
        ("current_setting('threads') = 1", "cannot use current_setting"),
        ("version() = ''", "cannot use version"),
        ("list_aggregate([1], 'random') > 0", "random is not an aggregate"),
    ],
)
def test_invalid_or_unsafe_condition_is_rejected_at_plan_time(project, where, cause):
    with pytest.raises(UsageError, match=cause):
        project.build_release(schema=SCHEMA, where=where)
    assert not project.store.exists()


def test_condition_that_fails_on_a_value_names_the_shard(project):
    with pytest.raises(DataError, match=r"a\.jsonl: `where` failed: .*x\.edu"):
        project.build_release(schema=SCHEMA, where="url::INT > 1")


@pytest.mark.parametrize("where", ["score > 0.5", "meta.score > 0.5", "NOT score < 0.5"])
def test_nan_passes_no_threshold(project, where):
    scores = [0.9, 0.1, float("nan"), None]
    project.write_shard(
        "a.jsonl", [{"text": str(score), "score": score, "meta": score and {"score": score}} for score in scores]
    )
    schema = {"fields": {"score": "float?", "meta": {"score": "float?"}}}
    assert project.build_release(schema=schema, where=where).read_texts() == ["0.9"]


NONDETERMINISTIC_MACROS = {
    "clock": {"ago", "pg_conf_load_time", "pg_postmaster_start_time", "pg_sleep"},
    "session": {"current_catalog", "current_database", "current_query", "current_schema", "current_schemas"},
    "catalog": {"format_type", "get_block_size", "pg_get_constraintdef", "pg_get_viewdef"},
    "aggregate": {"geomean", "geometric_mean", "variant_group_array", "wavg", "weighted_avg"}
    | {"json_group_array", "json_group_object", "json_group_structure"},
    "unnest": {"generate_subscripts", "regexp_split_to_table"},
}


def test_only_macros_that_depend_on_more_than_the_row_are_rejected():
    connection = duckdb.connect()
    macros = connection.execute("SELECT function_name FROM duckdb_functions() WHERE function_type = 'macro'").fetchall()
    checker = DeterminismChecker(connection)
    rejected = {name for (name,) in macros if checker.find_violation(f'"{name}"(x)')}
    assert rejected == set().union(*NONDETERMINISTIC_MACROS.values())


@pytest.mark.parametrize("literal", ["now", "today", "yesterday", "tomorrow"])
@pytest.mark.parametrize("type_name", ["DATE", "TIME", "TIMETZ", "TIMESTAMP", "TIMESTAMPTZ"])
def test_duckdb_casts_no_string_to_the_current_time(literal, type_name):
    """PostgreSQL casts these literals to the current time. If DuckDB did, the checker would have to reject them."""
    assert duckdb.connect().execute(f"SELECT TRY_CAST('{literal}' AS {type_name}) IS NULL").fetchall() == [(True,)]


def test_sampling_aggregate_called_by_name_has_a_fixed_seed():
    query = "SELECT list_aggregate(range(100000), 'reservoir_quantile', 0.5, 10)"
    output = subprocess.check_output([sys.executable, "-c", f"import duckdb; print(duckdb.sql({query!r}).fetchall())"])
    assert output.decode().strip() == str(duckdb.connect().execute(query).fetchall())


def test_hash_function_returns_the_values_that_published_versions_depend_on():
    """If a DuckDB upgrade changes these, increment the `select` stage's version: `hash(url) % 10 = 0` changes too."""
    query = "SELECT hash('abc'), hash('a much longer string than twelve'), hash(42), hash(['a', 'b'])"
    expected = (1924864467101078684, 7648680673513443114, 7199933130570745587, 9526344952663840354)
    assert duckdb.connect().execute(query).fetchone() == expected
