"""`shardmill up`, tested through Chromium and the REST API. SCREENSHOTS=docs/images updates the docs' screenshots."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.data import compress_zstd, decompress_zstd, encode_jsonl, make_pile_records
from tests.support.project import Project
from tests.support.servers import find_free_port
from tests.ui.client import wait_for
from tests.ui.corpora import DUMPS, YEAR


@pytest.fixture(scope="module")
def initial_runs(airflow):
    """Triggered together, so that one runs while the other waits for the scheduler."""
    return {name: airflow.trigger_dag(f"shardmill_{name}") for name in ("pile", "forum")}


@pytest.fixture(scope="module")
def pile_run(airflow, initial_runs):
    return airflow.wait_for_run(initial_runs["pile"])


@pytest.fixture(scope="module")
def forum_run(airflow, initial_runs):
    return airflow.wait_for_run(initial_runs["forum"])


def get_version(airflow, run):
    return airflow.get_return_value(run, "publish").rpartition("/")[2]


def read_latest_versions(store, corpus):
    """Keyed by partition."""
    names = store.list_blob_names(name_starts_with=f"shardmill/releases/{corpus}/")
    return {
        name.split("/")[-2]: store.download_blob(name).readall().decode().strip()
        for name in names
        if name.endswith("/LATEST")
    }


def wait_for_backfills(airflow):
    """Airflow allows one active backfill per DAG, and marks a backfill as completed up to 30 seconds late."""

    def list_backfills():
        return airflow.get_json("backfills", dag_id="shardmill_web")["backfills"]

    wait_for(lambda: all(backfill["completed_at"] for backfill in list_backfills()), "the earlier backfills")


def get_states(run, *task_ids):
    return [run["state"], *(run["tasks"][task_id]["state"] for task_id in task_ids)]


def test_up_listens_only_on_loopback(interrupted_server):
    assert interrupted_server.listening_addresses == {("127.0.0.1", interrupted_server.client.port)}


def test_interrupt_during_a_task_stops_every_process(interrupted_server):
    assert interrupted_server.exit_status == 0
    assert interrupted_server.surviving_processes == []
    assert not interrupted_server.is_port_open


def test_restart_keeps_the_password_and_the_database(airflow, interrupted_server):
    assert airflow.password == interrupted_server.client.password
    assert [run["dag_run_id"] for run in airflow.list_runs("shardmill_test")] == [interrupted_server.run["dag_run_id"]]


@pytest.mark.usefixtures("initial_runs")  # They run in the background during this test.
def test_scheduler_publishes_the_current_partition_and_a_late_one_and_triggers_a_training_dag(airflow, store):
    airflow.set_paused("shardmill_mixed", False)
    airflow.set_paused("shardmill_news", False)
    scheduled_runs = wait_for(lambda: airflow.list_runs("shardmill_news", "scheduled"), "a scheduled run")
    assert get_states(airflow.wait_for_run(scheduled_runs[0]), "publish", "look_back") == ["success"] * 3
    # The next tick's run may overlap the first, and the one that sets LATEST announces it.
    finished_runs = list(map(airflow.wait_for_run, airflow.list_runs("shardmill_news", "scheduled")))
    assert ["success"] * 3 in [get_states(run, "publish", "announce") for run in finished_runs]
    late_runs = airflow.list_runs("shardmill_news", "operator_triggered")
    assert {run["conf"]["partition"] for run in late_runs} == {str(YEAR - 1)}
    assert airflow.wait_for_run(late_runs[0])["state"] == "success"
    wait_for(lambda: airflow.list_runs("train"), "the training DAG")
    airflow.set_paused("shardmill_news", True)

    published = read_latest_versions(store, "news")
    assert set(published) == {str(YEAR), str(YEAR - 1)}, "one year is missing, and one is beyond the lookback"
    events = airflow.list_asset_events("shardmill_news")
    assert {event["extra"]["partition"]: event["extra"]["version"] for event in events} == published
    assert {event["name"] for event in events} == {"shardmill://news"}


def test_mixture_runs_when_its_source_is_updated(airflow, store):
    """The test before this one publishes the source."""

    def has_current_sources():
        assert "failed" not in [run["state"] for run in airflow.list_runs("shardmill_mixed", "asset_triggered")]
        for version in read_latest_versions(store, "mixed").values():
            manifest = json.load(store.download_blob(f"shardmill/releases/mixed/all/{version}/manifest.json"))
            return manifest["mix"]["news"]["versions"] == list(read_latest_versions(store, "news").values())

    wait_for(has_current_sources, "the mixture")
    assert "a mixture of news" in airflow.http.get("/shardmill/shardmill_mixed/").text


def test_form_starts_a_trial_whose_task_links_to_its_report(airflow, page, save_screenshot, store, pile_run):
    page.goto("/dags/shardmill_pile")
    page.get_by_role("button", name="Trigger").first.click()
    page.get_by_label("File limit").fill("2")
    page.locator("[name=element_subset_size]").fill("5k")
    page.get_by_label("Seed").fill("7")
    save_screenshot("trigger.png")
    with page.expect_response(lambda response: response.request.method == "POST") as response_info:
        page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    run = response_info.value.json()
    page.goto("about:blank")
    run = airflow.wait_for_run(run)

    assert get_states(run, "publish", "announce") == ["success", "success", "skipped"]
    assert read_latest_versions(store, "pile") == {"all": get_version(airflow, pile_run)}
    page.goto(f"/dags/shardmill_pile/runs/{run['dag_run_id']}/tasks/publish/details")
    page.get_by_role("link", name="Report").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"pile / all / {get_version(airflow, run)}")
    for expected_text in ("This release is a trial", "from 2 shards", "documents 5000", "seed 7"):
        expect(page.locator("body")).to_contain_text(expected_text)


@pytest.fixture(scope="module")
def backfill(airflow, page):
    """The runs of three weeks, started through the backfill form."""
    page.goto("/dags/shardmill_web")
    page.get_by_role("button", name="Trigger").first.click()
    page.get_by_text("Backfill", exact=True).click()
    for day in ("2024/03/01", "2024/03/20"):
        page.get_by_text("Select date and time").first.click()
        page.get_by_placeholder("YYYY/MM/DD").fill(day)
        page.get_by_text("Date Range").click()
        expect(page.get_by_placeholder("YYYY/MM/DD")).to_have_count(0)
    with page.expect_response(lambda response: response.url.endswith("/backfills")) as response_info:
        page.get_by_role("button", name="Run Backfill").click()
    assert response_info.value.ok, response_info.value.text()
    page.goto("about:blank")
    return [airflow.wait_for_run(run) for run in airflow.list_runs("shardmill_web", "backfill")]


def test_backfill_builds_each_dump_and_skips_the_week_without_one(store, backfill):
    built, skipped = ["success"] * 3, ["success", "skipped", "skipped"]
    assert [get_states(run, "plan", "publish") for run in backfill] == [built, skipped, built]
    assert list(read_latest_versions(store, "web")) == DUMPS


def test_catalog_shows_counts_drift_and_changes_and_opens_reports(
    airflow, page, save_screenshot, raw_container, pile_run
):
    raw_container.upload_blob(
        "pile/03.jsonl.zst", compress_zstd(encode_jsonl(make_pile_records(1500, 3, max_words=200)))
    )
    new_version = get_version(airflow, airflow.run_dag("shardmill_pile"))
    page.goto("/")
    page.get_by_role("link", name="Catalog").click()
    catalog = page.frame_locator("iframe")
    catalog.get_by_label("Corpus or partition").fill("pile")
    catalog.get_by_role("button", name="Search").click()
    expect(catalog.get_by_role("heading", level=2)).to_have_text(["pile"])
    row = catalog.get_by_role("row").filter(has=catalog.get_by_role("link", name=new_version, exact=True))
    for text in ("LATEST", "13,500", "of 13,626", "120 duplicate", "filter_reason", "added in 1 shard", "Compare"):
        expect(row).to_contain_text(text)
    save_screenshot("catalog.png")
    row.get_by_title("Open the quarantined records").click()
    expect(catalog.locator(".content")).to_have_text(['{"text": "cut of'] * 6)

    page.goto("/dags/shardmill_pile")
    page.get_by_role("link", name="Releases").click()
    catalog.get_by_role("link", name=new_version, exact=True).click()
    expect(catalog.get_by_role("heading", level=1)).to_have_text(f"pile / all / {new_version} LATEST")


def test_task_before_publish_links_to_the_report(airflow, pile_run):
    link = airflow.get_task_resource(pile_run, "validate", "links")["extra_links"]["Report"]
    response = airflow.http.get(link, follow_redirects=True)
    assert response.is_success and response.url.path.endswith(f"/all/{get_version(airflow, pile_run)}/report")


def test_repeated_backfill_builds_only_the_new_dump(airflow, raw_container, backfill):
    raw_container.upload_blob("web/CC-MAIN-2024-11/000.jsonl.zst", compress_zstd(encode_jsonl(make_pile_records(50))))
    wait_for_backfills(airflow)
    dates = {"from_date": "2024-03-01T00:00:00Z", "to_date": "2024-03-12T00:00:00Z"}
    airflow.call_api("POST", "backfills", {"dag_id": "shardmill_web", **dates, "reprocess_behavior": "completed"})

    unchanged, added = map(airflow.wait_for_run, backfill[:2])

    assert unchanged["tasks"]["plan"]["try_number"] == 2
    assert {name for name, task in unchanged["tasks"].items() if task["state"] == "success"} == {"plan", "publish"}
    assert get_states(added, "publish", "announce") == ["success"] * 3
    partitions = [event["extra"]["partition"] for event in airflow.list_asset_events("shardmill_web")]
    assert partitions == [*DUMPS, "CC-MAIN-2024-11"]


def test_asset_event_survives_a_second_try_of_publish(airflow, forum_run):
    """The first try has already updated LATEST. Clearing the task discards its XComs, as a retry does."""
    airflow.clear_tasks(forum_run, "publish", "announce")
    retried_run = airflow.wait_for_run(forum_run)
    assert retried_run["tasks"]["publish"]["try_number"] == 2
    assert get_states(retried_run, "announce") == ["success", "success"]


def test_backfill_against_earlier_partitions_builds_them_in_order(airflow, store):
    """Backwards, so that each run would finish before those that it needs if it did not wait."""
    dates = {"from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-02T12:00:00Z"}
    airflow.set_paused("shardmill_crawl", False)
    airflow.call_api("POST", "backfills", {"dag_id": "shardmill_crawl", **dates, "run_backwards": True})
    runs = list(map(airflow.wait_for_run, airflow.list_runs("shardmill_crawl", "backfill")))
    airflow.set_paused("shardmill_crawl", True)

    assert [run["state"] for run in runs] == ["success"] * 2
    versions = read_latest_versions(store, "crawl")
    manifest = json.loads(
        store.download_blob(f"shardmill/releases/crawl/2024-02/{versions['2024-02']}/manifest.json").readall()
    )
    assert manifest["dedup"]["against"] == [{"name": "crawl", "partition": "2024-01", "version": versions["2024-01"]}]
    assert (manifest["counts"]["published"], manifest["counts"]["dropped"]) == (50, {"duplicate": 50})


def test_manual_run_of_a_missing_partition_fails_without_a_retry(airflow):
    run = airflow.run_dag("shardmill_web", partition="CC-MAIN-2024-13")
    assert get_states(run, "plan") == ["failed", "failed"]
    assert run["tasks"]["plan"]["try_number"] == 1
    assert "The partition CC-MAIN-2024-13 does not exist" in airflow.get_log(run, "plan")


def test_backfill_of_a_missing_source_directory_fails(airflow):
    airflow.set_paused("shardmill_books", False)
    dates = {"from_date": "2023-06-01T00:00:00Z", "to_date": "2024-06-01T00:00:00Z"}
    airflow.call_api("POST", "backfills", {"dag_id": "shardmill_books", **dates})
    (run,) = map(airflow.wait_for_run, airflow.list_runs("shardmill_books", "backfill"))
    assert get_states(run, "plan") == ["failed", "failed"]
    assert "az://raw/books/2024: matches nothing" in airflow.get_log(run, "plan")


@pytest.mark.parametrize(
    ("dag_id", "form"),
    [
        ("shardmill_web", {"partition": "../pile"}),
        ("shardmill_web", {"partition": "{{ 7 * 7 }}"}),
        ("shardmill_web", {"partition": "*"}),
        ("shardmill_pile", {"max_files": 0}),
        ("shardmill_pile", {"subset_size": "{{ 7 * 7 }}"}),
        ("shardmill_pile", {"seed": "one"}),
        ("mini_shard", {"name": "../releases/x.zst"}),
        ("mini_shard", {"records": 0}),
    ],
)
def test_form_rejects_an_invalid_value(airflow, dag_id, form):
    response = airflow.http.post(f"/api/v2/dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": form})
    assert response.status_code == 400 and next(iter(form)) in response.text


@pytest.mark.parametrize(
    ("dag_id", "task_id", "key", "suggestion"),
    [("shardmill_pile", "plan", "max_file", "max_files"), ("mini_shard", "head", "record", "records")],
)
def test_misspelled_key_fails_the_run_instead_of_using_the_default(airflow, dag_id, task_id, key, suggestion):
    run = airflow.run_dag(dag_id, **{key: 1})
    assert run["state"] == "failed"
    assert f"unknown key `{key}`. Did you mean `{suggestion}`?" in airflow.get_log(run, task_id)


def test_mini_shard_copies_from_a_corpus_to_its_store(airflow, store):
    run = airflow.run_dag("mini_shard", source=f"web/{DUMPS[0]}", records=17, name="small.jsonl.zst")
    assert airflow.get_return_value(run, "head") == "az://datasets/shardmill/mini/small.jsonl.zst"
    copied = decompress_zstd(store.download_blob("shardmill/mini/small.jsonl.zst").readall())
    assert copied == encode_jsonl(make_pile_records(2500, max_words=200)[:17])


def test_mini_shard_treats_a_template_as_plain_text(airflow):
    run = airflow.run_dag("mini_shard", source="{{ 'pile' }}")
    assert run["state"] == "failed"
    assert "}}: is not a shard of a configured corpus" in airflow.get_log(run, "head")


def test_invalid_corpus_file_is_an_import_error_that_names_it(airflow):
    (error,) = wait_for(lambda: airflow.get_json("importErrors")["import_errors"], "the import error")
    assert "broken.yaml, line 2: sorce: unknown key" in error["stack_trace"]
    assert not any(dag["has_import_errors"] for dag in airflow.get_json("dags")["dags"])


def test_tasks_run_in_the_pools_and_log_their_progress(airflow, pile_run):
    pools = {task: pile_run["tasks"][task]["pool"] for task in ("download", "tokenize")}
    assert pools == {"download": "shardmill_source", "tokenize": "shardmill_compute"}
    assert "tokenize: " in airflow.get_log(pile_run, "tokenize")


def test_no_secret_is_in_the_database_the_logs_or_the_catalog(airflow, directory, azurite, pile_run):
    files = [file for file in (directory / ".airflow").rglob("*") if file.is_file()]
    assert any(file.name == "airflow.db" for file in files) and any("task_id=download" in str(file) for file in files)
    assert [file for file in files if azurite.key.encode() in file.read_bytes()] == []
    assert azurite.key not in airflow.http.get("/shardmill/").text


def test_backfill_of_a_year_starts_while_the_scheduler_writes_to_sqlite(airflow):
    airflow.set_paused("shardmill_web", False)
    wait_for_backfills(airflow)
    dates = {"from_date": "2021-01-01T00:00:00Z", "to_date": "2022-01-01T00:00:00Z"}
    backfill = airflow.call_api("POST", "backfills", {"dag_id": "shardmill_web", **dates})
    assert airflow.get_json("dags/shardmill_web/dagRuns", logical_date_lte=dates["to_date"])["total_entries"] == 52
    airflow.call_api("PUT", f"backfills/{backfill['id']}/cancel")


def test_second_up_reports_whether_the_port_or_the_home_is_in_use(airflow, directory):
    project = Project(directory)
    messages = {airflow.port: "Choose another with --port", find_free_port(): "another `shardmill up` is using it"}
    for port, message in messages.items():
        assert message in project.run_command("up", "--port", port, expected_status=2).stderr
