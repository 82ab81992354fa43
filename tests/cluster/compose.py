"""docker-compose.yaml's services as local processes, each with the file's own command and environment."""

import json
import os
import pwd
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml

from tests.support.servers import ROOT, TOOLS, find_free_port, run_process, wait_until

SERVICE_BINARIES = TOOLS / "services/bin"


def write_env_file(directory, **settings):
    """Writes what `make .env` writes, plus `settings`."""
    defaults = subprocess.check_output([sys.executable, ROOT / "docker/make_env.py"], text=True)
    (directory / ".env").write_text(defaults + "".join(f"{name}={value}\n" for name, value in settings.items()))
    return directory / ".env"


def run_compose_config(env_file):
    command = [
        SERVICE_BINARIES / "docker-compose",
        "--file",
        ROOT / "docker-compose.yaml",
        "--env-file",
        env_file,
        "config",
    ]
    return subprocess.run(command, env={"HOME": str(env_file.parent)}, capture_output=True, text=True)


def load_services(env_file):
    result = run_compose_config(env_file)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout.replace("$$", "$"))["services"]


def kill_process_tree(process):
    """Simulates a machine failure: all processes are suspended first, so that none can report another's exit."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        processes = [parent, *parent.children(recursive=True)]
        for send_signal in (psutil.Process.suspend, psutil.Process.kill):
            for member in processes:
                with suppress(psutil.NoSuchProcess):
                    send_signal(member)


class Cluster:
    """Only the addresses, the directories and `overrides` differ from the compose file."""

    def __init__(self, directory, corpora, overrides):
        self.directory, self.corpora, self.overrides = directory, corpora, overrides
        self.services = load_services(write_env_file(directory, TASKS_PER_WORKER=2, TASKS_AT_ONCE=4))
        self.ports = {name: find_free_port() for name in ("postgres", "redis", "azurite", "api-server")}
        self.processes = {}
        self.stack = ExitStack()
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{self.ports['api-server']}", trust_env=False, timeout=120)

    def localize_value(self, text, home):
        for pattern, replacement in {
            r"@postgres/": f"@127.0.0.1:{self.ports['postgres']}/",
            r"(?<=[@/])(redis|azurite|api-server):\d+": lambda match: f"127.0.0.1:{self.ports[match[1]]}",
            r"^0\.0\.0\.0$": "127.0.0.1",
            r"^(/home/airflow|/data)": str(home),
            r"^/opt/shardmill": str(ROOT),
            r"^/corpora$": str(self.corpora),
        }.items():
            text = re.sub(pattern, replacement, text)
        return text

    @property
    def connection_string(self):
        connection = self.services["worker"]["environment"]["AIRFLOW_CONN_WASB_DEFAULT"]
        return json.loads(self.localize_value(connection, self.directory))["extra"]["connection_string"]

    def start_service(self, service, *arguments, name=None):
        name = name or service
        home = self.directory / name
        home.mkdir()
        image_env = dict(re.findall(r"^ENV (\w+)=(\S+)", (ROOT / "Dockerfile").read_text(), re.M))
        settings = {**image_env, **self.services[service].get("environment", {})}
        search_path = [
            Path(sys.executable).parent,
            SERVICE_BINARIES,
            TOOLS / "azurite/node_modules/.bin",
            os.environ["PATH"],
        ]
        env = {
            **{key: self.localize_value(value, home) for key, value in settings.items()},
            "PATH": os.pathsep.join(map(str, search_path)),
            "HOME": str(home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.ports["api-server"]),
            **self.overrides,
        }
        command = [*(self.localize_value(arg, home) for arg in self.services[service]["command"]), *arguments]
        process = run_process(command, self.directory / f"{name}.log", self.ports.get(service), cwd=home, env=env)
        self.processes[name] = self.stack.enter_context(process)
        self.stack.callback(kill_process_tree, self.processes[name])
        return self.processes[name]

    def start_postgres(self):
        """Postgres refuses to run as root, and another user cannot access pytest's directories."""
        settings = self.services["postgres"]["environment"]
        user = settings["POSTGRES_USER"]
        home = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        (home / "password").write_text(settings["POSTGRES_PASSWORD"])
        options = {"cwd": home, "env": {"LC_ALL": "C"}}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (home, home / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = (SERVICE_BINARIES / "initdb").resolve()
        server = [initdb.with_name("postgres"), "-D", "data", "-c", "fsync=off"]
        setup = [initdb, "-D", "data", "-U", user, "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "-N"]
        subprocess.run(setup, check=True, **options)
        single_user_command = [server[0], "--single", *server[1:], "postgres"]
        subprocess.run(single_user_command, input=f"CREATE DATABASE {user}\n", text=True, check=True, **options)
        port = self.ports["postgres"]
        command = [*server, "-h", "127.0.0.1", "-p", port, "-k", ""]
        process = self.stack.enter_context(run_process(command, self.directory / "postgres.log", port, **options))
        # SIGKILL would leak its shared memory.
        self.stack.callback(lambda: (process.terminate(), process.wait(60)))

    def log_in(self):
        password = self.services["api-server"]["environment"]["ADMIN_PASSWORD"]
        token = self.api.post("/auth/token", json={"username": "admin", "password": password}).raise_for_status()
        self.api.headers["Authorization"] = f"Bearer {token.json()['access_token']}"

    def get_json(self, path):
        return self.api.get(f"/api/v2/{path}").raise_for_status().json()

    def trigger_dag(self, dag_id, **conf):
        """Returns the run's path in the API."""
        dag = f"/api/v2/dags/{dag_id}"
        wait_until(lambda: self.api.get(dag).is_success, f"the DAG {dag_id}", 300, 0.5)
        self.api.patch(dag, json={"is_paused": False}).raise_for_status()
        body = {"dag_run_id": "test", "logical_date": None, "conf": conf}
        self.api.post(f"{dag}/dagRuns", json=body).raise_for_status()
        return f"dags/{dag_id}/dagRuns/test"

    def has_finished(self, run):
        return self.get_json(run)["state"] in ("success", "failed")

    def wait_for_success(self, run):
        """Asserts that the run succeeds, and returns its task instances."""
        wait_until(lambda: self.has_finished(run), f"{run} to finish", 900, 0.5)
        tasks = self.get_json(f"{run}/taskInstances")["task_instances"]
        states = [(task["task_id"], task["state"]) for task in tasks]
        assert self.get_json(run)["state"] == "success", f"{states}; the logs are in {self.directory}"
        return tasks


@contextmanager
def run_cluster(directory, corpora, **overrides):
    cluster = Cluster(directory, corpora, overrides)
    with cluster.stack, cluster.api:
        cluster.start_postgres()
        cluster.start_service("redis", "--bind", "127.0.0.1", "--port", cluster.ports["redis"])
        cluster.start_service("azurite", "--blobPort", cluster.ports["azurite"])
        assert cluster.start_service("migrate").wait(600) == 0, (directory / "migrate.log").read_text()
        for service in ("dag-processor", "scheduler"):
            cluster.start_service(service)
        for index in range(cluster.services["worker"]["deploy"]["replicas"]):
            # Containers have distinct host names.
            cluster.start_service("worker", "--celery-hostname", f"worker-{index}", name=f"worker-{index}")
        cluster.start_service("api-server")  # Last, because this call blocks until the port is open.
        cluster.log_in()
        yield cluster
