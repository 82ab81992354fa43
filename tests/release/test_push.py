"""`shardmill push`, with the real huggingface_hub, hf_xet and datasets, against a Hub on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.pipeline.direct import run_direct
from tests.support.data import get_tokenizer_directory, make_pile_records, make_writable
from tests.support.http_server import Reply
from tests.support.hub_storage import SIGNATURE, XET_TOKEN
from tests.support.project import BuiltRelease
from tests.support.writable_hub import REPO, TOKEN, run_writable_hub

DESTINATION = f"hf://datasets/{REPO}"
WITHOUT_XET = {"HF_HUB_DISABLE_XET": "1"}
LOAD_DATASET = f"""
import datasets, json
datasets.config.USE_PARQUET_EXPORT = False  # It queries another host than HF_ENDPOINT.
loaded = datasets.load_dataset({REPO!r})
print(json.dumps({{name: split.to_list() for name, split in loaded.items()}}))
"""
SMALL_COMMITS = "import shardmill.release.hub.upload as upload; upload.MAX_COMMIT_FILES = 4"


@pytest.fixture
def hub(project, monkeypatch):
    project.write_shard("a.jsonl", make_pile_records(600))
    with run_writable_hub() as hub:
        variables = {
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_XET": "0",
        }
        hub.environment = hub.make_environment(project.directory) | variables
        yield hub


@pytest.fixture
def run_python(project, hub, monkeypatch):
    def run_python(code, *arguments, env=None, expected_status=0):
        with monkeypatch.context() as patch:
            for name, value in (hub.environment | (env or {})).items():
                patch.setenv(name, value)
            command = [sys.executable, "-c", code, *map(str, arguments)]
            result = subprocess.run(command, cwd=project.directory, capture_output=True, text=True)
        assert result.returncode == expected_status and "Traceback" not in result.stderr, result.stderr
        assert not any(secret in result.stdout + result.stderr for secret in (TOKEN, XET_TOKEN, SIGNATURE))
        return result

    return run_python


@pytest.fixture
def push(run_python):
    def push(location, *options, setup="", destination=DESTINATION, **keywords):
        code = f"{setup}\nfrom shardmill.cli import main; main()"
        return run_python(code, "push", location, destination, *options, **keywords)

    return push


def read_files(release):
    return {
        str(path.relative_to(release.path)): path.read_bytes() for path in release.path.rglob("*") if path.is_file()
    }


def list_main_states(hub):
    """Return the files of each commit of the main branch, oldest first."""
    history = reversed(hub.refs["main"].list_history())
    return [{path: data for path, data in commit.files.items() if path != ".gitattributes"} for commit in history]


@pytest.mark.parametrize(("upload_mode", "env"), [("lfs", {}), ("xet", {}), ("lfs", WITHOUT_XET)], ids=str)
def test_release_is_pushed_privately_in_one_commit(project, hub, push, upload_mode, env):
    release, hub.upload_mode = project.build_release(tokenize=get_tokenizer_directory()), upload_mode
    result = push(release.path.parent, env=env)
    assert result.stdout == f"{DESTINATION}@{hub.refs['main'].sha}\n"
    assert hub.is_private and list_main_states(hub) == [{}, read_files(release)]
    assert any("xorbs" in request.path for request in hub.storage.requests) == (not env)
    written = b"".join(path.read_bytes() for path in (project.directory / "hf").rglob("*") if path.is_file())
    assert TOKEN.encode() not in written


def test_new_version_replaces_the_earlier_one_in_load_dataset(project, hub, push, run_python):
    first = project.build_release(splits={"validation": "10%"}, publish={"shard_size": "20kB", "formats": ["jsonl"]})
    push(first.path)
    expected = {split: first.read_rows(split) for split in ("train", "validation")}
    assert json.loads(run_python(LOAD_DATASET).stdout) == expected
    hub.add_commit({"LICENSE": b"terms"})
    second = project.build_release(subset={"documents": 7})
    push(second.path)
    assert hub.main_files == read_files(second) | {"LICENSE": b"terms"}
    assert json.loads(run_python(LOAD_DATASET).stdout) == {"train": second.read_rows()}
    head, uploaded_bytes = hub.refs["main"], hub.storage.uploaded_bytes
    push(second.path)
    assert (hub.refs["main"], hub.storage.uploaded_bytes) == (head, uploaded_bytes)


@pytest.mark.parametrize("env", [{}, WITHOUT_XET], ids=["xet", "lfs"])
def test_push_of_several_commits_is_invisible_until_complete_and_resumes(project, hub, push, env):
    first = project.build_release(publish={"shard_size": "30kB", "formats": ["jsonl"]})
    push(first.path, env=env)
    second, commit_requests = project.build_release(publish={"shard_size": "5kB"}), []

    def refuse_later_commits(request):
        commit_requests.extend([request] * ("/commit/" in request.path))
        return Reply(403) if len(commit_requests) > 4 else None

    hub.intercept_request = refuse_later_commits
    assert "access was refused" in push(second.path, setup=SMALL_COMMITS, env=env, expected_status=1).stderr
    assert hub.main_files == read_files(first)
    committed = read_files(second).items() & hub.refs["refs/pr/1"].files.items()
    hub.intercept_request = lambda request: None
    hub.requests.clear()
    hub.storage.requests.clear()
    push(second.path, setup=SMALL_COMMITS, env=env)
    assert list_main_states(hub) == [{}, read_files(first), read_files(second)]
    assert [details["status"] for details in hub.pull_requests] == ["merged"]
    assert committed and not any(path.encode() in request.body for path, _ in committed for request in hub.requests)
    assert hub.storage.uploaded_bytes < sum(file["bytes"] for file in second.manifest["files"])


def test_pull_request_of_another_user_is_not_merged(project, hub, push):
    release = project.build_release(publish={"shard_size": "30kB"})
    hub.create_repository()
    hub.add_pull_request(f"Publish test/all/{release.version} on {hub.refs['main'].sha[:12]}", "bob")
    hub.add_commit({"text/train/other.parquet": b"rows"}, branch="refs/pr/1")
    push(release.path, setup=SMALL_COMMITS)
    assert hub.main_files == read_files(release)


@pytest.mark.parametrize("setup", ["", SMALL_COMMITS], ids=["one commit", "several commits"])
def test_concurrent_commit_fails_the_push(project, hub, push, setup):
    release = project.build_release(publish={"shard_size": "30kB"})

    def commit_concurrently(request):
        if "/preupload/" in request.path and not hub.main_files:
            hub.add_commit({"text/train/other.parquet": b"rows"})

    hub.intercept_request = commit_concurrently
    assert "Run again" in push(release.path, setup=setup, expected_status=1).stderr
    assert hub.main_files == {"text/train/other.parquet": b"rows"}


def test_transient_failures_are_retried_and_log_no_signed_url(project, hub, push):
    release, failed = project.build_release(), set()

    def fail_once(request):
        if (request.method == "PUT" or "/commit/" in request.path) and request.method not in failed:
            failed.add(request.method)
            return Reply(503)
        return None

    hub.intercept_request = hub.storage.intercept_request = fail_once
    assert "503" in push(release.path, env=WITHOUT_XET).stderr
    assert failed == {"PUT", "POST"} and hub.main_files == read_files(release)


def test_public_repository_needs_the_flag(project, hub, push):
    release = project.build_release()
    hub.create_repository(is_private=False)
    assert "is public" in push(release.path, expected_status=2).stderr
    assert not hub.storage.requests and not hub.main_files
    push(release.path, "--public")
    assert hub.main_files == read_files(release)


def test_private_repository_becomes_public_only_without_earlier_versions(project, hub, push):
    first, second = (project.build_release(subset={"documents": count}) for count in (5, 6))
    push(first.path)
    assert "earlier commits" in push(second.path, "--public", expected_status=2).stderr
    assert hub.is_private
    push(first.path, "--public")
    assert not hub.is_private


@pytest.mark.parametrize(
    ("has_release", "path"),
    [(False, "data.csv"), (False, "manifest.json"), (True, "text/train/own.parquet"), (True, ".gitignore")],
)
def test_files_of_others_are_neither_replaced_nor_mixed_in(project, hub, push, has_release, path):
    release = project.build_release()
    hub.create_repository()
    head = hub.add_commit((read_files(release) if has_release else {}) | {path: b"{}"})
    assert f"did not push: {path}." in push(release.path, "--force", expected_status=2).stderr
    assert hub.refs["main"] is head


def test_trial_and_another_corpus_need_force(project, hub, push):
    other = project.build_release(name="other")
    trial = BuiltRelease(run_direct(project.write_corpus_file(), trial_records=5))
    assert "is a trial" in push(trial.path, expected_status=2).stderr and not hub.requests
    push(trial.path, "--force")
    assert "holds test/all" in push(other.path, expected_status=2).stderr
    push(other.path, "--force")
    assert hub.main_files == read_files(other)


def test_corrupt_file_is_not_pushed_even_with_its_size_and_time(project, hub, push):
    release = project.build_release()
    file = make_writable(release.path / "text/train/00000.parquet")
    file.write_bytes(file.read_bytes()[::-1])
    assert "00000.parquet: its SHA-256" in push(release.path, expected_status=1).stderr and not hub.requests
    (release.path / "manifest.json").touch()
    assert "00000.parquet: is corrupt" in push(release.path, expected_status=1).stderr
    assert not hub.main_files and not hub.storage.requests


def test_invalid_destination_or_token_is_a_clear_error(project, hub, push):
    path = project.build_release().path
    for destination in (REPO, f"{DESTINATION}/data", f"{DESTINATION}@main", "hf://datasets/corpus"):
        assert "hf://datasets/ORG/NAME" in push(path, destination=destination, expected_status=2).stderr
    assert "no token is set" in push(path, env={"HF_TOKEN": ""}, expected_status=1).stderr
    assert "access was refused" in push(path, env={"HF_TOKEN": "hf_expired"}, expected_status=1).stderr


def test_release_in_azure_is_pushed_through_bounded_scratch(project, hub, push, container):
    settings = {"tokenize": get_tokenizer_directory(), "publish": {"shard_size": "20kB"}}
    location = project.run_direct(store=f"az://{container.container_name}/store", **settings)
    scratch, file_counts = project.directory / "scratch", []
    hub.storage.intercept_request = lambda request: file_counts.append(len(list(Path(scratch).glob("*/tmp*"))))
    setup = "import shardmill.release.hub.upload as upload; upload.MAX_UPLOAD_BYTES = 1"
    push(location, setup=setup, env={"SHARDMILL_SCRATCH": str(scratch)})
    prefix = location.split("/", 3)[3] + "/"
    blobs = {name.removeprefix(prefix): name for name in container.list_blob_names(name_starts_with=prefix)}
    assert hub.main_files == {path: container.download_blob(name).readall() for path, name in blobs.items()}
    assert max(file_counts) == 1 and not list(scratch.iterdir())
