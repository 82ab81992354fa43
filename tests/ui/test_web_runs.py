"""Following a run in Airflow's own pages: its status, its logs and the trigger forms."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.data import encode_jsonl, make_pile_records
from tests.support.project import Project
from tests.ui.client import get_run_path, run_up_command, wait_for, write_config_overrides

DAG_ID = "shardmill_weeks"
#: By partition: the result of its run in the backfill.
RESULTS = {"2024-10": "built", "2024-11": "skipped, no data", "2024-12": "built"}


@pytest.fixture(scope="module")
def weeks(directory):
    project = Project(directory)
    for index, partition in enumerate(("2024-10", "2024-12")):
        project.write_shard(f"{partition}/a.jsonl", make_pile_records(20, index))
    project.write_corpus_file(
        name="weeks", source="raw/{partition}", schedule={"cron": "0 3 * * 1", "partition": "%G-%V"}
    )
    return project


@pytest.fixture(scope="module")
def airflow(directory, weeks):
    write_config_overrides(directory)
    with run_up_command(directory, SHARDMILL_CORPORA=str(weeks.corpus_file)) as (_, client):
        dag_ids = DAG_ID, "housekeeping"
        wait_for(lambda: all(client.http.get(f"/api/v2/dags/{name}").is_success for name in dag_ids), "the DAGs")
        client.set_paused(DAG_ID, False)
        yield client


@pytest.fixture(scope="module")
def backfill_runs(airflow, weeks):
    dates = {"from_date": "2024-03-01T00:00:00Z", "to_date": "2024-03-20T00:00:00Z"}
    airflow.call_api("POST", "backfills", {"dag_id": DAG_ID, **dates})
    return [airflow.wait_for_run(run) for run in airflow.list_runs(DAG_ID, "backfill")]


@pytest.fixture(autouse=True)
def stop_polling(page):
    yield
    page.goto("about:blank")


def open_run(page, run, path=""):
    page.goto(f"/dags/{run['dag_id']}/runs/{run['dag_run_id']}{path}")


def open_log(page, run, task_path):
    """Returns the element with the lines that are visible while every log group is collapsed."""
    open_run(page, run, f"/tasks/{task_path}")
    return page.get_by_test_id("virtualized-list")


def open_form(page, dag_id):
    page.goto(f"/dags/{dag_id}")
    page.get_by_role("button", name="Trigger").first.click()


def submit_form(page):
    with page.expect_response(lambda response: response.request.method == "POST") as response_info:
        page.get_by_test_id("trigger-dag-submit").press("Enter")  # An error toast may cover it.
    return response_info.value.json()


def test_list_of_runs_shows_each_partition_and_its_result(page, backfill_runs):
    page.goto(f"/dags/{DAG_ID}/runs")
    for run, (partition, result) in zip(backfill_runs, RESULTS.items(), strict=True):
        row = page.get_by_role("row").filter(has_text=run["dag_run_id"])
        expect(row).to_contain_text(partition)
        expect(row).to_contain_text(result)


def test_catalog_shows_the_gap_and_links_to_each_run(page, backfill_runs):
    page.goto(f"/shardmill/{DAG_ID}/?search=2024&gaps=true")
    expect(page.locator("tr:has(td)")).to_contain_text(["The partition 2024-11 does not exist"])
    expect(page.get_by_role("link", name=backfill_runs[1]["dag_run_id"])).to_be_visible()

    page.goto("/")
    page.get_by_role("link", name="Catalog").click()
    catalog = page.frame_locator("iframe")
    catalog.get_by_role("row").filter(has_text="2024-12").locator("a:has(code)").click()
    catalog.get_by_role("link", name=backfill_runs[2]["dag_run_id"]).click()
    expect(page.get_by_text("20 of 20 records published")).to_be_visible()
    assert page.locator("iframe").count() == 0


def test_task_that_fails_on_max_bad_links_to_its_bad_records(airflow, page, weeks):
    weeks.write_shard("2022-01/a.jsonl", encode_jsonl(make_pile_records(5)) + b"not JSON\n")
    run = airflow.run_dag(DAG_ID, partition="2022-01")
    page.goto(airflow.get_task_resource(run, "validate", "links")["extra_links"]["Report"])
    expect(page.locator(".content")).to_have_text(["not JSON"])
    page.get_by_role("link", name="2022-01", exact=True).click()
    expect(page.locator("tr:has(td)")).to_contain_text(["1 of its 6 records are bad"])


def test_page_and_log_of_a_skipped_run_give_the_reason(page, backfill_runs):
    reason = "The partition 2024-11 does not exist"
    open_run(page, backfill_runs[1])
    expect(page.get_by_text(reason)).to_be_visible()
    expect(open_log(page, backfill_runs[1], "plan")).to_contain_text(f"Skipped: {reason}")


@pytest.mark.parametrize(
    ("form", "result", "published_count"), [({}, "already built", 20), ({"subset_size": "5"}, "trial", 5)]
)
def test_log_of_publish_gives_the_partition_the_counts_and_the_location(
    airflow, page, backfill_runs, form, result, published_count
):
    run = airflow.run_dag(DAG_ID, partition="2024-10", **form)
    log = open_log(page, run, "publish")
    expect(log).to_contain_text(f"weeks, partition 2024-10: {result}. {published_count} of 20 records published")
    expect(log).to_contain_text(airflow.get_return_value(run, "publish"))
    assert run["conf"]["status"] == result


def test_failed_run_logs_one_line_and_keeps_the_users_note_when_it_is_cleared(airflow, page, weeks):
    body = {"logical_date": None, "conf": {"partition": "2023-01"}, "note": "For the *ablation*."}
    run = airflow.wait_for_run(airflow.call_api("POST", f"dags/{DAG_ID}/dagRuns", body))
    cause = "The partition 2023-01 does not exist"

    log = open_log(page, run, "plan")
    expect(log).to_contain_text(f"ERROR - {cause}")
    assert log.inner_text().count(cause) == 1 and ".py" not in log.inner_text()
    assert run["conf"]["status"] == "failed" and cause in run["note"]

    weeks.write_shard("2023-01/a.jsonl", make_pile_records(3))
    airflow.call_api("POST", f"{get_run_path(run)}/clear", {"dry_run": False})
    status, user_note = airflow.wait_for_run(run)["note"].split("\n\n")
    assert "**built**" in status and cause not in status
    assert user_note == body["note"]


def test_form_explains_an_invalid_size_and_takes_the_latest_partition_by_default(airflow, page, weeks):
    open_form(page, DAG_ID)
    page.locator("[name=element_subset_size]").fill("abc")
    submit_form(page)
    alert = page.get_by_test_id("error-alert")
    expect(alert).to_contain_text("A number of documents, such as 25000")
    assert "[0-9]" not in alert.inner_text()

    page.locator("[name=element_subset_size]").fill("")
    run = airflow.wait_for_run(submit_form(page))
    partition = (datetime.fromisoformat(run["logical_date"]) - timedelta(hours=3)).strftime("%G-%V")
    assert run["state"] == "success"
    assert (run["conf"]["default_partition"], run["conf"]["status"]) == (partition, "skipped, no data")
    airflow.call_api("POST", f"{get_run_path(run)}/clear", {"dry_run": False})
    assert airflow.wait_for_run(run)["conf"] == run["conf"]


def test_dry_run_from_the_form_starts_no_schedule_and_no_queued_removal(airflow, page, weeks, backfill_runs):
    airflow.set_paused("housekeeping", True)
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    body = {"logical_date": None, "run_after": yesterday, "conf": {"older_than": "0"}}
    queued_run = airflow.call_api("POST", "dags/housekeeping/dagRuns", body)
    files = set(weeks.store.rglob("*"))

    open_form(page, "housekeeping")
    page.locator("[name=element_older_than]").fill("0")
    page.locator("label:has([name=element_dry_run])").click()
    dry_run = submit_form(page)
    page.goto("about:blank")
    dry_run = airflow.wait_for_run(dry_run)

    assert airflow.wait_for_run(queued_run)["tasks"]["list_stores"]["state"] == "skipped"
    assert files <= set(weeks.store.rglob("*"))
    assert airflow.get_json("dags/housekeeping")["next_dagrun_run_after"] is None
    assert airflow.get_json("dags/housekeeping_weekly")["is_paused"]
    stores = [item["store"] for item in airflow.get_return_value(dry_run, "list_stores")]
    log = open_log(page, dry_run, f"tidy/mapped/{stores.index(str(weeks.store))}")
    expect(log).to_contain_text(f"{weeks.store}: a dry run")
    expect(log).to_contain_text("weeks/2024-12/")


def test_weekly_housekeeping_cannot_be_triggered(airflow):
    response = airflow.http.post("/api/v2/dags/housekeeping_weekly/dagRuns", json={"logical_date": None})
    assert response.status_code == 400 and "does not allow manual runs" in response.text
