"""tar and zip archives are streamed, and their members follow the rules of a directory's files."""

import gzip
import io
import lzma
import random
import tracemalloc
import zipfile
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import shardmill
from shardmill.api.inspection import list_quarantined, list_samples
from shardmill.api.mini_shard import copy_head
from shardmill.common.errors import CorruptFileError, DataError
from shardmill.pipeline.direct import run_direct
from tests.support.archives import make_tar, make_zip
from tests.support.data import encode_jsonl, make_texts
from tests.support.http_server import serve_http
from tests.support.project import BuiltRelease
from tests.support.small_blocks import use_small_blocks

MAKERS = {
    "a.zip": make_zip,
    "stored.zip": lambda members: make_zip(members, zipfile.ZIP_STORED),
    "a.tar": make_tar,
    "a.tgz": lambda members: make_tar(members, "gz"),
    "a.tar.zst": lambda members: make_tar(members, "zst"),
}
SPLIT_MEMBERS = {f"wiki/wiki.{name}.txt": f"{name} text\n".encode() for name in ("test", "train", "valid")}


def encode_table(write_table, text):
    write_table(pa.table({"text": [text]}), sink := io.BytesIO())
    return sink.getvalue()


def read_texts(location, **options):
    return [record["text"] for record in shardmill.read(location, **options)]


@pytest.mark.parametrize("name", MAKERS)
def test_members_of_every_format_are_read_in_order(project, name):
    members = {
        "z.jsonl": b'{"text": "1"}\n{"text": "2"}',
        "__MACOSX/._z.jsonl": b"\0\5\x16\7",
        "README.md": b"About",
        "../x.txt.xz": lzma.compress(b"3\n"),
        "/absolute/b.csv": b"text,id\n4,0\n",
        "lang=en/c.parquet": encode_table(pq.write_table, "5"),
        "d.arrow": encode_table(feather.write_feather, "6"),
        "inner.xz": make_tar({"e.txt": b"7"}, "xz"),
        "inner.zip": make_zip({"f.txt": b"8"}),
    }
    path = project.write_shard(name, MAKERS[name](members))
    assert read_texts(path) == list("12345678")
    release = project.build_release(publish={"provenance": True}, schema={"fields": {"lang": "string?"}})
    rows = release.read_rows()
    assert [row["text"] for row in rows] == list("12345678")
    assert (rows[1]["provenance"], rows[4]["lang"]) == ({"uri": f"{name}::z.jsonl", "line": 2}, "en")
    assert rows[6]["provenance"] == {"uri": f"{name}::inner.xz::e.txt", "line": 1}
    assert [file["uri"] for file in release.manifest["skipped"]] == [
        f"{name}::__MACOSX/._z.jsonl",
        f"{name}::README.md",
    ]
    assert sorted(path.name for path in project.directory.iterdir()) == ["corpus.yaml", "raw", "store"]
    copy_head(str(path), str(project.directory / "mini.jsonl"), 5)
    assert read_texts(project.directory / "mini.jsonl") == list("12345")


def test_quarantine_and_samples_name_the_member_across_parts_and_steps(project):
    texts = make_texts(400)
    members = {f"{index:03}.jsonl": encode_jsonl([{"text": text}]) for index, text in enumerate(texts)}
    members["300.jsonl"] += b"{oops\n" + members["007.jsonl"]
    project.write_shard("a.tar", make_tar(members | {"link.jsonl": "000.jsonl"}))
    with use_small_blocks():
        release = project.build_release(dedup="exact", steps=["normalize"], publish={"provenance": True})
    opened = shardmill.open_release(release.path)
    assert [(item["uri"], item["line"]) for item in list_quarantined(opened, None)] == [("a.tar::300.jsonl", 2)]
    (sample,) = [item for item in list_samples(opened, "duplicate", False, 50) if item["line"] == 3]
    assert (sample["uri"], sample["kept"]["uri"], sample["kept"]["line"]) == ("a.tar::300.jsonl", "a.tar::007.jsonl", 1)
    assert release.read_rows()[-1]["provenance"] == {"uri": "a.tar::399.jsonl", "line": 1}
    assert release.manifest["skipped"] == [{"uri": "a.tar::link.jsonl", "reason": "link"}]
    assert "a.tar::300.jsonl, line 3" in (release.path / "report.html").read_text()


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_held_out_members_are_refused_and_init_separates_them(project, name):
    project.write_shard(name, MAKERS[name](SPLIT_MEMBERS))
    with pytest.raises(DataError, match="could train on its test set"):
        project.build_release()
    settings, release = project.build_inferred()
    expected = {"train": ["train text"], "test": ["test text"], "validation": ["valid text"]}
    assert {split: release.read_texts(split) for split in release.manifest["splits"]} == expected
    trial = BuiltRelease(run_direct(project.write_corpus_file(**settings), None, 5))
    assert {split: trial.read_texts(split) for split in expected} == expected
    assert len(project.build_release(source={"uri": "raw", "not_held_out": "*"}).read_texts()) == 3
    excluded = project.build_release(source={"uri": "raw", "exclude": ["*.test.*", f"{name}::wiki/*valid*"]})
    assert excluded.read_texts() == ["train text"]


