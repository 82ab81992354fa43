"""What keeps Airflow's startup short. A failure after an upgrade of Airflow means that its internals have changed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.data import GPT2, make_pile_records

COMPARE_APPLICATIONS = """
import json
from airflow.api_fastapi.execution_api.app import create_task_execution_api_app
from airflow.sdk.api.client import API_VERSION
from airflow.sdk.execution_time.supervisor import in_process_api_server
from fastapi.testclient import TestClient
from shardmill_airflow.local.execution_api import serve_only_latest_api_version

serve_only_latest_api_version()
app, versioned_app = in_process_api_server().app, create_task_execution_api_app()
versioned_app.customize_openapi = lambda schema: schema
expected = TestClient(versioned_app).get("/openapi.json", params={"version": API_VERSION}).json()
print(json.dumps({"type": type(app).__name__, "actual": app.openapi(), "expected": expected}))
"""
BUILD_AFTER_PRELOAD = """
import json, pathlib, sys, threading
import psutil
import shardmill_airflow.preload
from shardmill.pipeline.direct import run_direct

state = {"threads": threading.active_count(), "connections": len(psutil.Process().net_connections("all"))}
preloaded = set(sys.modules)
run_direct(pathlib.Path(sys.argv[1]))
packages = {name for name in set(sys.modules) - preloaded if "." not in name} - sys.stdlib_module_names
print(json.dumps({**state, "packages": sorted(packages)}))
"""


def run_script(script, *arguments, home):
    env = {**os.environ, "AIRFLOW_HOME": str(home)}
    result = subprocess.run([sys.executable, "-c", script, *arguments], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1], object_hook=omit_title)


def omit_title(schema):
    """OpenAPI's titles are generated from operation ids, which no request or response contains."""
    return {key: value for key, value in schema.items() if not (key == "title" and isinstance(value, str))}


def describe_operations(schema):
    """Only the versioned application has a parameter for the version."""
    return {
        (method, path): (
            [parameter for parameter in operation.get("parameters", []) if parameter["in"] != "header"],
            operation.get("requestBody"),
            {code: response.get("content") for code, response in operation["responses"].items() if code < "300"},
        )
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }


def test_unversioned_execution_api_has_the_operations_and_models_of_the_clients_version(tmp_path):
    result = run_script(COMPARE_APPLICATIONS, home=tmp_path)
    assert result["type"] == "FastAPI"
    actual, expected = (describe_operations(result[name]) for name in ("actual", "expected"))
    assert len(expected) > 30
    assert {key: actual.get(key) for key in expected} == expected
    actual, expected = (result[name]["components"]["schemas"] for name in ("actual", "expected"))
    assert {name: actual.get(name) for name in expected} == expected


def test_rerun_executes_three_tasks_of_one_dag_without_an_idle_scheduling_pass(project):
    project.write_shard("a.jsonl", make_pile_records(20))
    release = project.build_release(dedup="exact")
    (release.path.parent / "LATEST").unlink()

    result = project.run_command("run", project.corpus_file)

    assert result.stdout == f"{release.path}\n"
    assert (release.path.parent / "LATEST").read_text().strip() == release.version
    log = Path(re.search(r"Airflow's log is (.+)", result.stderr)[1]).read_text()
    assert re.findall(r"starting task_id=(\w+)", log) == ["plan", "publish", "announce"]
    assert re.findall(r"Creating ORM DAG for (\w+)", log) == ["shardmill_test"]
    assert "No tasks to run" not in log and "Error while calling listener" not in log


def test_preload_imports_every_package_of_a_run_and_starts_no_thread_or_connection(project, tmp_path):
    project.write_shard("a.jsonl.zst", make_pile_records(20))
    corpus = project.write_corpus_file(tokenize={"tokenizer": GPT2})
    result = run_script(BUILD_AFTER_PRELOAD, corpus, home=tmp_path)
    assert result == {"threads": 1, "connections": 0, "packages": []}
