"""Small shards share their parts, and are still checked and reported one by one."""

import json
import random
import shutil
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from shardmill.common.errors import CorruptFileError, DataError
from shardmill.pipeline.gc.clean import clean_store
from shardmill.storage import open_store
from tests.support.data import (
    compress_zstd,
    decompress_zstd,
    encode_jsonl,
    get_small_tokenizer_directory,
    make_pile_records,
)
from tests.support.http_server import make_file_reply, serve_http
from tests.support.project import Project
from tests.support.small_blocks import use_small_blocks

SHARD_COUNT = 90
SCHEMA = {"fields": {"meta": {"pile_set_name": "string"}}}


def write_shards(project, count=SHARD_COUNT):
    for index in range(count):
        project.write_shard(f"{index:03}0.jsonl", make_pile_records(10 + index % 7, index))


def write_varied_shards(project):
    """Several formats, duplicates across shards, copies of a shard, and bad and empty records."""
    rng = random.Random(0)
    for index in range(SHARD_COUNT):
        records = make_pile_records(rng.randint(4, 30), index % 80) + make_pile_records(2, 1000)
        if index % 5 == 0:
            project.write_shard(f"{index:03}.parquet", records)
            continue
        extra_lines = b'{"text": 5}\n\n{broken\n{"text": " ", "meta": {"pile_set_name": "A"}}\n' * (index % 3 == 0)
        content = encode_jsonl(records[:2]) + extra_lines + encode_jsonl(records[2:])
        project.write_shard(f"{index:03}.jsonl.zst", compress_zstd(content))
    shutil.copyfile(project.raw_directory / "001.jsonl.zst", project.raw_directory / "001b.jsonl.zst")
    project.write_shard("002b.jsonl", [{"text": "", "meta": {"pile_set_name": "A"}}])


def describe_release(release):
    manifest = release.manifest | {"created": None, "samples": None}
    manifest["sources"] = [source | {"quarantine": None} for source in manifest["sources"]]
    rows = {split: release.read_rows(split) for split in manifest["splits"]}
    quarantine = [record | {"source": None} for record in release.read_quarantine()]
    return manifest, rows, quarantine


EXPECTATIONS = [
    {"type": "expect_column_values_to_be_unique", "column": "text_bytes", "severity": "warning"},
    {"type": "expect_column_values_to_match_regex", "column": "text", "regex": "^[0-4]", "severity": "warning"},
    {"type": "expect_table_row_count_to_be_between", "min_value": 12, "severity": "warning"},
]
CASES = {
    "plain": {"tokenize": True, "splits": {"test": "10%"}},
    "sample": {"subset": {"documents": 300, "seed": 3}, "where": "text_bytes > 60", "dedup": "exact"},
    "steps": {"steps": ["normalize", {"c4": {"terminal_punctuation": False, "min_sentences": 1}}], "dedup": "minhash"},
    "shuffle": {"shuffle": True},
    "expectations": {"schema": SCHEMA | {"max_bad": 0.5, "expectations": EXPECTATIONS}},
}


@pytest.mark.parametrize("case", CASES)
def test_release_is_the_same_as_without_bundles(tmp_path, monkeypatch, case):
    settings = {"schema": SCHEMA | {"max_bad": 0.5}, "publish": {"shard_size": "20kB", "provenance": True}}
    settings |= CASES[case] | ({"tokenize": get_small_tokenizer_directory()} if case == "plain" else {})
    bundled, unbundled = Project(tmp_path / "a"), Project(tmp_path / "b")
    for project in (bundled, unbundled):
        write_varied_shards(project)
    monkeypatch.setattr("shardmill.stages.bundle_parts.ROW_GROUP_BYTES", 5000)
    with use_small_blocks(part_bytes=30_000):
        actual = describe_release(bundled.build_release(**settings))
    monkeypatch.setattr("shardmill.sources.bundles.MAX_UNBUNDLED_SHARDS", 1000)
    expected = describe_release(unbundled.build_release(**settings))
    assert actual == expected
    assert actual[0]["counts"]["quarantined"] > 20
    assert len(list((bundled.store / "work/parts").iterdir())) < SHARD_COUNT / 10


def test_samples_and_quarantined_records_name_their_own_shard_and_line(project):
    write_varied_shards(project)
    location = project.run_direct(schema=SCHEMA | {"max_bad": 0.5}, dedup="exact", where="text_bytes > 30")

    def inspect_release(*options):
        return list(map(json.loads, project.run_command("inspect", location, *options, "-n", 500).stdout.splitlines()))

    def read_text(item):
        (path,) = project.raw_directory.glob(item["uri"].rpartition("/")[2])
        if path.suffix == ".parquet":
            return pq.read_table(path)["text"][item["line"] - 1].as_py()
        line = decompress_zstd(path.read_bytes()).split(b"\n")[item["line"] - 1].decode()
        return json.loads(line)["text"] if "meta" in line else line

    dropped, quarantined = inspect_release("--dropped"), inspect_release("--quarantined")
    assert len({item["uri"] for item in dropped}) > 20
    assert len({item["uri"] for item in quarantined}) > 20
    for item in [*dropped, *quarantined]:
        assert read_text(item) == item["text"]
        assert item["reason"] != "duplicate" or read_text(item["kept"]) == item["text"]


