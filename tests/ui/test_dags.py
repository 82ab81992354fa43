"""The result of parsing the bundled DAG files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.config.environment import list_corpus_files
from tests.support.data import make_pile_records
from tests.support.project import BuiltRelease
from tests.support.servers import ROOT

HEAVY_MODULES = ("azure.storage", "datasets", "duckdb", "great_expectations", "huggingface_hub", "numpy", "pandas")
HEAVY_MODULES += ("pyarrow", "tokenizers", "shardmill_airflow.catalog")


def parse_dags(**env):
    command = [sys.executable, "-P", Path(__file__).with_name("describe_dags.py"), ROOT / "dags"]
    result = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def bundled():
    return parse_dags()


def test_every_bundled_corpus_has_a_dag(bundled):
    assert bundled["errors"] == {}
    corpus_dag_ids = {f"shardmill_{file.stem}" for file in list_corpus_files()}
    assert set(bundled["dags"]) == {"mini_shard", "housekeeping", "housekeeping_weekly", *corpus_dag_ids}


def test_dags_and_the_plugin_load_with_no_network_call_and_no_heavy_library(bundled):
    assert "shardmill" in bundled["plugins"]
    assert bundled["network_calls"] == []
    assert [module for module in bundled["imported_modules"] if module.startswith(HEAVY_MODULES)] == []


def test_every_dag_follows_the_policy(bundled):
    for name, dag in bundled["dags"].items():
        assert "| Fix |" in dag["doc"], f"{name} needs a runbook"
        assert "shardmill" in dag["tags"] and not dag["catchup"] and dag["is_paused"], name
        for key, field in dag["form"].items():
            assert field["description"] and field["schema"]["title"], f"{name}: {key} needs a label"
            assert field["schema"].keys() & {"type", "if"}, f"{name}: {key} needs a schema"
        for key, task in dag["tasks"].items():
            assert task["owner"] == "shardmill" and task["retries"] >= 1 and task["execution_timeout"], (name, key)
            assert task["pool"] == "default_pool", f"{name}: {key} must run without a custom pool"


def test_source_and_compute_tasks_are_limited_across_runs(bundled):
    tasks = bundled["dags"]["shardmill_fineweb"]["tasks"]
    unlimited = {name for name, task in tasks.items() if not task["max_active_tis_per_dag"]}
    assert unlimited == {"publish", "announce", "start_late_partitions"}


def test_docs_contain_the_runbooks_that_the_ui_shows(bundled):
    page = (ROOT / "docs/airflow.md").read_text()
    assert [name for name, dag in bundled["dags"].items() if dag["doc"] not in page] == [], "copy its docstring there"


def test_invalid_corpus_files_are_reported_and_the_others_keep_their_dags(tmp_path):
    files = {
        "valid": "name: valid\nsource: raw",
        "not_yaml": "name: [",
        "duplicate_1": "name: duplicate\nsource: raw",
        "duplicate_2": "name: duplicate\nsource: other",
        "words": "name: words\nsource: raw\nschedule: every monday",
        "never": "name: never\nsource: raw\nschedule: 0 0 30 2 *",
        "slashes": "name: slashes\nsource: raw/{partition}\nschedule: {cron: '@daily', partition: '%Y/%m'}",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)

    parsed = parse_dags(SHARDMILL_CORPORA=str(tmp_path))

    assert set(parsed["dags"]) == {"shardmill_valid", "mini_shard", "housekeeping", "housekeeping_weekly"}
    ((path, message),) = parsed["errors"].items()
    assert path.endswith("broken_corpora.py")
    assert [name for name in files if f"{name}.yaml" not in message] == ["valid"]


def test_run_builds_one_partition_of_a_scheduled_corpus(project):
    for year in ("2023", "2024"):
        project.write_shard(f"{year}/a.jsonl", make_pile_records(5, int(year)))
    corpus = project.write_corpus_file(
        source="raw/{partition}", schedule={"cron": "@yearly", "partition": "%Y", "lookback": 9}
    )
    release = BuiltRelease(project.run_command("run", corpus, "--partition", "2024").stdout.strip())
    assert list((project.store / "releases/test").iterdir()) == [release.path.parent]
    assert release.manifest["partition"] == "2024"


@pytest.mark.parametrize("schedule", [{}, {"schedule": {"cron": "@yearly", "partition": "%Y"}}])
def test_run_requires_a_partition(project, schedule):
    corpus = project.write_corpus_file(source="raw/{partition}", **schedule)
    assert "with --partition" in project.run_command("run", corpus, expected_status=2).stderr


def test_run_explains_an_invalid_cron(project):
    result = project.run_command("run", project.write_corpus_file(schedule="every monday"), expected_status=2)
    assert "corpus.yaml, line 5: schedule: 'every monday'" in result.stderr and "Traceback" not in result.stderr
