"""Airflow's API server alone, under a path prefix. The user `reader` may read only the DAG shardmill_forum."""

import json
import os
import secrets
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from tests.support.servers import find_free_port, run_process

PREFIX = "/team/airflow"
AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class AuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **kwargs):
        return user.username == "admin" or details is None or details.id in (None, "shardmill_forum")
"""


@contextmanager
def run_api_server(home, **env):
    """`home` has a migrated database. Yields its `url`, its `password`, and a logged-in HTTP client for each user."""
    port, password = find_free_port(), secrets.token_hex()
    url = f"http://127.0.0.1:{port}{PREFIX}/"
    (home / "auth_manager.py").write_text(AUTH_MANAGER)
    (home / "passwords.json").write_text(json.dumps({"admin": password, "reader": password}))
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")])),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__AUTH_MANAGER": "auth_manager.AuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,reader:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
    }

    def log_in(user):
        client = httpx.Client(base_url=url, timeout=120, trust_env=False, headers={"Connection": "close"})
        token = client.post("auth/token", json={"username": user, "password": password}).json()["access_token"]
        client.headers["Authorization"] = f"Bearer {token}"
        return client

    command = [sys.executable, "-m", "airflow", "api-server", "--apps", "core", "--host", "127.0.0.1", "--port", port]
    with run_process(command, home / "api-server.log", port, env={**os.environ, **env, **settings}):
        yield SimpleNamespace(url=url, password=password, admin=log_in("admin"), reader=log_in("reader"))
