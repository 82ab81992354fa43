"""Which values the trigger forms accept, and what they say about the others."""

from datetime import datetime
from types import SimpleNamespace

import pytest

from shardmill.config.corpus_file import load_corpus
from shardmill.config.sections import ScheduleSettings
from shardmill.pipeline.trial import apply_overrides


@pytest.fixture
def fields(project):
    from shardmill_airflow.forms import make_corpus_form, make_mini_shard_form
    from shardmill_airflow.operators.housekeeping import make_housekeeping_form

    corpus = load_corpus(project.write_corpus_file(source="raw/{partition}"))
    return make_corpus_form(corpus) | make_mini_shard_form() | make_housekeeping_form()


@pytest.mark.parametrize(
    ("key", "values", "expected_text"),
    [
        ("partition", [None, "", "../a", "a\n", 2024], "A partition name"),
        ("subset_size", ["abc", "5x", "1.5", "0", "0k", "0%", "101%", "%", "1,00", "5GiB", 0, 1.5, []], "A number of"),
        ("max_files", [0, "one"], "An integer of 1 or more"),
        ("seed", [-1, 2**31, "one"], "An integer from 0"),
        ("source", ["", " ", 1], "CORPUS/PARTITION"),
        ("records", [0, None], "An integer of 1 or more"),
        ("name", ["mini", "../a.zst", ".a.zst", "a.gz", f"{'a' * 200}.zst", None], "A file name"),
        ("older_than", ["7", "1 month", 7], "such as 12h"),
    ],
)
def test_invalid_value_is_explained_without_a_regular_expression(fields, key, values, expected_text):
    for value in values:
        with pytest.raises(ValueError, match=expected_text) as error_info:
            fields[key].resolve(value)
        assert "pattern" not in str(error_info.value)


@pytest.mark.parametrize(
    ("unit", "sizes"),
    [
        ("documents", [7, "25000", "25,000", "1_000", "10M", "1.5 b", "0.5k", "2 million", "100%", ".5 %"]),
        ("bytes", ["500MB", "2 GiB", "1ki", "10 bytes", "12.5%"]),
    ],
)
def test_size_that_the_form_accepts_is_a_valid_setting(project, unit, sizes):
    from shardmill_airflow.forms import make_corpus_form

    corpus = load_corpus(project.write_corpus_file(subset={unit: 1}))
    for size in sizes:
        accepted = make_corpus_form(corpus)["subset_size"].resolve(size)
        assert getattr(apply_overrides(corpus, subset_size=accepted).subset, unit) != 1


@pytest.mark.parametrize(
    ("date", "expected"), [("03-04T02:59:59", "02-26"), ("03-04T03:00:00", "03-04"), ("03-06T12:00:00", "03-04")]
)
def test_empty_partition_is_that_of_the_last_tick(date, expected):
    from shardmill_airflow.operators.waiting import get_default_partition

    run = SimpleNamespace(run_type="manual", logical_date=datetime.fromisoformat(f"2024-{date}Z"))
    assert get_default_partition(run, ScheduleSettings(cron="0 3 * * 1", partition="%m-%d")) == expected
