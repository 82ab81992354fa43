"""An expectation's result covers the entire shard, for any number of parts."""

import math

import pytest

from shardmill.common.errors import DataError, UsageError
from tests.support.data import encode_jsonl
from tests.support.small_blocks import use_small_blocks

FIELDS = {"id": "int", "meta": {"set": "string", "year": "int?"}}
RECORDS = [
    {"text": f"document {index} " + "x" * 80, "id": index, "meta": {"set": "Web", "year": index or None}}
    for index in range(200)
]


@pytest.fixture(params=["one part", "many parts"])
def run_expectation(request, project):
    def build_and_get_result(records, expectation, extra_lines=b""):
        project.write_shard("a.jsonl", encode_jsonl(records) + extra_lines)
        with use_small_blocks(*((10**6, 10**6) if request.param == "one part" else ())):
            release = project.build_release(schema={"fields": FIELDS, "expectations": [expectation]})
        return release.manifest["expectations"][-1]

    return build_and_get_result


@pytest.mark.parametrize(
    "expectation",
    [
        {"type": "expect_column_values_to_be_between", "column": "id", "min_value": 10},
        {"type": "expect_column_values_to_not_match_regex", "column": "text", "regex": r"document \d (?=x)"},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "text_bytes", "min_value": 92}},
    ],
    ids=["field", "text", "size"],
)
def test_row_wise_counts_are_summed_over_the_shard(run_expectation, expectation):
    """All ten unexpected records are in the first part, which alone would fail."""
    result = run_expectation(RECORDS, {**expectation, "mostly": 0.95})
    assert (result["checked"], result["unexpected"]) == (200, 10)
    with pytest.raises(DataError, match="10 of 200 records are unexpected"):
        run_expectation(RECORDS, {**expectation, "mostly": 0.96})


def test_uniqueness_is_evaluated_across_parts(run_expectation):
    unique = {"type": "expect_column_values_to_be_unique", "column": "id"}
    assert run_expectation(RECORDS, unique)["unexpected"] == 0
    with pytest.raises(DataError, match="2 of 201 records are unexpected, such as '0'"):
        run_expectation([*RECORDS, RECORDS[0]], unique)


@pytest.mark.parametrize(
    ("expectation", "observed"),
    [
        (
            {"type": "expect_column_mean_to_be_between", "column": "meta.year", "min_value": 100, "max_value": 100},
            "100.0",
        ),
        ({"type": "expect_table_row_count_to_equal", "value": 200}, "200"),
    ],
)
def test_aggregate_covers_the_entire_shard(run_expectation, expectation, observed):
    assert run_expectation(RECORDS, expectation)["observed"] == [observed]


def test_distribution_is_compared_with_the_expected_one(run_expectation):
    """This expectation needs scipy.stats, which is imported lazily."""
    expectation = {
        "type": "expect_column_kl_divergence_to_be_less_than",
        "column": "meta.set",
        "partition_object": {"values": ["Web", "Code"], "weights": [0.5, 0.5]},
    }
    (observed,) = run_expectation(RECORDS, {**expectation, "threshold": 0.7})["observed"]
    assert float(observed) == pytest.approx(math.log(2))
    with pytest.raises(DataError, match=r"observed 0\.693"):
        run_expectation(RECORDS, {**expectation, "threshold": 0.6})


@pytest.mark.parametrize(
    ("column", "type_name"), [("id", "int"), ("meta.year", "int"), ("meta.set", "str"), ("text", "str")]
)
def test_columns_have_their_declared_types(run_expectation, column, type_name):
    expectation = {"type": "expect_column_values_to_be_of_type", "column": column, "type_": type_name}
    assert run_expectation(RECORDS, expectation)["success"]


@pytest.mark.parametrize("column", ["text", "id"])
def test_expectation_includes_quarantined_records(run_expectation, column):
    expectation = {"type": "expect_column_values_to_not_be_null", "column": column}
    with pytest.raises(DataError, match="1 of 201 records are unexpected"):
        run_expectation(RECORDS, expectation, b'{"meta": {"set": "a"}}\n')


def test_duplicate_expectations_with_row_conditions_each_get_a_result(project):
    project.write_shard("a.jsonl", RECORDS)
    max_size = {"type": "expect_column_values_to_be_between", "column": "text_bytes", "max_value": 91}
    conditional = {**max_size, "row_condition": "id < 10", "condition_parser": "pandas"}
    release = project.build_release(schema={"fields": FIELDS, "expectations": [conditional] * 2})
    results = release.manifest["expectations"]
    assert [(result["checked"], result["unexpected"]) for result in results[-2:]] == [(10, 0)] * 2


@pytest.mark.parametrize(
    ("expectation", "cause"),
    [
        ({"type": "expect_column_values_to_be_unique", "column": "text"}, "only row-wise expectations"),
        ({"type": "expect_column_values_to_be_nice", "column": "id"}, "not found"),
        ({"type": "expect_column_values_to_be_null", "column": "meta.sett"}, "Did you mean `meta.set`"),
        ({"type": "expect_column_values_to_be_between", "column": "id", "min": 1}, "min"),
        ({"type": "expect_column_values_to_be_between", "column": "meta.set", "min_value": 1}, "entry 1"),
        ({"column": "id"}, "needs a `type`"),
    ],
)
def test_expectation_that_cannot_run_is_rejected_at_plan_time(project, expectation, cause):
    project.write_shard("a.jsonl", RECORDS)
    with pytest.raises(UsageError, match=cause):
        project.build_release(schema={"fields": FIELDS, "expectations": [expectation]})
    assert not project.store.exists()


