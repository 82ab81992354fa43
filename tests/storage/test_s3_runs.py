"""Commands, Airflow and training, with the source and the store in S3. Objects are checked with botocore's client."""

import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import shardmill
from tests.support.data import compress_zstd, decompress_zstd, encode_jsonl, get_tokenizer_directory, make_pile_records
from tests.support.servers import ROOT
from tests.train.support import list_input_ids, run_program

RECORDS = [{**record, "text": f"{index} {record['text']}"} for index, record in enumerate(make_pile_records(200))]
TEXTS = [record["text"] for record in RECORDS]
NO_VARIABLES = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
pytestmark = pytest.mark.usefixtures("set_environment")


@pytest.fixture
def settings(bucket):
    bucket.put_object("raw/0.jsonl.zst", compress_zstd(encode_jsonl(RECORDS[:100])))
    bucket.put_object("raw/1 é.jsonl", encode_jsonl(RECORDS[100:]))
    return {"source": f"{bucket.uri}/raw", "store": f"{bucket.uri}/store"}


@pytest.fixture(scope="module")
def tokenizer():
    """Downloaded before each test's proxy blocks the Hub."""
    return get_tokenizer_directory()


def read_published_texts(bucket, name="test"):
    """Return the `train` texts of LATEST, after checking every file against the manifest."""
    partition = f"store/releases/{name}/all"
    directory = f"{partition}/{bucket.read_object(f'{partition}/LATEST').decode().strip()}"
    texts = []
    for file in json.loads(bucket.read_object(f"{directory}/manifest.json"))["files"]:
        content = bucket.read_object(f"{directory}/{file['path']}")
        assert hashlib.sha256(content).hexdigest() == file["sha256"]
        if file["path"].startswith("text/train/"):
            texts += pq.read_table(io.BytesIO(content))["text"].to_pylist()
    return texts


def find_leaks(secret, bucket, results, *directories):
    contents = {key: bucket.read_object(key) for key in bucket.list_keys()}
    contents |= {"output": "".join(result.stdout + result.stderr for result in results).encode()}
    files = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    contents |= {path: path.read_bytes() for path in files}
    offsets = {location: content.find(secret.encode()) for location, content in contents.items()}
    return [(key, contents[key][max(offset - 300, 0) : offset]) for key, offset in offsets.items() if offset >= 0]


def test_commands_build_read_and_clean_a_store(project, bucket, settings):
    bucket.put_object("lists/blocked.txt", b"199\n")
    steps = [{"blocklist": {"words": f"{bucket.uri}/lists/*.txt"}}]
    release = f"{settings['store']}/releases/test/all"
    project.run_command("run", project.write_corpus_file(**settings, steps=steps), "--direct")
    assert read_published_texts(bucket) == TEXTS[:199]
    assert bucket.list_keys("store/work/raw/") == []
    assert "199" in project.run_command("show", release).stdout
    assert json.loads(project.run_command("head", release, "-n", 1).stdout)["text"] == TEXTS[0]
    assert json.loads(project.run_command("inspect", release, "--dropped").stdout)["text"] == TEXTS[199]
    assert bucket.list_keys("store/work/parts/")
    project.run_command("gc", settings["store"], "--older-than", "0")
    assert bucket.list_keys("store/work/parts/") == []
    project.run_command("verify", release)
    (key,) = [key for key in bucket.list_keys("store/releases/") if key.endswith(".parquet")]
    bucket.put_object(key, bucket.read_object(key)[::-1])
    result = project.run_command("verify", release, expected_status=1)
    assert "SHA-256 differs" in result.stdout + result.stderr


def test_shards_are_copied_between_s3_and_a_local_disk(project, bucket, settings):
    project.write_shard("a.jsonl", RECORDS[:5])
    assert project.build_release(source=settings["source"]).read_texts() == TEXTS
    project.run_direct(store=settings["store"])
    assert read_published_texts(bucket) == TEXTS[:5]


def test_mini_shard_has_exactly_the_first_records(project, bucket, settings):
    project.run_command("mini", f"{bucket.uri}/raw/0.jsonl.zst", f"{bucket.uri}/mini.jsonl.zst", "-n", 7)
    assert decompress_zstd(bucket.read_object("mini.jsonl.zst")) == encode_jsonl(RECORDS[:7])


