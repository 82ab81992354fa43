"""Sources on a local server that implements the Hub's protocol."""

import gzip
import json
import logging
import math
import random
import traceback
from pathlib import Path

import pytest
from huggingface_hub import HfApi, constants

import shardmill
from shardmill.common.errors import (
    AccessError,
    CorruptFileError,
    NotFoundError,
    PartitionMissingError,
    ServiceError,
    UsageError,
)
from shardmill.pipeline.direct import run_direct
from shardmill.sources import SourceResolver, transfer
from tests.support import faults
from tests.support.data import GPT2, compress_zstd, encode_jsonl, get_tokenizer_directory, make_pile_records, make_texts
from tests.support.hub import run_hub
from tests.support.project import BuiltRelease
from tests.support.servers import ROOT

REPO = "hf://datasets/me/data"
TOKEN = "hf_madeUpForThisTest"


def make_shard(*texts):
    return compress_zstd(encode_jsonl({"text": text} for text in texts))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with run_hub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf/token"))
        yield server


def read_texts(uri):
    return [record["text"] for record in shardmill.read(uri)]


def test_listing_reads_every_page_and_matches_huggingface_hub(hub):
    names = [f"d/{index}.jsonl.zst" for index in range(7)] + ["d/deep/100% é #1 [x].jsonl"]
    files = {name: make_shard(name) if name.endswith("zst") else encode_jsonl([{"text": name}]) for name in names}
    hub.add_commit("me/data", {**files, "README.md": b"# Data", ".gitattributes": b"*.zst lfs"})
    assert read_texts(REPO) == read_texts(f"{REPO}/d") == read_texts(f"{REPO}/**/*.jsonl*") == names
    expected_files = HfApi(hub.url, token=False).list_repo_tree("me/data", "d", repo_type="dataset")
    assert [(source.uri, source.size, source.digest) for source in SourceResolver().find_shards(f"{REPO}/d/*.zst")] == [
        (f"{REPO}/{file.path}", file.size, f"sha256:{file.lfs.sha256}")
        for file in expected_files
        if file.path != "d/deep"
    ]


@pytest.mark.parametrize("revision", ["refs/convert/parquet", "refs%2Fconvert%2Fparquet", "commit"])
def test_revision_in_the_uri_selects_the_commit(hub, revision):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("main")})
    commit = hub.add_commit("me/data", {"a.jsonl.zst": make_shard("other")}, "refs/convert/parquet")
    assert read_texts(f"{REPO}@{revision.replace('commit', commit)}/a.jsonl.zst") == ["other"]


@pytest.mark.parametrize(
    ("uri", "error_type", "message"),
    [
        ("hf://datasets/me/other/a", NotFoundError, "no such data set or revision"),
        (f"{REPO}@dev/a", NotFoundError, "no such data set or revision"),
        (f"{REPO}/none/*.zst", NotFoundError, "matches nothing"),
        ("hf://me/data/a", UsageError, "hf://datasets/OWNER/NAME"),
    ],
)
def test_invalid_uri_reports_the_invalid_component(hub, uri, error_type, message):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a")})
    with pytest.raises(error_type, match=message):
        read_texts(uri)


def test_listing_is_retried_after_rate_limits_and_timeouts(hub, delays, short_timeout):
    hub.add_commit("me/data", {f"{index}.jsonl.zst": make_shard(str(index)) for index in range(5)})
    hub.script += [
        faults.set_status(429, Retry_After=9),
        faults.stall_response(3),
        faults.set_status(200),
        faults.drop_connection(0),
    ]
    assert read_texts(REPO) == list("01234")
    assert delays[0] == 9


@pytest.mark.parametrize("success_count", [2, 3], ids=["next page", "listed directory"])
def test_incomplete_listing_is_an_error(hub, success_count):
    hub.add_commit("me/data", {name: make_shard(name) for name in ("a.zst", "b.zst", "c/d.zst")})
    hub.script += [faults.keep_reply] * success_count + [faults.set_status(404)]
    with pytest.raises(ServiceError, match="listing is incomplete"):
        read_texts(REPO)


@pytest.mark.parametrize("is_private", [False, True], ids=["gated", "private"])
def test_token_grants_access_and_is_not_sent_to_the_cdn(project, hub, monkeypatch, is_private):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a")})
    hub.token, hub.is_private = TOKEN, is_private
    with pytest.raises(AccessError, match=r"401 .*accept its terms.*HF_TOKEN"):
        project.build_release(source={"uri": REPO})
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n")
    assert project.build_release(source={"uri": REPO}).read_texts() == ["a"]
    assert hub.cdn.reads
    assert not any("authorization" in request.headers for request in hub.cdn.requests)


def test_token_of_hf_auth_login_is_used(hub):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a")})
    hub.token = TOKEN
    Path(constants.HF_TOKEN_PATH).parent.mkdir()
    Path(constants.HF_TOKEN_PATH).write_text(TOKEN)
    assert read_texts(REPO) == ["a"]


