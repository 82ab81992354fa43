"""The bundled DAGs, run by real Airflow."""

import re
import subprocess
import sys
import venv

import pytest

import shardmill
from tests.support.data import GPT2, PILE_FIELDS, compress_zstd, encode_jsonl, make_pile_records
from tests.support.project import BuiltRelease
from tests.support.servers import ROOT

UV = ROOT / ".uv/bin/uv"


def get_last_line(result):
    return result.stdout.splitlines()[-1]


def test_demo_runs_and_prints_the_loading_code(project):
    result = project.run_command("run", ROOT / "include/corpora/demo.yaml")
    release = BuiltRelease(get_last_line(result))
    assert release.store == project.directory / "data"
    assert result.stdout == f"{release.path}\n"
    assert f"load_dataset('{release.path}'" in result.stderr
    assert any("class JSONDecoder" in text for split in ("train", "validation") for text in release.read_texts(split))


def test_dag_builds_on_azure_through_a_connection_the_same_release_as_direct(project, container, azurite):
    shards = [make_pile_records(200, seed) for seed in range(3)]
    for index, shard in enumerate(shards):
        path = project.write_shard(f"{index}.jsonl.zst", shard)
        container.upload_blob(f"raw/{path.name}", path.read_bytes())
    settings = {"schema": PILE_FIELDS, "tokenize": {"tokenizer": GPT2}, "publish": {"shard_size": "40kB"}}
    local_release = project.build_release(**settings)
    root = f"az://{container.container_name}"
    project.write_corpus_file(
        **settings, source={"uri": f"{root}/raw/*.zst", "conn_id": "blobs"}, store=f"{root}/store", conn_id="blobs"
    )
    env = {
        "AIRFLOW_CONN_BLOBS": azurite.airflow_connection,
        "AZURE_STORAGE_CONNECTION_STRING": None,
        "SHARDMILL_BATCH_BYTES": "1",
    }

    location = get_last_line(project.run_command("run", project.corpus_file, env=env))

    assert location == f"{root}/store/releases/test/all/{local_release.version}"
    release = shardmill.open_release(f"{root}/store/releases/test/all")
    assert release.manifest["files"] == local_release.manifest["files"]
    assert [row["text"] for row in release.dataset("train")] == [record["text"] for shard in shards for record in shard]
    assert not list(container.list_blobs("store/work/raw")), "a blob in the store's account is read in place"
    assert "match the manifest" in project.run_command("verify", location).stdout
    rerun = project.run_command("run", project.corpus_file, env=env)
    assert get_last_line(rerun) == location
    assert "download:" not in rerun.stderr


def test_dag_reports_every_corrupt_shard_and_publishes_nothing(project):
    data = compress_zstd(encode_jsonl(make_pile_records(3000)))
    for name, content in {"a": data[:-50], "b": data, "c": data[:-9]}.items():
        project.write_shard(f"{name}.jsonl.zst", content)
    result = project.run_command(
        "run", project.write_corpus_file(), env={"SHARDMILL_BATCH_BYTES": "1"}, expected_status=1
    )
    first_error, second_error, summary = result.stderr.splitlines()[-3:]
    assert "a.jsonl.zst: the file is truncated" in first_error and "c.jsonl.zst: the file is truncated" in second_error
    assert "1 completed shard is cached" in summary
    assert "Traceback" not in result.stderr
    assert not (project.store / "releases").exists()


def test_dag_scores_and_counts_tokens_in_mapped_tasks(project):
    for index in range(2):
        project.write_shard(f"{index}.jsonl", make_pile_records(300, index))
    (project.directory / "scores.py").write_text(
        "def size(texts): return [len(text) for text in texts]\n"
        "def mills(texts): return [text.count('mill') for text in texts]\n"
    )
    settings = {
        "scorers": {"size": "scores:size", "mills": "scores:mills"},
        "where": "size > 40",
        "subset": {"method": "top", "by": "mills", "pool": 200, "tokens": 3000},
        "tokenize": {"tokenizer": GPT2},
    }
    result = project.run_command("run", project.write_corpus_file(**settings))
    assert all(f"measure_{name}:" in result.stderr for name in ("scores", "pool", "tokens"))
    expected = project.build_release(**settings, store="other")
    assert BuiltRelease(get_last_line(result)).manifest["files"] == expected.manifest["files"]


def test_invalid_setting_detected_by_the_plan_task_exits_with_2(project):
    project.write_shard("a.jsonl", make_pile_records(3))
    result = project.run_command("run", project.write_corpus_file(where="nope > 1"), expected_status=2)
    assert "nope" in result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def virtual_environment(tmp_path_factory):
    """Shared, so that the dependencies are installed and compiled to bytecode only once."""
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, symlinks=True)
    return directory


@pytest.mark.parametrize("package_source", ["wheel", "git"])
def test_package_installed_outside_the_checkout_runs_through_airflow(
    project, virtual_environment, package_source, monkeypatch
):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if package_source == "wheel":
        subprocess.run([UV, "build", "-q", "--wheel", "--out-dir", project.directory, ROOT], check=True)
        package = f"{next(project.directory.glob('*.whl'))}[pipeline]"
    else:
        package = f"shardmill[pipeline] @ git+{ROOT.as_uri()}"
    python = virtual_environment / "bin/python"
    # With --exact, no dependency remains from the other parameter's installation.
    options = ["--exact", "--reinstall-package", "shardmill", "--constraint", ROOT / "requirements.txt"]
    subprocess.run([UV, "pip", "install", "-q", "--python", python, *options, package], check=True)
    records = make_pile_records(20)
    project.write_shard("a.jsonl.zst", records)
    command = [virtual_environment / "bin/shardmill", "run", project.write_corpus_file()]
    result = subprocess.run(command, cwd=project.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert BuiltRelease(get_last_line(result)).read_texts() == [record["text"] for record in records]
    code = "from shardmill.config.environment import list_corpus_files; print(*list_corpus_files(), sep='\\n')"
    files = subprocess.check_output([python, "-c", code], cwd=project.directory, text=True).splitlines()
    assert any(file.startswith(str(virtual_environment)) and file.endswith("demo.yaml") for file in files)


def test_on_python_3_15_the_base_package_reads_a_release_and_the_pipeline_requires_3_14(project):
    environment = project.directory / "env"
    subprocess.run([UV, "venv", "-q", "--python", "3.15", environment], check=True)
    install = [UV, "pip", "install", "-q", "--python", environment / "bin/python"]
    subprocess.run([*install, ROOT, "pip"], check=True)
    for installer in (install, [environment / "bin/pip", "install", "--dry-run"]):
        result = subprocess.run([*installer, f"{ROOT}[pipeline]"], capture_output=True, text=True)
        assert result.returncode and re.search(r"needs-python-3[.-]14", result.stderr)
    project.write_shard("a.jsonl.zst", ["a", "b"])
    release = project.build_release()
    code = "import shardmill, sys; print(*(row['text'] for row in shardmill.open_release(sys.argv[1]).dataset()))"
    assert subprocess.check_output([environment / "bin/python", "-c", code, release.path], text=True) == "a b\n"
    result = subprocess.run([environment / "bin/shardmill", "run", project.corpus_file], capture_output=True, text=True)
    assert result.returncode == 2 and "needs Python 3.14" in result.stderr


def test_engine_does_not_import_airflow():
    modules = "shardmill.pipeline.direct, shardmill.stages.publish, shardmill.cli"
    code = f"import sys, {modules}; print('airflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
