"""The records of runs that have not published."""

import time

import pytest

from shardmill.artifacts.outcomes import OutcomeRecorder, list_outcome_paths, read_outcomes
from shardmill.common.errors import DataError, PartitionMissingError, ServiceError
from shardmill.storage import open_store


@pytest.fixture
def recorder(tmp_path):
    return OutcomeRecorder(open_store(str(tmp_path)), "web", "2024.10", is_trial=False, plan_id="a")


def list_messages(recorder):
    paths = list_outcome_paths(recorder.store, "web").get("2024.10", [])
    return [outcome.message for outcome in read_outcomes(recorder.store, paths)]


@pytest.mark.parametrize(
    ("error_type", "expected"), [(DataError, ["key ***"]), (ServiceError, []), (PartitionMissingError, [])]
)
def test_only_a_final_error_is_recorded_and_without_secrets(recorder, error_type, expected):
    masking = recorder._replace(mask_secrets=lambda text: text.replace("1234", "***"))
    with pytest.raises(error_type), masking.record_failure():
        raise error_type("key 1234")
    assert list_messages(recorder) == expected


def test_publishing_keeps_the_failure_of_a_run_that_was_planned_later(recorder):
    recorder._replace(is_trial=True, plan_id="b").record_outcome("failed", "earlier trial")
    planned_time = time.time()
    recorder._replace(plan_id="c").record_outcome("failed", "later run")
    recorder.clear_outcomes(planned_time)
    assert list_messages(recorder) == ["later run"]


def test_trial_clears_its_own_record_and_keeps_the_failure_of_a_full_run(recorder):
    recorder.record_outcome("failed", "full run")
    planned_time, trial = time.time(), recorder._replace(is_trial=True, plan_id="b")
    trial.record_outcome("started")
    trial.clear_outcomes(planned_time)
    assert list_messages(recorder) == ["full run"]