def test_max_bad_applies_to_each_shard(project):
    write_shards(project)
    project.write_shard("0400.jsonl", encode_jsonl(make_pile_records(9)) + b"{broken\n")
    with pytest.raises(DataError, match=r"0400\.jsonl: 1 of its 10 records are bad") as raised:
        project.run_direct(schema={"max_bad": "5%"})
    quarantine_path = str(raised.value).partition("All are in ")[2].partition(". ")[0]
    assert json.loads(Path(quarantine_path).read_text())["raw"] == "{broken"


def test_every_corrupt_shard_is_named(project):
    write_shards(project)
    for name in ("0401.jsonl.zst", "0402.jsonl.zst", "0881.jsonl.zst"):
        project.write_shard(name, compress_zstd(encode_jsonl(make_pile_records(50)))[:-9])
    with pytest.raises(CorruptFileError, match=r"(?s)0401\.jsonl\.zst: .*0402\.jsonl\.zst: .*0881\.jsonl\.zst: "):
        project.run_direct()
    assert not (project.store / "releases").exists()


def test_shard_without_records_is_named(project):
    write_shards(project)
    project.write_shard("0401.jsonl", b"\n\n")
    with pytest.raises(DataError, match=r"0401\.jsonl: has no records"):
        project.run_direct()


@pytest.mark.parametrize("schema", [{}, SCHEMA])
def test_drift_is_found_in_one_shard(project, schema):
    write_shards(project)
    project.write_shard("0401.jsonl", [record | {"added": 1} for record in make_pile_records(5, 999)])
    drift = project.build_release(schema=schema).manifest["drift"]
    assert [(item["source"].rpartition("/")[2], item["field"]) for item in drift] == [("0401.jsonl", "added")]
    assert project.build_release(schema=schema | {"on_drift": "exclude"}).counts["dropped"] == {"drift": 5}
    with pytest.raises(DataError, match=r"0401\.jsonl"):
        project.run_direct(schema=schema | {"on_drift": "fail"})


def test_edited_shard_is_published_with_its_new_fields(project):
    write_shards(project)
    project.run_direct(schema=SCHEMA)
    records = [record | {"meta": {"pile_set_name": "Edited"}} for record in make_pile_records(15, 40)]
    project.write_shard("0400.jsonl", records)
    rows = project.build_release(schema=SCHEMA).read_rows()
    assert [row["text"] for row in rows if row["meta"]["pile_set_name"] == "Edited"] == [r["text"] for r in records]


@pytest.mark.parametrize("name", ["0001.jsonl", "0451.jsonl", "9999.jsonl"])
def test_added_shard_rewrites_only_the_outputs_near_it(project, name):
    write_shards(project)
    settings = {"tokenize": get_small_tokenizer_directory(), "publish": {"shard_size": "6kB"}}
    before = project.build_release(**settings).path
    project.write_shard(name, make_pile_records(10, 999))
    after = project.build_release(**settings).path
    for pattern in ("text/train/*.parquet", "megatron/train/*.bin"):
        old_inodes, new_inodes = ({path.stat().st_ino for path in root.glob(pattern)} for root in (before, after))
        assert len(old_inodes) > 30
        assert 1 <= len(new_inodes - old_inodes) <= 3


def test_downloaded_shards_are_not_downloaded_again_when_their_bundle_changes(project):
    with serve_http() as server:
        urls = [server.add_file(f"{index:02}.jsonl", encode_jsonl(make_pile_records(5, index))) for index in range(30)]
        project.run_direct(source={"uri": urls[:10] + urls[11:]})
        previous_count = len(server.reads)
        release = project.build_release(source={"uri": urls})
        assert {request.path.rpartition("/")[2] for request in server.reads[previous_count:]} <= {
            "00.jsonl",
            "10.jsonl",
        }
    assert release.read_texts() == [record["text"] for index in range(30) for record in make_pile_records(5, index)]


def test_gc_keeps_the_bundles_of_an_unfinished_run_and_the_quarantine_of_a_release(project):
    def collect_garbage():
        clean_store(open_store(str(project.store)), timedelta(0), False, False, len)

    write_varied_shards(project)
    schema = SCHEMA | {"max_bad": 0.5}
    with pytest.raises(DataError, match="keeps no document"):
        project.run_direct(schema=schema, where="text_bytes < 0")
    before = project.list_work_files()
    collect_garbage()
    release = project.build_release(schema=schema)
    assert project.list_rewritten_kinds(before) == {"selections", "minis"}
    shutil.rmtree(project.store / "work/plans")
    collect_garbage()
    assert len(release.read_quarantine()) == release.counts["quarantined"] > 0


def test_urls_that_differ_only_in_their_query_do_not_share_a_bundle(project):
    def reply_with_query(request):
        reply = make_file_reply(request, encode_jsonl([{"text": "page=" + request.query["page"]}]))
        reply.headers["ETag"] = '"constant"'
        return reply

    with serve_http() as server:
        url, server.handle_request = server.add_file("export.jsonl", b""), reply_with_query
        for queries in ([f"page={index}" for index in range(start, start + 20)] for start in (10, 30)):
            release = project.build_release(source={"uri": [f"{url}?{query}" for query in queries]})
            assert sorted(release.read_texts()) == queries
