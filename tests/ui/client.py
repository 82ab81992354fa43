"""Starts `shardmill up`, and calls its REST API."""

import configparser
import os
import re
import secrets
import signal
from contextlib import contextmanager

import httpx

from tests.support.project import COMMAND
from tests.support.servers import find_free_port, run_process, wait_until

TIMEOUT_SECONDS = 400
CONFIG_OVERRIDES = {
    # Airflow generates it only together with the file.
    "api_auth": {"jwt_secret": secrets.token_hex(32)},
    "dag_processor": {"min_file_process_interval": "3600"},
}


def wait_for(condition, description):
    return wait_until(condition, description, TIMEOUT_SECONDS, interval_seconds=0.4)


class AirflowClient:
    def __init__(self, port, password, user="admin"):
        self.port, self.password, self.url = port, password, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, headers={"Connection": "close"})
        token = self.http.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def call_api(self, method, path, body=None, **query):
        response = self.http.request(method, f"/api/v2/{path}", json=body, params=query)
        assert response.is_success, response.text
        return response.json()

    def get_json(self, path, **query):
        return self.call_api("GET", path, **query)

    def set_paused(self, dag_id, is_paused):
        self.call_api("PATCH", f"dags/{dag_id}", {"is_paused": is_paused})

    def list_runs(self, dag_id, run_type=None):
        runs = self.get_json(f"dags/{dag_id}/dagRuns", order_by="id")["dag_runs"]
        return [run for run in runs if run_type in (None, run["run_type"])]

    def trigger_dag(self, dag_id, **form):
        self.set_paused(dag_id, False)  # As the trigger form does.
        return self.call_api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": form})

    def wait_for_run(self, run):
        """Returns the finished run, with its task instances by task id under `tasks`."""
        path = get_run_path(run)
        wait_for(lambda: self.get_json(path)["state"] in ("success", "failed"), f"{path} to finish")
        tasks = self.get_json(f"{path}/taskInstances")["task_instances"]
        return {**self.get_json(path), "tasks": {task["task_id"]: task for task in tasks}}

    def run_dag(self, dag_id, **form):
        return self.wait_for_run(self.trigger_dag(dag_id, **form))

    def get_task_resource(self, run, task_id, resource):
        path = f"{get_run_path(run)}/taskInstances/{task_id}/{resource}"
        return self.get_json(path, map_index=run["tasks"][task_id]["map_index"])

    def get_return_value(self, run, task_id):
        return self.get_task_resource(run, task_id, "xcomEntries/return_value")["value"]

    def get_log(self, run, task_id):
        return str(self.get_task_resource(run, task_id, f"logs/{run['tasks'][task_id]['try_number']}")["content"])

    def clear_tasks(self, run, *task_ids):
        body = {"dag_run_id": run["dag_run_id"], "task_ids": task_ids, "dry_run": False, "only_failed": False}
        self.call_api("POST", f"dags/{run['dag_id']}/clearTaskInstances", body)

    def list_asset_events(self, dag_id):
        return self.get_json("assets/events", source_dag_id=dag_id, order_by="timestamp")["asset_events"]


def get_run_path(run):
    return f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"


def write_config_overrides(directory):
    """Configures the server that `run_up_command` starts next."""
    config, config_file = configparser.ConfigParser(interpolation=None), directory / ".airflow/airflow.cfg"
    config.read(config_file)
    config.read_dict(CONFIG_OVERRIDES)
    config_file.parent.mkdir(exist_ok=True)
    with config_file.open("w") as stream:
        config.write(stream)


@contextmanager
def run_up_command(directory, *options, **env):
    """Yields the process and a client, once the process has printed its URL and password."""
    port = find_free_port()
    command, log_file = [COMMAND, "up", "--port", port, *options], directory / f"up-{port}.log"
    login_pattern = re.compile(rf"Log in at http://127.0.0.1:{port} as admin, with the password (\S+)\n")
    with run_process(command, log_file, cwd=directory, env={**os.environ, **env}) as process:
        try:
            wait_for(lambda: login_pattern.search(log_file.read_text()) or process.poll() is not None, "the UI")
            assert process.poll() is None, log_file.read_text()
            yield process, AirflowClient(port, login_pattern.search(log_file.read_text())[1])
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(120)