def test_release_serves_as_a_reference_and_as_a_mixture_source(project, bucket, settings, tokenizer):
    settings["tokenize"] = tokenizer
    project.run_direct(**settings | {"name": "first", "source": f"{bucket.uri}/raw/0.*"})
    project.run_direct(**settings, dedup={"method": "exact", "against": f"{settings['store']}/releases/first/all"})
    assert read_published_texts(bucket) == TEXTS[100:]
    sources = {"all": {"release": f"{settings['store']}/releases/[ft]*/all", "weight": 1}}
    project.run_direct(**settings | {"name": "mixed", "source": None, "mix": {"tokens": 2000, "sources": sources}})
    mixed_texts = set(read_published_texts(bucket, "mixed"))
    assert mixed_texts < set(TEXTS) and mixed_texts & set(TEXTS[:100]) and mixed_texts & set(TEXTS[100:])


def test_training_reads_the_same_batches_in_forked_and_spawned_workers(
    project, seaweedfs, settings, tokenizer, monkeypatch
):
    monkeypatch.setenv("SHARDMILL_CACHE", str(project.directory / "cache"))
    settings |= {
        "tokenize": tokenizer,
        "splits": {"validation": "20%"},
        "publish": {"shard_size": 8000},
    }
    location, local_location = project.run_direct(**settings), project.run_direct(**settings | {"store": "store"})
    results = run_program("loaders.py", location)
    assert len(results["no_workers"]) > 20 and results["fork"] == results["spawn"] == results["no_workers"]
    pickled = pickle.dumps(shardmill.open_release(location).tokens("train", 64))
    assert seaweedfs.secret_access_key.encode() not in pickled
    expected_ids = list_input_ids(shardmill.open_release(local_location).tokens("train", 64))
    assert list_input_ids(pickle.loads(pickled)) == expected_ids


def test_run_through_airflow_uses_the_aws_variables_and_leaks_no_secret(project, seaweedfs, bucket, settings):
    result = project.run_command("run", project.write_corpus_file(**settings))
    assert read_published_texts(bucket) == TEXTS
    log_directory = Path(os.environ["XDG_CACHE_HOME"]) / "shardmill/logs"
    assert find_leaks(seaweedfs.secret_access_key, bucket, [result], project.directory, log_directory) == []


def test_dags_use_a_named_aws_connection_and_store_no_secret(project, seaweedfs, bucket, settings, create_airflow_home):
    home, source = create_airflow_home(), {"uri": settings["source"], "conn_id": "lake"}
    corpus_file = project.write_corpus_file(source=source, store=settings["store"], conn_id="lake")
    env = {name: value for name, value in os.environ.items() if name not in seaweedfs.environment} | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW_CONN_LAKE": json.dumps(seaweedfs.make_connection()),
        "SHARDMILL_CORPORA": str(corpus_file),
        "SHARDMILL_RETRIES": "0",
    }
    results = []
    for arguments in (["shardmill_test"], ["housekeeping", "--conf", '{"older_than": "0"}']):
        command = [sys.executable, "-m", "airflow", "dags", "test", *arguments]
        results.append(subprocess.run(command, env=env, capture_output=True, text=True))
        assert results[-1].returncode == 0, (results[-1].stdout + results[-1].stderr)[-4000:]
    assert read_published_texts(bucket) == TEXTS and bucket.list_keys("store/work/parts/") == []
    assert find_leaks(seaweedfs.secret_access_key, bucket, results, project.directory, home) == []


@pytest.mark.parametrize(
    ("overrides", "env", "status", "message"),
    [
        ({}, {"AWS_SECRET_ACCESS_KEY": "hush"}, 1, "(SignatureDoesNotMatch)"),
        ({}, NO_VARIABLES, 1, "Set AWS_ACCESS_KEY_ID"),
        ({"store": "s3://missing/store"}, {}, 2, "the bucket does not exist"),
        ({"source": "s3://missing/raw"}, {}, 2, "the bucket does not exist"),
    ],
)
def test_run_with_a_wrong_credential_or_bucket_names_the_cause(
    project, bucket, settings, overrides, env, status, message
):
    corpus_file = project.write_corpus_file(**settings | overrides)
    result = project.run_command("run", corpus_file, "--direct", env=env, expected_status=status)
    assert message in result.stderr and "Traceback" not in result.stderr and "hush" not in result.stderr
    assert bucket.list_keys("store/") == []