BROKEN_LINE = b"oops\n"


@pytest.mark.parametrize("extra_lines", [b"", BROKEN_LINE], ids=["clean", "broken line"])
@pytest.mark.parametrize(
    ("column", "type_name", "expected"),
    [
        ("id", "int64", True),
        ("year", "int", True),
        ("id", "object", False),
        ("flag", "int", False),
        ("flag", "bool", True),
    ],
)
def test_type_expectation_does_not_depend_on_nulls(project, extra_lines, column, type_name, expected):
    records = [{"text": "a", "id": 1, "flag": True, "year": index or None} for index in range(200)]
    project.write_shard("a.jsonl", encode_jsonl(records) + extra_lines)
    expectations = [
        {"type": "expect_column_values_to_be_of_type", "column": column, "type_": type_name, "severity": "info"},
        {
            "type": "expect_column_values_to_be_in_type_list",
            "column": column,
            "type_list": [type_name],
            "severity": "info",
        },
    ]
    release = project.build_release(
        schema={"fields": {"id": "int", "flag": "bool", "year": "int?"}, "expectations": expectations}
    )
    assert [result["success"] for result in release.manifest["expectations"][-2:]] == [expected] * 2


def test_int_columns_with_nulls_keep_their_exact_values(project):
    large_id = 2**60 + 1
    records = [{"text": "a", "id": large_id + index, "year": index or None, "none": None} for index in range(200)]
    project.write_shard("a.jsonl", encode_jsonl(records) + BROKEN_LINE)
    passing = [
        {"type": "expect_column_values_to_be_unique", "column": "id"},
        {"type": "expect_column_values_to_be_between", "column": "id", "min_value": large_id},
        {"type": "expect_column_values_to_be_between", "column": "none", "min_value": 1},
        {"type": "expect_column_values_to_be_increasing", "column": "year"},
        {"type": "expect_column_stdev_to_be_between", "column": "year", "min_value": 57, "max_value": 58},
        {"type": "expect_column_median_to_be_between", "column": "year", "min_value": 100, "max_value": 100},
        {
            "type": "expect_column_value_z_scores_to_be_less_than",
            "column": "year",
            "threshold": 2,
            "double_sided": True,
        },
        {
            "type": "expect_column_quantile_values_to_be_between",
            "column": "year",
            "quantile_ranges": {"quantiles": [0.5], "value_ranges": [[99, 101]]},
        },
    ]
    pair = {"type": "expect_column_pair_values_a_to_be_greater_than_b", "column_A": "id", "column_B": "year"}
    conditional = {"type": "expect_column_values_to_be_null", "column": "id", "condition_parser": "pandas"}
    with_counts = [
        {**pair, "ignore_row_if": "either_value_is_missing"},
        {**pair, "severity": "info"},
        {**conditional, "row_condition": "year > 189", "severity": "info"},
    ]
    schema = {"fields": {"id": "int", "year": "int?", "none": "int?"}, "expectations": passing + with_counts}
    results = project.build_release(schema=schema).manifest["expectations"]
    assert all(result["success"] for result in results[:-2])
    assert [result["unexpected"] for result in results[-3:]] == [0, 1, 10]


@pytest.mark.parametrize("severity", ["warning", "info"])
def test_failure_below_critical_severity_is_reported_and_published(project, caplog, severity):
    project.write_shard("a.jsonl", RECORDS[:100])
    project.write_shard("b.jsonl", RECORDS[100:])
    expectation = {"type": "expect_column_values_to_be_between", "column": "id", "min_value": 10}
    release = project.build_release(
        schema={"fields": FIELDS, "expectations": [{**expectation, "severity": severity.title()}]}
    )
    expected = {"success": False, "severity": severity, "failed_shards": 1, "unexpected": 10}
    assert release.manifest["expectations"][-1].items() >= expected.items()
    assert release.counts["published"] == 200
    assert f"{severity}: {project.raw_directory}/a.jsonl fails" in caplog.text
    assert f"{severity}: failed in 1 of 2 shards" in (release.path / "report.html").read_text()
    assert "failed in 1 shards" in project.run_command("show", release.path).stdout
    with pytest.raises(DataError, match="10 of 100 records"):
        project.build_release(schema={"fields": FIELDS, "expectations": [{**expectation, "severity": "critical"}]})


@pytest.mark.parametrize(
    ("comparison", "value_set", "observed", "example"),
    [
        ("be_in_set", ["web"], "1 unexpected", "forum"),
        ("contain_set", ["web", "books"], "1 missing", "books"),
        ("equal_set", ["web", "books"], "1 missing, 1 unexpected", "forum"),
    ],
)
def test_failed_distinct_values_are_counted_and_only_logged(project, caplog, comparison, value_set, observed, example):
    project.write_shard("a.jsonl", [{"text": "a", "site": "web"}, {"text": "b", "site": "forum"}])
    expectation = {"type": f"expect_column_distinct_values_to_{comparison}", "column": "site", "value_set": value_set}
    schema = {"fields": {"site": "string"}, "expectations": [{**expectation, "severity": "warning"}]}
    release = project.build_release(schema=schema, where="site = 'web'")
    assert f"observed distinct values: {observed}, such as '{example}'" in caplog.text
    assert release.manifest["expectations"][-1]["observed"] == [f"distinct values: {observed}"]
    report = (release.path / "report.html").read_text()
    assert observed in report and "forum" not in report + (release.path / "manifest.json").read_text()
