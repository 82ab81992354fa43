"""`subset.draw: row_groups` fetches only the drawn row groups of Parquet shards."""

import gzip
import random
from collections import Counter
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from shardmill.common.errors import DataError, SourceChangedError, UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.pipeline import row_group_draw
from shardmill.pipeline.direct import run_direct
from shardmill.pipeline.planning import create_plan
from shardmill.storage.credentials import Credentials
from shardmill.storage.ranges import RangeReader
from tests.support import faults
from tests.support.hub import run_hub
from tests.support.pipeline import Run
from tests.support.project import BuiltRelease

GROUP_ROWS = 50
SAMPLE = {"method": "sample", "documents": "1%", "draw": "row_groups"}
SETTINGS = {"schema": {"fields": {"score": "float"}}, "publish": {"provenance": True}}


def encode_parquet(table, group_rows=GROUP_ROWS):
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=group_rows)
    return sink.getvalue().to_pybytes()


@cache
def make_files(file_count=8, group_count=50):
    rng, files = random.Random(0), {}
    for index in range(file_count):
        rows = range(1, group_count * GROUP_ROWS + 1)
        texts = [f"{index:03}.parquet {row} {rng.randbytes(150).hex()}" for row in rows]
        files[f"{index:03}.parquet"] = encode_parquet(pa.table({"text": texts, "score": [rng.random() for _ in rows]}))
    return files


def write_files(project, files):
    for name, data in files.items():
        project.write_shard(name, data)


def read_drawn_rows(release, files):
    """The rows of the row groups that the manifest lists, as pyarrow reads them from the complete files."""
    rows = []
    for source in release.manifest["sources"]:
        file = pq.ParquetFile(pa.BufferReader(files[source["uri"].rpartition("/")[2]]))
        rows += file.read_row_groups(source["row_groups"]).to_pylist()
    return rows


def check_sample(release, files):
    rows = release.read_rows()
    assert [row["text"] for row in rows] == [row["text"] for row in read_drawn_rows(release, files)]
    assert len(rows) == release.counts["read"] == 4 * GROUP_ROWS
    assert all(row["text"].startswith("{uri} {line} ".format(**row["provenance"])) for row in rows)
    assert release.manifest["partial_read"]["probability"] == 0.01


def count_bytes(files):
    return sum(map(len, files.values()))