@pytest.mark.parametrize("token", ["hf_hush\x0bhush", "hf_hushé"])
def test_token_with_invalid_characters_is_omitted_from_the_error(hub, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UsageError, match="Check the URL and the token") as raised:
        read_texts(REPO)
    assert "hush" not in str(raised.value)
    assert raised.value.__context__ is None


def test_run_reads_one_commit_while_the_branch_is_updated(project, hub):
    def make_files(label):
        return {"train.jsonl.zst": make_shard(f"{label} train"), "val.jsonl": encode_jsonl([{"text": f"{label} val"}])}

    hub.add_commit("me/data", make_files("old"))
    hub.script.append(lambda reply: hub.add_commit("me/data", make_files("new")))
    source = {"uri": {"train": f"{REPO}/train.*", "validation": f"{REPO}/val.*"}}
    for label in ("old", "new"):
        release = project.build_release(source=source)
        assert (release.read_texts(), release.read_texts("validation")) == ([f"{label} train"], [f"{label} val"])


def test_new_commit_fetches_only_the_shards_that_it_changed(project, hub):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a")})
    project.build_release(source={"uri": REPO})
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a"), "b.jsonl.zst": make_shard("b")})
    hub.requests.clear()
    assert project.build_release(source={"uri": REPO}).read_texts() == ["a", "b"]
    assert {request.path.rpartition("/")[2] for request in hub.reads if "/resolve/" in request.path} == {"b.jsonl.zst"}


def test_download_resumes_through_a_new_signed_url(project, hub):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard(*make_texts(200))})
    hub.cdn.script += [faults.keep_reply, faults.drop_connection(1234), faults.set_status(403)]
    assert project.build_release(source={"uri": REPO}).read_texts() == make_texts(200)
    assert hub.cdn.reads[-1].range == "bytes=1234-"


@pytest.fixture
def large_shard_texts(hub, monkeypatch):
    """The shard is downloaded in more than 20 concurrent ranges."""
    texts = [random.Random(index).randbytes(500).hex() for index in range(1000)]
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard(*texts)})
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(transfer, "MULTIPART_THRESHOLD_BYTES", 80_000)
    hub.token = TOKEN
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return texts


def test_probe_ranges_and_resumption_share_one_resolve_request(project, hub, large_shard_texts):
    hub.cdn.script += [faults.keep_reply] * 3 + [faults.drop_connection(1234), faults.set_status(503)]
    assert project.build_release(source={"uri": REPO}).read_texts() == large_shard_texts
    assert len(hub.cdn.reads) > 20
    assert [request.range for request in hub.resolve_requests] == [None]
    assert not any(TOKEN in str(request) for request in hub.cdn.requests)


def test_read_makes_one_resolve_request(hub, large_shard_texts):
    assert read_texts(REPO) == large_shard_texts
    assert len(hub.cdn.reads) > len(hub.resolve_requests) == 1


def test_concurrent_ranges_renew_an_expired_url_once(project, hub, large_shard_texts, caplog):
    caplog.set_level(logging.DEBUG)
    hub.cdn.max_signature_uses = 10
    assert project.build_release(source={"uri": REPO}).read_texts() == large_shard_texts
    success_count = sum(request.sent_bytes > 0 for request in hub.cdn.requests)
    assert len(hub.resolve_requests) == math.ceil(success_count / 10) > 2
    assert not any(TOKEN in str(request) for request in hub.cdn.requests)
    assert "cdn-signature" not in caplog.text
    assert not any(b"cdn-signature" in path.read_bytes() for path in project.store.rglob("*") if path.is_file())


def test_url_that_is_always_rejected_is_omitted_from_the_error(hub, large_shard_texts):
    hub.cdn.max_signature_uses = 0
    with pytest.raises(AccessError, match=r"a\.jsonl\.zst: 403") as raised:
        read_texts(REPO)
    assert len(hub.resolve_requests) == 2
    assert "cdn-signature" not in "".join(traceback.format_exception(raised.value))


def test_signed_url_is_not_reused_without_its_token(hub, large_shard_texts, monkeypatch):
    assert read_texts(REPO) == large_shard_texts
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(AccessError, match="401"):
        read_texts(REPO)


def test_redirect_within_the_hub_keeps_the_token(hub, monkeypatch):
    commit = hub.add_commit("me/data", {"a.jsonl": encode_jsonl([{"text": "a"}])})
    hub.token = TOKEN
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    sources = SourceResolver()
    source = sources.find_single_shard(REPO)
    hub.script.append(faults.set_status(307, Location=f"/api/datasets/me/data/resolve/{commit}/a.jsonl"))
    assert b"".join(sources.get_remote(source).stream_bytes(source, 2, 6)) == b"text"


def test_range_of_a_file_without_a_redirect_is_read_from_the_hub(hub):
    hub.add_commit("me/data", {"a.jsonl": encode_jsonl([{"text": "a"}])})
    sources = SourceResolver()
    remote = sources.get_remote(source := sources.find_single_shard(REPO))
    assert b"".join(remote.stream_bytes(source, 2, 6)) == b"text"
    assert remote.supports_ranges


