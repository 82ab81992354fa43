"""`subset: {method: head}` reads only the shards that it needs."""

import logging
import shutil
from datetime import timedelta

import pytest

import shardmill
from shardmill.common.errors import DataError, UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline import planning
from shardmill.pipeline.direct import run_direct
from shardmill.pipeline.gc.clean import clean_store
from shardmill.pipeline.partitions import find_outdated_partitions
from shardmill.pipeline.runner import StageRunner
from shardmill.pipeline.trial import apply_overrides
from shardmill.storage import open_store
from shardmill.storage.credentials import Credentials
from tests.support.data import encode_jsonl, get_small_tokenizer_directory, make_texts
from tests.support.pipeline import Run
from tests.support.project import BuiltRelease

SHARD_COUNT, SHARD_ROWS = 10, 20
PROBED_PATH = "/0.jsonl"
SCHEMA = {"fields": {"shard": "int"}}
SCORERS = """
def count_characters(texts):
    return [len(text) for text in texts]

def reject_poison(texts):
    assert not any("poison" in text for text in texts)
    return [1] * len(texts)
"""


def make_records(index):
    return [{"text": text, "shard": index} for text in make_texts(SHARD_ROWS, index)]


def make_head(documents):
    return {"method": "head", "documents": documents}


def list_texts(count):
    return [record["text"] for index in range(SHARD_COUNT) for record in make_records(index)][:count]


def list_source_names(release):
    return [source["uri"].rpartition("/")[2] for source in release.manifest["sources"]]


@pytest.fixture
def urls(server):
    return [server.add_file(f"{index}.jsonl", encode_jsonl(make_records(index))) for index in range(SHARD_COUNT)]


@pytest.fixture
def local_shards(project):
    (project.directory / "scores.py").write_text(SCORERS)
    return [project.write_shard(f"{index}.jsonl", make_records(index)) for index in range(SHARD_COUNT)]


@pytest.fixture
def overshooting_shards(project, local_shards):
    """Shard 0 is large and has one document, so the second round has the shards 1 to 9."""
    project.write_shard("0.jsonl", [{"text": "word " * 20_000, "shard": 0}])


@pytest.mark.parametrize(("documents", "shard_count"), [(1, 1), (20, 1), (21, 2), (130, 7), (200, 10)])
def test_only_the_needed_shards_are_downloaded_and_each_once(project, server, urls, documents, shard_count):
    release = project.build_release(source={"uri": urls}, subset=make_head(documents))

    paths = [f"/{index}.jsonl" for index in range(shard_count)]
    assert release.read_texts() == list_texts(documents)
    assert sorted(request.path for request in server.reads) == [PROBED_PATH, *paths]
    assert (len(release.manifest["sources"]), release.counts["read"]) == (shard_count, shard_count * SHARD_ROWS)
    assert (release.manifest["partial_read"] or {"unread_shards": 0})["unread_shards"] == SHARD_COUNT - shard_count


@pytest.mark.parametrize(
    "settings",
    [
        {"where": "shard >= 3 AND text_bytes > 100"},
        {"where": "size % 2 = 0", "scorers": {"size": "scores:count_characters"}},
        {"dedup": "exact", "splits": {"test": "30%"}, "shuffle": True},
        {"dedup": "minhash", "source": {"uri": {"train": "raw", "validation": "held_out.jsonl"}}},
        {"steps": [{"blocklist": {"words": "words.txt"}}]},
        {"schema": SCHEMA | {"on_drift": "exclude"}},
        {"subset": {"method": "head", "bytes": "9kB"}},
        {"subset": {"method": "head", "tokens": 5000}},
    ],
    ids=["where", "scorer", "exact", "minhash", "steps", "drift", "bytes", "tokens"],
)
def test_rows_are_those_of_a_full_read_and_the_prefix_is_minimal(project, local_shards, monkeypatch, settings):
    project.write_shard("0.jsonl", [{"text": "dropped", "shard": 0, "added": 1}])
    project.write_shard("2.jsonl", [record | {"text": record["text"].upper()} for record in make_records(1)])
    project.write_shard("3.jsonl", make_records(1))
    project.write_shard("../held_out.jsonl", make_records(4)[:10])
    (project.directory / "words.txt").write_text("dropped\nflour\n")
    subset = make_head(10 if "steps" in settings else 50)
    defaults = {"schema": SCHEMA, "subset": subset, "publish": {"provenance": True}}
    settings = defaults | {"tokenize": get_small_tokenizer_directory()} | settings

    release = project.build_release(**settings)

    monkeypatch.setattr(planning, "is_prefix_sufficient", lambda corpus: False)
    full_release = project.build_release(**settings, store="full")
    for split in ("train", "validation", "test"):
        assert release.read_rows(split) == full_release.read_rows(split)
    sources = [source for source in release.manifest["sources"] if source["split"] == "train"]
    assert len(sources) < SHARD_COUNT
    assert sources[-1]["published"]


