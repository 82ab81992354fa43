"""WET files as warcio writes them, Arrow files, and directories that `save_to_disk` wrote."""

import gzip
import io

import datasets
import pyarrow as pa
import pytest
from pyarrow import feather
from warcio.warcwriter import BufferWARCWriter

import shardmill
from shardmill.common.errors import CorruptFileError, DataError, UsageError
from tests.support.data import make_pile_records, make_texts
from tests.support.small_blocks import use_small_blocks

DATE = "2024-02-20T21:10:55Z"
RECORDS = make_pile_records(600)


def make_wet(payloads, record_type="conversion"):
    writer = BufferWARCWriter(gzip=True)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"isPartOf": "a crawl"}))
    for index, payload in enumerate(payloads):
        options = {"payload": io.BytesIO(payload), "length": len(payload), "warc_headers_dict": {"WARC-Date": DATE}}
        writer.write_record(writer.create_warc_record(f"https://example.org/{index}", record_type, **options))
    return writer.get_contents()


def test_wet_gives_each_conversion_record_unchanged(project):
    texts = ["\ufeffa\r\n\r\nWARC/1.0\r\n b\n", *make_texts(300)]
    project.write_shard("a.warc.wet.gz", make_wet([*map(str.encode, texts), b"\xff", b""]))
    with use_small_blocks():
        settings, release = project.build_inferred()
    assert settings["schema"] == {"text": "text", "fields": {"url": "string", "date": "string"}}
    assert release.read_rows() == [
        {"text": text, "url": f"https://example.org/{index}", "date": DATE, "extra": None}
        for index, text in enumerate(texts)
    ]
    assert [(record["line"], record["reason"]) for record in release.read_quarantine()] == [(302, "not_utf8")]


def test_warc_of_html_is_refused_as_such(project):
    project.write_shard("a.warc.gz", make_wet([b"HTTP/1.1 200 OK\r\n\r\n<html></html>"], "response"))
    with pytest.raises(DataError, match="a WARC file of HTML"):
        project.build_release(schema={"document": "file"})


def test_wet_that_ends_inside_a_record_is_corrupt(project):
    data = gzip.decompress(make_wet([b"first", b"second page"]))
    for length in range(data.rindex(b"WARC/1.0") + 1, len(data) - 4):
        with pytest.raises(CorruptFileError):
            list(shardmill.read(project.write_shard("a.wet", data[:length])))


def test_wet_record_of_an_unknown_type_is_corrupt(project):
    data = gzip.decompress(make_wet([b"page"])).replace(b"conversion", b"cnnversion")
    with pytest.raises(CorruptFileError, match="no valid WARC-Type"):
        list(shardmill.read(project.write_shard("a.wet", data)))


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_corrupt_arrow_file_never_gives_a_traceback(project, new_writer):
    table, sink = pa.table({"text": ["a", "b"], "kind": pa.array([1, 2]).dictionary_encode()}), io.BytesIO()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table)
    data, error_count = sink.getvalue(), 0
    assert list(shardmill.read(project.write_shard("a.arrow", data))) == table.to_pylist()
    for offset in range(len(data)):
        try:
            list(shardmill.read(project.write_shard("a.arrow", data[:offset] + b"\x7f" + data[offset + 1 :])))
        except DataError:
            error_count += 1
    assert error_count > 100


def test_arrow_row_that_expands_beyond_the_limit_is_not_decoded(project):
    nulls = pa.LargeListArray.from_arrays([0, 10**8], pa.nulls(10**8))
    feather.write_feather(pa.table({"text": ["a"], "items": nulls}), path := project.raw_directory / "a.arrow")
    with pytest.raises(DataError, match="larger than the limit"):
        list(shardmill.read(path))


def encode_arrow_stream(batch_rows):
    table, sink = pa.Table.from_pylist(RECORDS), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, batch_rows)
    return sink.getvalue()


def test_arrow_stream_and_feather_give_their_rows(project):
    project.write_shard("a.arrow", encode_arrow_stream(7))
    project.write_shard("b.arrow.gz", gzip.compress(encode_arrow_stream(1000)))
    feather.write_feather(pa.Table.from_pylist(RECORDS), project.raw_directory / "c.feather", compression="zstd")
    assert list(shardmill.read(project.raw_directory)) == RECORDS * 3
    with use_small_blocks():
        assert project.build_inferred()[1].read_rows() == [record | {"extra": None} for record in RECORDS * 3]


@pytest.mark.parametrize("cause", ["no end marker", "data after the end"])
def test_truncated_or_concatenated_arrow_stream_is_corrupt(project, cause):
    data = encode_arrow_stream(100)
    with pytest.raises(CorruptFileError, match=cause):
        list(shardmill.read(project.write_shard("a.arrow", data[:-8] if "marker" in cause else data * 2)))


def test_saved_dataset_omits_caches_and_the_files_of_an_earlier_save(project):
    datasets.Dataset.from_list(RECORDS[:9]).save_to_disk(project.raw_directory, num_shards=3)
    datasets.Dataset.from_list(RECORDS).save_to_disk(project.raw_directory, num_shards=2)
    saved = datasets.load_from_disk(project.raw_directory)
    saved.map(lambda record: {"text": "mapped"})
    assert list(shardmill.read(project.raw_directory)) == list(saved) == RECORDS
    release = project.build_release()
    assert release.read_texts() == list(saved["text"])
    assert sorted(file["reason"] for file in release.manifest["skipped"]) == ["cache"] * 4 + ["metadata"] * 2
    (project.raw_directory / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataError, match=r"state\.json: lists missing data-00001-of-00002"):
        project.build_release()


def test_saved_splits_are_proposed_and_never_mixed(project):
    splits = {"train": RECORDS[:5], "test": RECORDS[5:7], "unsupervised": RECORDS[7:9]}
    for content in ({"removed": RECORDS}, splits):
        saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in content.items()})
        saved.save_to_disk(project.raw_directory)
    with pytest.raises(UsageError, match="held-out names"):
        project.build_release()
    _, release = project.build_inferred()
    assert {name: release.read_texts(name) for name in release.manifest["splits"]} == {
        name: [record["text"] for record in rows] for name, rows in splits.items()
    }
