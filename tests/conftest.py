import compileall
import os
import re
import shutil
import subprocess
import sys
import uuid

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, is_hypothesis_test, settings

from tests.support.azurite import run_azurite
from tests.support.project import Project
from tests.support.seaweedfs import run_seaweedfs
from tests.support.servers import ROOT

SLOWEST_MODULES = ["test_web_ui.py", "test_killed_runs.py", "test_runs.py", "test_celery.py", "test_web_runs.py"]
#: `make test-fast` omits property-based tests, tests whose id matches SLOW_IDS, and tests that use one of SLOW_NAMES.
SLOW_IDS = re.compile(
    r"^tests/(airflow|cluster|secrets|tokenization|train)/|test_(web_ui|web_runs|dags|parquet_limits|s3)|azure|\bs3\b"
)
SLOW_NAMES = {"azurite", "shared_oauth_servers", "airflow_process", "run_command", "run_reader_script", "subprocess"}
SETTING_PREFIXES = ("AZURE_", "AWS_", "AIRFLOW", "SHARDMILL_", "HF_TOKEN")

settings.register_profile(
    "fast", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fast")


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each of the hundreds of subprocesses would compile the source again."""
    if not hasattr(session.config, "workerinput"):
        for directory in ("include", "plugins"):
            compileall.compile_dir(ROOT / directory, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest modules start first. Started last, one would leave the other worker idle for minutes."""
    ranks = {name: rank for rank, name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))
    for item in items:
        names = {*item.fixturenames, *item.function.__code__.co_names}
        if is_hypothesis_test(item.function) or SLOW_IDS.search(item.nodeid) or SLOW_NAMES & names:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skipped test fails under CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test sees the developer's credentials, settings or caches, apart from the Hub's tokenizers."""
    from huggingface_hub import constants

    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES)]:
            patch.delenv(name)
        patch.setenv("AWS_CONFIG_FILE", str(home / "aws-config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "aws-credentials"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("AIRFLOW_HOME", str(home / "airflow"))
        yield


@pytest.fixture(scope="session")
def create_airflow_home(tmp_path_factory, worker_id):
    """Returns a function that creates an AIRFLOW_HOME with an empty database. All workers share one migration."""
    base = tmp_path_factory.getbasetemp()
    template = (base if worker_id == "master" else base.parent) / "airflow-template.db"

    def create_home():
        home = tmp_path_factory.mktemp("airflow")
        with FileLock(template.with_suffix(".lock")):
            if template.exists():
                shutil.copyfile(template, home / "airflow.db")
            else:
                env = {**os.environ, "AIRFLOW_HOME": str(home)}
                subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], env=env, check=True)
                shutil.copyfile(home / "airflow.db", template)
        return home

    return create_home


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def container(azurite, monkeypatch):
    """A new container, with its account's connection string in the environment."""
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
    return azurite.service.create_container(f"c{uuid.uuid4().hex}")


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with run_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def bucket(seaweedfs, monkeypatch):
    """A new bucket, with its server's endpoint and access key in the environment."""
    for name, value in seaweedfs.environment.items():
        monkeypatch.setenv(name, value)
    return seaweedfs.create_bucket()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