def test_version_survives_appended_shards_and_does_not_depend_on_the_cache(project, local_shards):
    for path in local_shards[3:]:
        path.unlink()
    version = project.build_release(subset=make_head(50)).version
    for index in range(3, SHARD_COUNT):
        project.write_shard(f"{index}.jsonl", make_records(index))
    assert project.build_release(subset=make_head(50)).version == version
    assert project.build_release(subset=make_head(50), store="empty").version == version
    project.build_release(store="warm")
    assert project.build_release(subset=make_head(50), store="warm").version == version
    project.write_shard("1.jsonl", make_records(1)[:5])
    assert list_source_names(project.build_release(subset=make_head(50))) == [f"{index}.jsonl" for index in range(4)]


def test_rerun_runs_no_stage_even_after_gc(project, server, urls, monkeypatch):
    location = project.run_direct(source={"uri": urls}, subset=make_head(50))
    assert clean_store(open_store(str(project.store)), timedelta(), False, False, print).live_plan_count == 0
    server.requests.clear()
    monkeypatch.delattr(StageRunner, "get_result")
    assert project.run_direct(source={"uri": urls}, subset=make_head(50)) == location
    assert server.reads == []


def test_gc_between_rounds_removes_nothing_that_the_run_needs(project, server, urls, monkeypatch):
    get_result = StageRunner.get_result

    def collect_and_get_result(runner, task_id):
        clean_store(open_store(str(project.store)), timedelta(), False, False, print)
        return get_result(runner, task_id)

    monkeypatch.setattr(StageRunner, "get_result", collect_and_get_result)
    assert project.build_release(source={"uri": urls}, subset=make_head(70)).read_texts() == list_texts(70)
    assert [request.path for request in server.reads if request.path != PROBED_PATH] == [
        "/1.jsonl",
        "/2.jsonl",
        "/3.jsonl",
    ]


@pytest.mark.usefixtures("overshooting_shards")
@pytest.mark.parametrize("content", [b"\x28\xb5\x2f\xfd truncated", [{"text": "poison"}]], ids=["corrupt", "scorer"])
def test_failing_shard_fails_only_a_head_that_needs_it(project, content):
    project.write_shard("3.jsonl", content)
    scorers = {"score": "scores:reject_poison"}
    release = project.build_release(subset=make_head(41), scorers=scorers)
    assert list_source_names(release) == ["0.jsonl", "1.jsonl", "2.jsonl"]
    with pytest.raises(DataError, match=r"raw/3\.jsonl"):
        project.build_release(subset=make_head(42), scorers=scorers)


def test_max_bytes_counts_only_the_needed_shards(project, server, urls):
    source = {"uri": urls, "max_bytes": sum(len(server.files[f"/{index}.jsonl"]) for index in range(3))}
    assert project.build_release(source=source, subset=make_head(60)).read_texts() == list_texts(60)
    with pytest.raises(UsageError, match=r"its 4 shards are a download of .* source\.max_bytes"):
        project.build_release(source=source, subset=make_head(61))
    assert "/3.jsonl" not in {request.path for request in server.reads}