@pytest.mark.parametrize(("sent_text", "message"), [(b"B", "its sha256 checksum is"), (b"BB", "its size is")])
def test_file_with_a_checksum_or_size_mismatch_is_not_stored(project, hub, sent_text, message):
    hub.add_commit("me/data", {"a.jsonl.zst": b'{"text": "A"}'})
    hub.cdn.files[f"/{SourceResolver().find_single_shard(REPO).etag}"] = b'{"text": "%s"}' % sent_text
    with pytest.raises(CorruptFileError, match=f"{message} .* not stored"):
        project.build_release(source={"uri": REPO})
    assert not [path for path in project.store.glob("work/raw/**/*") if path.is_file()]


def test_partition_is_missing_only_under_a_parent_that_can_be_listed(project, hub):
    hub.add_commit("me/data", {"data/monday/a.jsonl.zst": make_shard("a")})
    location = project.run_direct("monday", source={"uri": f"{REPO}/data/{{partition}}/*.zst"})
    assert BuiltRelease(location).read_texts() == ["a"]
    with pytest.raises(PartitionMissingError, match="partition friday does not exist"):
        run_direct(project.corpus_file, "friday")
    for invalid_parent in (f"{REPO}/dta", "hf://datasets/me/dta/data"):
        with pytest.raises(NotFoundError) as raised:
            project.run_direct("monday", source={"uri": f"{invalid_parent}/{{partition}}/*.zst"})
        assert not isinstance(raised.value, PartitionMissingError)


def test_dag_reads_the_token_from_a_connection(project, hub):
    hub.add_commit("me/data", {"a.jsonl.zst": make_shard("a")})
    hub.token = TOKEN
    project.write_corpus_file(source={"uri": REPO, "conn_id": "hub"})
    connection = json.dumps({"conn_type": "generic", "password": TOKEN})
    result = project.run_command(
        "run", project.corpus_file, env={**hub.make_environment(project.directory), "AIRFLOW_CONN_HUB": connection}
    )
    assert BuiltRelease(result.stdout.strip()).read_texts() == ["a"]


FINEWEB_FIELDS = {
    "id": "<urn:uuid:1>",
    "dump": "CC-MAIN-2024-10",
    "url": "https://example.org",
    "file_path": "s3://a/b",
}
FINEWEB_FIELDS |= {"language": "en", "language_score": 0.9, "token_count": 7}
DUMP_PATHS = [f"data/CC-MAIN-2024-10/000_0000{index}.parquet" for index in range(3)]
#: Each corpus's repository, a record's other fields, its files by split, and files that it must not read.
SHIPPED_CORPORA = {
    "pile": (
        "monology/pile-uncopyrighted",
        {"meta": make_pile_records(1)[0]["meta"]},
        {
            "train": [f"train/0{index}.jsonl.zst" for index in range(3)],
            "validation": ["val.jsonl.zst"],
            "test": ["test.jsonl.zst"],
        },
        [],
    ),
    "c4": (
        "allenai/c4",
        {"timestamp": "2019-04-25T12:57:54Z", "url": "https://example.org"},
        {"train": ["en/c4-train.00000-of-01024.json.gz"], "validation": ["en/c4-validation.00000-of-00008.json.gz"]},
        ["en.noclean/c4-train.00000-of-07168.json.gz"],
    ),
    "fineweb": (
        "HuggingFaceFW/fineweb",
        {**FINEWEB_FIELDS, "date": "2024-02-21T00:00:00Z"},
        {"train": DUMP_PATHS},
        ["data/CC-MAIN-2024-18/000_00000.parquet", "sample/10BT/000_00000.parquet"],
    ),
    "fineweb-edu": (
        "HuggingFaceFW/fineweb-edu",
        {**FINEWEB_FIELDS, "score": 3.2, "int_score": 3},
        {"train": DUMP_PATHS},
        [],
    ),
}


@pytest.mark.parametrize("name", SHIPPED_CORPORA)
def test_shipped_corpus_builds_from_a_mock_of_its_repository(project, hub, name):
    repo, fields, splits, unrelated_paths = SHIPPED_CORPORA[name]

    def make_content(path):
        records = [{"text": f"{path} {text}", **fields} for text in make_texts(5)]
        if path.endswith(".gz"):
            return gzip.compress(encode_jsonl(records))
        return project.write_shard(path, records).read_bytes()

    paths = [path for files in [*splits.values(), unrelated_paths] for path in files]
    hub.add_commit(repo, {"README.md": b"# Card", **{path: make_content(path) for path in paths}})
    hub.add_commit(GPT2, {file.name: file.read_bytes() for file in Path(get_tokenizer_directory()).glob("*.json")})
    partition = ["--partition", "CC-MAIN-2024-10"] if "fineweb" in name else []

    result = project.run_command(
        "run",
        ROOT / f"include/corpora/{name}.yaml",
        "--direct",
        *partition,
        env=hub.make_environment(project.directory),
    )

    release = BuiltRelease(result.stdout.strip())
    assert {split: release.read_texts(split) for split in release.manifest["splits"]} == {
        split: [f"{path} {text}" for path in files for text in make_texts(5)] for split, files in splits.items()
    }
    assert release.manifest["tokenizer"]["eos_id"] == 50256
    assert all(row["extra"] is None for row in release.read_rows())