@pytest.mark.parametrize("shape", [(8, 50), (1, 400), (400, 1)], ids=str)
def test_one_percent_over_http_fetches_at_most_three_and_a_rerun_nothing(project, server, shape):
    files = make_files(*shape)
    source = {"uri": [server.add_file(*item) for item in files.items()], "max_bytes": count_bytes(files) // 10}
    release = project.build_release(source=source, subset=SAMPLE, **SETTINGS)
    check_sample(release, files)
    # The only file's footer is needed whatever its size.
    footer_bytes = pq.read_metadata(pa.BufferReader(files["000.parquet"])).serialized_size * (len(files) == 1)
    assert server.sent_bytes <= 0.03 * count_bytes(files) + 2 * footer_bytes
    server.requests.clear()
    assert project.build_release(source=source, subset=SAMPLE, **SETTINGS).version == release.version
    assert server.reads == []


def test_hub_and_local_files_give_the_same_version(project, monkeypatch, tmp_path):
    write_files(project, files := make_files())
    with run_hub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf/token"))
        hub.add_commit("me/data", files)
        release = project.build_release(source="hf://datasets/me/data/*.parquet", subset=SAMPLE, **SETTINGS)
    check_sample(release, files)
    assert hub.cdn.sent_bytes <= 0.03 * count_bytes(files)
    assert project.build_release(subset=SAMPLE, **SETTINGS, store="local").version == release.version
    assert "only a random 1% of train's row groups" in (release.path / "README.md").read_text()


def test_azure_source(project, container):
    for name, data in (files := make_files()).items():
        container.upload_blob(f"raw/{name}", data)
    check_sample(project.build_release(source=f"az://{container.container_name}/raw", subset=SAMPLE, **SETTINGS), files)


def test_s3_source_and_store(project, bucket):
    for name, data in (files := make_files()).items():
        bucket.put_object(f"raw/{name}", data)
    release = project.build_release(source=f"{bucket.uri}/raw", subset=SAMPLE, **SETTINGS)
    check_sample(release, files)
    location = project.run_direct(source=f"{bucket.uri}/raw", subset=SAMPLE, **SETTINGS, store=f"{bucket.uri}/store")
    assert location.endswith(release.version)


@pytest.mark.parametrize("pool", ["1%", 200])
def test_top_ranks_all_rows_of_the_pool(project, server, pool):
    files = make_files()
    (project.directory / "scores.py").write_text("def score(texts):\n    return [int(text[-8:], 16) for text in texts]")
    subset = {"method": "top", "by": "quality", "documents": 10, "pool": pool, "draw": "row_groups"}
    source = {"uri": [server.add_file(*item) for item in files.items()]}
    release = project.build_release(source=source, scorers={"quality": "scores:score"}, subset=subset)
    texts = [row["text"] for row in read_drawn_rows(release, files)]
    assert set(release.read_texts()) == set(sorted(texts, key=lambda text: text[-8:])[-10:])
    assert 150 <= len(texts) <= 250
    assert server.sent_bytes <= 0.03 * count_bytes(files)


@pytest.mark.parametrize(
    ("subset", "expected_count"),
    [
        ({"documents": 77, "pool": "2%", "draw": "row_groups"}, 77),
        ({"method": "stratified", "by": "text_bytes", "documents": 77, "pool": "2%", "draw": "row_groups"}, 77),
        ({"method": "top", "by": "score", "documents": "0.5%", "pool": "2%", "draw": "row_groups"}, 100),
        ({"method": "top", "by": "score", "documents": 400, "pool": "2%"}, 400),
    ],
)
def test_size_is_taken_from_a_percentage_pool(project, subset, expected_count):
    write_files(project, make_files())
    assert len(project.build_release(subset=subset, **SETTINGS).read_rows()) == expected_count


def test_every_row_group_has_the_same_probability(project, monkeypatch):
    monkeypatch.setattr(row_group_draw, "MAX_FOOTER_COUNT", 1)
    group_counts, counts, seed_count = [2, 3, 5, 8, 13, 4], Counter(), 300
    for index, group_count in enumerate(group_counts):
        texts = [random.Random(row).randbytes(5000 + 500 * row).hex() for row in range(group_count)]
        project.write_shard(f"{index}.parquet", encode_parquet(pa.table({"text": texts}), 1))
    corpus = load_corpus(project.write_corpus_file(subset=SAMPLE | {"documents": "25%"}))
    for seed in range(seed_count):
        seeded = corpus.model_copy(update={"subset": corpus.subset.model_copy(update={"seed": seed})})
        sources = create_plan(seeded, project.directory, None, Credentials(), is_dry_run=True).plan.sources
        assert len(sources) <= 3
        counts.update((source.name, index) for source in sources for index in source.row_groups.indexes)
    assert [count / seed_count for count in counts.values()] == pytest.approx([0.25] * sum(group_counts), abs=0.08)


def test_drawn_records_are_validated_and_held_out_shards_are_read_entirely(project):
    texts = [None if row % 10 == 3 else f"row {row}" for row in range(1, 201)]
    project.write_shard("a.parquet", encode_parquet(pa.table({"text": texts}), 10))
    project.write_shard("../held_out.jsonl", [{"text": "held out"}])
    settings = {"source": {"uri": {"train": "raw", "test": "held_out.jsonl"}}, "subset": SAMPLE | {"documents": "25%"}}
    with pytest.raises(DataError, match="5 of its 50 records are bad"):
        project.build_release(**settings)
    release = project.build_release(**settings, schema={"max_bad": "20%"})
    indexes = release.manifest["sources"][0]["row_groups"]
    assert [entry["line"] for entry in release.read_quarantine()] == [10 * index + 3 for index in indexes]
    assert release.read_texts("test") == ["held out"]


def test_row_groups_that_span_several_requests_are_read_exactly(project, monkeypatch):
    monkeypatch.setattr(f"{RangeReader.__module__}.CHUNK_BYTES", 1001)
    write_files(project, files := make_files())
    check_sample(project.build_release(subset=SAMPLE, **SETTINGS), files)


def test_tasks_read_the_planned_row_groups_unless_the_file_has_changed(project):
    write_files(project, files := make_files())
    run = Run(project, subset=SAMPLE, **SETTINGS)
    run.run_task("download")
    check_sample(run.publish_release(), files)
    run = Run(project, subset=SAMPLE | {"seed": 1}, **SETTINGS)
    write_files(project, {name: data[::-1] for name, data in files.items()})
    with pytest.raises(SourceChangedError):
        run.run_task("download")


def test_check_stores_nothing_and_a_trial_ignores_the_draw(project):
    write_files(project, make_files())
    corpus_file = project.write_corpus_file(subset=SAMPLE)
    assert "only a random 1% of train's row groups" in project.run_command("check", corpus_file).stdout
    assert not (project.store / "work").exists()
    assert len(BuiltRelease(run_direct(corpus_file, trial_records=400)).read_rows()) == 4


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        ("a.jsonl", lambda data: b'{"text": "a"}\n', "is not a complete Parquet file"),
        ("a.parquet.gz", gzip.compress, "is not a complete Parquet file"),
        ("a.parquet", lambda data: data[:-100], "is not a complete Parquet file"),
        ("a.parquet", lambda data: data[:-3000] + bytes(2992) + data[-8:], "footer is corrupt"),
        ("a.parquet", lambda data: data[:4] + data[100_000:], "a row group is outside the file"),
        ("a.parquet", lambda data: data * 2, "several concatenated Parquet files"),
        ("a.parquet", lambda data: encode_parquet(pq.read_table(pa.BufferReader(data)), 10**6), "has 1 row group of"),
    ],
    ids=["jsonl", "gzip", "truncated", "footer", "offsets", "concatenated", "one_group"],
)
def test_unsuitable_shard_is_named(project, name, transform, message):
    project.write_shard(name, transform(make_files()["000.parquet"]))
    with pytest.raises(DataError, match=f"raw/{name}: .*{message}"):
        project.build_release(subset=SAMPLE | {"documents": "10%"})


def test_server_without_ranges_and_oversized_pool_are_reported(project, server):
    source = {"uri": server.add_file("a.parquet", make_files()["000.parquet"])}
    with pytest.raises(DataError, match="needs 3,000 records, and train has about 2,500"):
        project.build_release(source=source, subset={"documents": 1, "pool": 3000, "draw": "row_groups"})
    server.permanent_faults.append(faults.ignore_range)
    with pytest.raises(DataError, match="needs a server that supports range requests"):
        project.build_release(source=source, subset=SAMPLE)


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ({"method": "head"}, "not for `method: head`"),
        ({"documents": 5}, "needs `pool`"),
        ({"pool": 100}, "must be a percentage too"),
        ({"pool": "0.5%"}, "is smaller than subset.documents"),
    ],
)
def test_contradictory_settings_are_rejected(project, subset, message):
    with pytest.raises(UsageError, match=message):
        project.build_release(subset=SAMPLE | subset)
