"""A long text stays UTF-8 on its way to Arrow. The records must be those that the ordinary parser gives."""

import json
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.formats import long_texts
from shardmill.formats.records import Records

LONG_TEXT = 'é "a\\" 🙂\n数据 ' * 150_000


@given(st.text('a"\\\né数🙂u', min_size=1, max_size=60), st.booleans(), st.integers(13, 30))
def test_json_string_is_decoded_in_chunks_of_any_size(text, is_ascii, chunk_bytes):
    lines = [json.dumps({"meta": {"text": "a"}, "text": text, "id": 1}, ensure_ascii=is_ascii).encode()]
    parse = long_texts.keep_long_json_text(lambda lines, _: Records(list(map(json.loads, lines)), [1], lines), "text")
    with patch.multiple(long_texts, MIN_LONG_TEXT_BYTES=1, CHUNK_BYTES=chunk_bytes):
        records = parse(lines, 1)
    assert (records.values, records.raw) == ([{"meta": {"text": "a"}, "text": text.encode(), "id": 1}], lines)


def test_long_json_lines_are_kept_repaired_and_quarantined_like_short_ones(project):
    literal = json.dumps(LONG_TEXT).encode()[:-1]
    lines = [
        b'{"text": "short", "id": 0}',
        b'{"text": "overridden", "id": 1, "text": %b", "other": 2}' % literal,
        b'{"id": 2, "text": %b\\ud800"}' % literal,
        b'{"id": 3, "text": "%b"}' % (b" " * len(literal)),
        b'{"id": "four", "text": %b"}' % literal,
        b'{"id": 5, "text": %b\xff"}' % literal,
        b'{"id": 6, "text": %b", "other": "\xff"}' % literal,
    ]
    project.write_shard("a.jsonl", b"\n".join([*lines, b""]))
    release = project.build_release(schema={"fields": {"id": "int"}, "max_bad": "90%"})
    assert release.read_rows() == [
        {"text": "short", "id": 0, "extra": None},
        {"text": LONG_TEXT, "id": 1, "extra": '{"other":2}'},
        {"text": f"{LONG_TEXT}\ufffd", "id": 2, "extra": None},
    ]
    assert [(entry["line"], entry["reason"], entry["raw"]) for entry in release.read_quarantine()] == [
        (number, reason, lines[number - 1].decode(errors="replace"))
        for number, reason in [(5, "wrong_type"), (6, "not_utf8"), (7, "not_utf8")]
    ]


def test_long_json_string_is_a_document(project):
    project.write_shard("a.jsonl", ["a", LONG_TEXT, "b"])
    assert project.build_release().read_rows() == [{"text": text, "extra": None} for text in ("a", LONG_TEXT, "b")]


@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string()])
def test_long_parquet_text_is_kept_beside_short_and_blank_ones(project, text_type):
    path = project.write_shard("a.parquet", pa.table({"text": pa.array(["a", " ", LONG_TEXT, "b"], text_type)}))
    assert project.build_release().read_texts() == ["a", LONG_TEXT, "b"]
    assert LONG_TEXT in [record["text"] for record in shardmill.read(str(path))]


def test_long_text_file_loses_its_byte_order_mark_and_carriage_returns(project):
    project.write_shard("a.txt", ("\ufeff" + LONG_TEXT.replace("\n", "\r\n")).encode())
    rows = project.build_release(schema={"document": "file"}).read_rows()
    assert rows == [{"text": LONG_TEXT, "extra": None}]