def test_shortage_states_the_total_until_a_shard_is_appended(project, local_shards):
    with pytest.raises(DataError, match=r"needs 201 documents, .* has only 200"):
        project.build_release(subset=make_head(201))
    project.write_shard("a.jsonl", make_records(10))
    assert len(project.build_release(subset=make_head(201)).read_texts()) == 201


@pytest.mark.parametrize("settings", [{"subset": make_head("5%")}, {"schema": {"on_drift": "exclude"}}])
def test_percentage_and_inferred_exclusions_read_all_shards(project, local_shards, settings):
    release = project.build_release(**{"subset": make_head(10)} | settings)
    assert (release.read_texts(), release.counts["read"]) == (list_texts(10), SHARD_COUNT * SHARD_ROWS)


def test_provenance_is_relative_to_the_roots_of_unread_shards_too(project):
    paths = [str(project.write_shard(f"{name}/data/0.jsonl", make_records(0))) for name in "ab"]
    release = project.build_release(source={"uri": paths}, subset=make_head(1), publish={"provenance": True})
    assert release.read_rows()[0]["provenance"] == {"uri": "a/data/0.jsonl", "line": 1}


def test_max_bad_applies_to_all_needed_whole_files_together(project):
    texts = make_texts(600)
    for index, text in enumerate(texts):
        project.write_shard(f"{index:03}.txt", text.encode() if index else b"caf\xe9")
    release = project.build_release(schema={"document": "file"}, subset=make_head(400))
    assert (release.read_texts(), release.counts["read"]) == (texts[1:401], 401)


def test_small_shards_are_validated_once_although_they_are_bundled(project):
    for index in range(100):
        project.write_shard(f"{index:03}.jsonl", make_records(index))
    run = Run(project, subset=make_head(97 * SHARD_ROWS))
    assert any(item.shards for item in run.plan.items)
    before = project.list_work_files()
    assert len(run.publish_release().manifest["sources"]) == 97
    assert project.list_rewritten_kinds(before).isdisjoint({"sources", "parts"})


def test_round_count_is_logarithmic(project, caplog):
    for index in range(150):
        project.write_shard(f"{index:03}.jsonl", make_records(index)[: 9 if index in (0, 140) else 0] or [{"text": ""}])
    with caplog.at_level(logging.INFO, "shardmill"):
        release = project.build_release(subset=make_head(10))
    assert len(release.manifest["sources"]) == 141
    assert 1 < sum(message.startswith("head: ") for message in caplog.messages) <= 8


def test_check_and_lookback_download_nothing(project, urls):
    corpus_file = project.write_corpus_file(source={"uri": urls, "max_bytes": "20kB"}, subset=make_head(30))
    assert "as many of 9 more as the head needs" in project.run_command("check", corpus_file).stdout
    arguments = load_corpus(corpus_file), project.directory, ["all"], Credentials()
    assert list(find_outdated_partitions(*arguments)) == ["all"]
    assert not (project.store / "work").exists()
    run_direct(corpus_file)
    assert list(find_outdated_partitions(*arguments)) == []


def test_dag_python_and_form_override_build_the_same_version(project, server, urls):
    corpus_file = project.write_corpus_file(source={"uri": urls}, subset=make_head(50))
    result = project.run_command("run", corpus_file)
    release = BuiltRelease(result.stdout.strip())
    assert "3 shards (7 more not read" in result.stderr
    assert release.read_texts() == list_texts(50)
    shutil.rmtree(project.store)
    assert shardmill.build(corpus_file).version == release.version
    corpus = load_corpus(project.write_corpus_file(source={"uri": urls}, subset=make_head(200), store="trial"))
    assert BuiltRelease(run_direct(apply_overrides(corpus, subset_size=50))).version == release.version
    assert {request.path for request in server.reads} == {"/0.jsonl", "/1.jsonl", "/2.jsonl"}