@pytest.mark.parametrize(
    ("files", "uri"),
    [
        ({"a.zip": make_zip({"train.txt": b"a"}), "b.zip": make_zip({"test.txt": b"b"})}, "raw"),
        ({"a.txt": b"a", "b.zip": make_zip({"test.txt": b"b"})}, "raw"),
        ({"a.zip": make_zip({"test.txt": b"a", "val.txt": b"b"})}, {"train": "raw", "test": "raw/a.zip::test.txt"}),
    ],
)
def test_held_out_member_is_refused_among_other_shards_too(project, files, uri):
    for name, content in files.items():
        project.write_shard(name, content)
    with pytest.raises(DataError, match="could train on its test set"):
        project.build_release(source={"uri": uri})
    assert project.build_release(source={"uri": uri, "not_held_out": "val*" if uri != "raw" else "*"}).read_texts()


def test_result_for_a_held_out_split_is_not_reused_for_train(project):
    project.write_shard("a.txt", b"a")
    project.write_shard("data", make_tar({"x.txt": b"x", "test.txt": b"held out"}))
    project.build_release(source={"uri": {"train": "raw/a.txt", "test": "raw/data"}})
    with pytest.raises(DataError, match="could train on its test set"):
        project.build_release(source={"uri": "raw/data"})


def test_archive_with_another_extension_is_refused(project):
    project.write_shard("data.bin", make_tar(SPLIT_MEMBERS))
    with pytest.raises(DataError, match=r"data\.bin: this is an archive. Rename it"):
        project.build_release()


def test_member_of_an_inner_archive_can_be_excluded(project):
    project.write_shard("a.zip", make_zip({"inner.zip": make_zip({"b.txt": b"b", "c.txt": b"c"})}))
    assert project.build_release(source={"uri": "raw", "exclude": "inner.zip::c.txt"}).read_texts() == ["b"]


def test_member_patterns_work_on_a_signed_url(project):
    with serve_http() as server:
        url = server.add_file("a.zip", make_zip(SPLIT_MEMBERS))
        uris = {"train": f"{url}::**/*train*?sig=secret", "test": f"{url}::wiki/wiki.test.txt?sig=secret"}
        release = project.build_release(source={"uri": uris})
    assert (release.read_texts(), release.read_texts("test")) == (["train text"], ["test text"])
    assert "secret" not in (release.path / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        (["raw/a.zip::wiki/*train*", "raw/a.zip::wiki.test.txt"], r"no member matches wiki\.test\.txt"),
        ({"train": "raw/a.zip", "test": "raw/a.zip::**/*train*", "dev": "raw/a.zip::**/*[ea][sl]*"}, "two splits"),
    ],
)
def test_wrong_member_pattern_is_refused(project, uri, message):
    project.write_shard("a.zip", make_zip(SPLIT_MEMBERS))
    with pytest.raises(DataError, match=message):
        project.build_release(source={"uri": uri})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"t/a.txt": b"a", "t/_delta_log/0.json": b"{}"}, "Delta"),
        ({"a.tar": make_tar({"b.tar": make_tar({"c.tar": make_tar({"d.txt": b"d"})})})}, "nested more than 3"),
        ({"data-00000-of-00002.arrow": encode_table(feather.write_feather, "a")}, "lacks some Arrow files"),
        ({"a.txt": b"a", "b.pdf": b"%PDF-1.4"}, r"a\.tar::b\.pdf: this is a PDF"),
    ],
)
def test_unreadable_content_is_refused(project, members, message):
    with pytest.raises(DataError, match=message):
        read_texts(project.write_shard("a.tar", make_tar(members)))


def test_concatenated_archives_lose_no_member(project):
    assert read_texts(project.write_shard("a.tar", make_tar({"a.txt": b"a"}) + make_tar({"b.txt": b"b"}))) == ["a", "b"]
    with pytest.raises(CorruptFileError, match="concatenated"):
        read_texts(project.write_shard("a.zip", make_zip({"a.txt": b"a"}) + make_zip({"b.txt": b"b"})))


def test_tar_without_its_end_or_with_a_corrupt_header_is_corrupt(project):
    data = make_tar({"a.txt": b"a", "b.txt": b"b"})
    for content in (data[:512], data[:1024], data[:1100], data[:2048], data[:1030] + b"X" + data[1031:]):
        for encoded in (content, gzip.compress(content)):
            with pytest.raises(CorruptFileError):
                read_texts(project.write_shard("a.tar", encoded))


@pytest.mark.parametrize("name", ["a.zip", "stored.zip", "a.tgz"])
def test_corruption_never_changes_the_text_silently(project, name):
    data, generator = MAKERS[name]({"a.txt": b"one\ntwo", "b.txt": b"three"}), random.Random(0)
    for offset in range(len(data)):
        flipped = data[:offset] + bytes([data[offset] ^ 1 << generator.randrange(8)]) + data[offset + 1 :]
        for content in (flipped, data[:offset]):
            try:
                texts = read_texts(project.write_shard(name, content))
            except DataError:
                continue
            assert texts == ["one", "two", "three"], offset


def test_member_that_expands_a_million_times_needs_bounded_memory(project, monkeypatch):
    monkeypatch.setattr("shardmill.formats.lines.MAX_RECORD_BYTES", 2_000_000)
    member = zstd.compress(b"a" * 10**7) * 100
    path = project.write_shard("a.zip", make_zip({"a.txt.zst": member}))
    assert path.stat().st_size < 1000
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="larger than the limit"):
            read_texts(path)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
