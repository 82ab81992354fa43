"""`schema.document: paragraph` and `schema.encoding`."""

import base64
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import DataError
from shardmill.formats.records import TOO_LARGE
from shardmill.formats.text import read_paragraphs
from tests.support.small_blocks import use_small_blocks

LINES = st.sampled_from(["a", " b c ", "数据", "", "", "  ", "\t", "\u3000", "\xa0"])


def parse_paragraphs(data, block_bytes):
    blocks = [block.parse() for block in read_paragraphs(io.BytesIO(data), block_bytes)]
    return [pair for records in blocks for pair in zip(records.line_numbers, records.values, strict=True)]


@given(st.lists(LINES, max_size=30), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
def test_paragraphs_are_the_runs_of_lines_that_are_not_blank(lines, line_end, block_bytes):
    expected = []
    for number, line in enumerate(lines, 1):
        if line.strip() and number > 1 and lines[number - 2].strip():
            expected[-1] = (expected[-1][0], f"{expected[-1][1]}\n{line}")
        elif line.strip():
            expected.append((number, line))
    assert parse_paragraphs(line_end.join(lines).encode(), block_bytes) == expected


@pytest.mark.parametrize("line_count", [600, 900, 5000])
def test_oversized_paragraph_is_one_invalid_record(monkeypatch, line_count):
    monkeypatch.setattr("shardmill.formats.text.MAX_RECORD_BYTES", 5000)
    data = b"first\n\n\n" + b"123456789\n" * line_count + b"\nlast"
    assert parse_paragraphs(data, 700) == [(1, "first"), (4, TOO_LARGE), (line_count + 5, "last")]


def test_init_proposes_paragraphs_and_a_run_gives_their_first_lines(project):
    texts = [f"line one of {index}\nline two" for index in range(2000)]
    project.write_shard("book.md.gz", gzip.compress(("\ufeff" + "\n \n".join(texts)).replace("\n", "\r").encode()))
    settings, _ = project.build_inferred()
    assert settings["schema"]["document"] == "paragraph"
    with use_small_blocks():
        rows = project.build_release(schema=settings["schema"], store="b", publish={"provenance": True}).read_rows()
    assert [(row["text"], row["provenance"]["line"]) for row in rows] == list(
        zip(texts, range(1, 6000, 3), strict=True)
    )


@pytest.mark.parametrize("encoding", ["GBK", "shift_jis", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "template"), [("a.txt", "{}\r\n"), ("a.jsonl", '{{"text": "{}"}}\n'), ("a.csv", "{},1\n")]
)
def test_encoding_gives_the_right_text(project, encoding, name, template):
    texts = [f"日本表能力 {index}" for index in range(9000)]
    content = "text,id\n" * name.endswith("csv") + "".join(map(template.format, texts))
    path = project.write_shard(name, content.encode(encoding))
    assert [record["text"] for record in shardmill.read(path, encoding=encoding)] == texts
    with pytest.raises(DataError, match=r"schema\.encoding"):
        list(shardmill.read(path))


def test_undecodable_record_is_quarantined_with_its_bytes(project):
    project.write_shard("a.txt", "数据\n".encode("gbk") * 200 + b"\x81 x\n")
    with pytest.raises(DataError, match=r"schema\.encoding"):
        project.build_inferred()
    settings, release = project.build_inferred(encoding="GBK")
    assert settings["schema"]["encoding"] == "gbk"
    assert release.read_texts() == ["数据"] * 200
    (record,) = release.read_quarantine()
    assert (record["line"], record["detail"]) == (201, "has bytes that are not gbk")
    assert base64.b64decode(record["raw_base64"]) == b"\xff\\x81 x"


@pytest.mark.parametrize("encoding", ["gbk", "cp1252", "utf-16-le"])
def test_utf8_file_is_not_decoded_as_another_encoding(project, encoding):
    project.write_shard("a.txt", "数据集和模型, and some more words.\n".encode())
    with pytest.raises(DataError, match=f"is UTF-8, and schema.encoding is {encoding}"):
        project.build_release(schema={"encoding": encoding})
