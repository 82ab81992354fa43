"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.api.mini_shard import copy_head
from shardmill.common.errors import CorruptFileError, DataError
from shardmill.config.read_options import ReadOptions
from shardmill.formats.shard import ShardReader
from tests.support.small_blocks import use_small_blocks

TEXTS = ["one, two; three", 'a "quoted"\nline', "NA", "null", "007", "1e5", "数据\t🙂", "x" * 1_000_000]
RECORDS = [{"id": f"0{index}", "text": text} for index, text in enumerate(TEXTS)]


def encode_csv(rows, **options):
    sink = io.StringIO()
    csv.writer(sink, **{"lineterminator": "\n", **options}).writerows(rows)
    return sink.getvalue()


ROWS = [["id", "text"], *(list(record.values()) for record in RECORDS)]
CLEAN = encode_csv(ROWS)
VARIANTS = {
    "clean": CLEAN,
    "semicolons": encode_csv(ROWS, delimiter=";"),
    "tabs": encode_csv(ROWS, delimiter="\t"),
    "pipes": encode_csv(ROWS, delimiter="|"),
    "all quoted": encode_csv(ROWS, quoting=csv.QUOTE_ALL),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN[:-1],
    "empty rows": encode_csv([[], ["", ""], *ROWS[:3], [], ["", ""], *ROWS[3:], ["", ""]]),
    "empty columns": encode_csv([["", *row, "", ""] for row in ROWS]),
    "header case": CLEAN.replace("id,text", "id , Text", 1),
    "title": "Export of 2024,\n" + CLEAN,
    "wide title": "Export,2024\n\n" + CLEAN,
    "separator line": "sep=;\n" + encode_csv(ROWS, delimiter=";"),
    "concatenated": encode_csv(ROWS[:3]) + "\ufeff" + encode_csv([ROWS[0], *ROWS[3:]]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_clean_records(project, name):
    assert list(shardmill.read(project.write_shard("a.csv", VARIANTS[name].encode()))) == RECORDS


@given(
    st.lists(st.lists(st.text('a,;\t"\n é', max_size=6), min_size=2, max_size=2), max_size=20),
    st.sampled_from(",;"),
    st.integers(1, 60),
)
def test_cells_written_by_the_csv_module_are_read_unchanged(cells, delimiter, block_bytes):
    rows = [[str(index), *row] for index, row in enumerate(cells)]
    data = encode_csv([["id", "text", "note"], *rows], delimiter=delimiter).encode()
    reader = ShardReader(io.BytesIO(data), "a.csv", ReadOptions())
    values = [value for block in reader.read_blocks(block_bytes) for value in reader.parse_block(block).values]
    assert [list(value.values()) for value in values] == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'text\n"a, b"\nc; d\n', ["a, b", "c; d"]),
        ("a.csv", "text\na, b\nc\n", ["a, b", "c"]),
        ("a.csv", 'id, text\n1, "a, b"\n2, c\n', ["a, b", "c"]),
        ("a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"open\n3\tclosed"\n', ['"Hi," she said', '"open', 'closed"']),
        ("a.csv", '"title, sub",text\n1,  indented\n', ["  indented"]),
        ("a.csv", 'id,text\n1,a\n"id","text"\n2,b\nID,Text\n', ["a", "b"]),
        ("a.csv", "text,id\n\ufeffa,1\n\ufeffb,2\n", ["\ufeffa", "\ufeffb"]),
        ("a.tsv", 'id\ttext\n1\t"if a:\n\tb\n\tc"\n2\t"say ""hi"""\n', ["if a:\n\tb\n\tc", 'say "hi"']),
        ("prose.txt", "The\tText\nmore\n", ["The\tText", "more"]),
        ("excel.txt", "id\tText\n1\ta\n", ["a"]),
        ("export", "id,text\n1,a\n", ["a"]),
    ],
)
def test_typed_file_is_read(project, name, content, expected):
    assert [record["text"] for record in shardmill.read(project.write_shard(name, content.encode()))] == expected


@pytest.mark.parametrize(
    ("rows", "texts", "quarantined_count"),
    [
        ('1\t"Hi there\n2\tbad\tx\n3\tmid\n4\tend"\n5\tkept\n', ["kept"], 4),
        ('1\t"Hello"\n2\t"Hi" he said\n3\tx\ty\n', ['"Hello"', '"Hi" he said'], 1),
    ],
)
def test_miscounted_row_does_not_make_quotes_join_the_rows_of_a_tsv(project, rows, texts, quarantined_count):
    project.write_shard("a.tsv", f"id\ttext\n{rows}".encode())
    release = project.build_release(schema={"max_bad": "80%"})
    assert (release.read_texts(), release.counts["quarantined"]) == (texts, quarantined_count)


def test_unnamed_column_replaces_no_other(project):
    path = project.write_shard("a.csv", b",text,column_1\nx,a,y\n")
    assert list(shardmill.read(path)) == [{"column__1": "x", "text": "a", "column_1": "y"}]


def test_index_column_of_pandas_keeps_its_zero(project):
    pd.DataFrame({"text": ["a b", "c d"]}).to_csv(project.raw_directory / "a.csv")
    assert [row["column_1"] for row in project.build_inferred()[1].read_rows()] == [0, 1]


@pytest.mark.parametrize("header", ["id,text", "id\ttext", '"id"\t"text"'])
def test_row_with_backslash_escapes_is_quarantined_whole(project, header):
    rows = '\n1|"plain"\n2|"He said \\"hi\\" ok"\n3|"a \\"b\\" c\nand then| more"\n4|"last"\n'
    project.write_shard("a.csv", (header + rows.replace("|", "," if "," in header else "\t")).encode())
    release = project.build_release(schema={"max_bad": "50%"})
    assert release.read_texts() == ["plain", "last"]
    assert ["Spark" in record["detail"] for record in release.read_quarantine()] == [True, True]


def test_init_finds_a_table_in_a_txt_file_and_explains_unusable_ones(project, caplog):
    path = project.write_shard("a.txt", b"id\treview\n1\tgood film\n2\tbad film\n")
    assert project.build_inferred(path)[1].read_texts() == ["good film", "bad film"]
    project.build_inferred(project.write_shard("b.csv", b"3,One two three four\n4,Five six\n"))
    assert "needs a header" in caplog.text
    with pytest.raises(DataError, match="line 2: has 3 cells, and the header has 2"):
        project.build_inferred(project.write_shard("c.csv", b'"id","text"\n"1",7,"a"\n'))


def test_empty_part_is_skipped_only_beside_its_success_marker(project):
    project.write_shard("part-00000-c000.csv", b"")
    project.write_shard("part-00001-c000.csv", b"text\na\n")
    with pytest.raises(CorruptFileError, match="zero bytes"):
        project.build_release()
    project.write_shard("_SUCCESS", b"")
    assert project.build_release().read_texts() == ["a"]


def test_endless_header_is_refused(project):
    with pytest.raises(DataError, match="header does not end within"):
        list(shardmill.read(project.write_shard("a.csv", b"text," + b"a" * 100_000 + b"\n1,2\n")))


@pytest.mark.parametrize(
    "rows", [b"1,image,a\n2,text,b\n3,text,c\n", b"1,image,a\n\nb,text,b\nc,x,c\n", b"\n1,text,a\n"]
)
def test_data_row_that_contains_the_field_name_is_not_the_header(project, rows):
    project.write_shard("a.csv", b"id,kind,body\n" + rows)
    with pytest.raises(DataError, match="Its fields are: body, id, kind"):
        project.build_release()


def test_malformed_rows_are_quarantined_with_their_lines(project):
    content = b'id,text\n1,"two\nlines"\n2,a,b\n3\n4,"unclosed\n5,kept\n6,"quoted"\n7,\xff\n8,\n'
    project.write_shard("a.csv", content)
    release = project.build_release(schema={"max_bad": "60%"}, publish={"provenance": True})
    lines = [(row["text"], row["provenance"]["line"]) for row in release.read_rows()]
    assert lines == [("two\nlines", 2), ("kept", 7), ("quoted", 8)]
    assert [(record["line"], record["reason"], record["raw"]) for record in release.read_quarantine()] == [
        (4, "broken_csv", "2,a,b"),
        (5, "broken_csv", "3"),
        (6, "broken_csv", '4,"unclosed'),
        (9, "not_utf8", "7,\ufffd"),
    ]
    assert release.counts["dropped"] == {"empty": 1}


def test_file_that_ends_inside_quotes_is_corrupt(project):
    with pytest.raises(CorruptFileError, match="inside a quoted cell of the row on line 3"):
        list(shardmill.read(project.write_shard("a.csv", b'id,text\n1,a\n2,"cut\noff')))


def test_row_over_the_limit_fails_the_shard(project, monkeypatch):
    monkeypatch.setattr("shardmill.formats.csv_records.MAX_RECORD_BYTES", 1_500_000)
    with pytest.raises(CorruptFileError, match="row on line 3 does not end within"):
        list(shardmill.read(project.write_shard("a.csv", b'id,text\n1,a\n2,"' + b"line\n" * 900_000)))


def test_cells_get_their_declared_types(project):
    rows = ["text;Count;score;ok;code;meta", 'a;007;0,5;TRUE;NA;"{""k"": 1}"', "b;2.0;1e5;0;;", "c;NA;;;007;x"]
    project.write_shard("a.csv", "\n".join([*rows, "d;1.000;1;1;;", "e;1;1,234;1;;"]).encode())
    fields = {"count": "int?", "score": "float?", "ok": "bool?", "code": "string?", "meta": "json?"}
    release = project.build_release(schema={"fields": fields, "max_bad": "40%"})
    assert [list(row.values())[:-1] for row in release.read_rows()] == [
        ["a", 7, 0.5, True, "NA", '{"k":1}'],
        ["b", 2, 1e5, False, None, None],
        ["c", None, None, None, "007", '"x"'],
    ]
    assert [record["reason"] for record in release.read_quarantine()] == ["wrong_type"] * 2


def test_init_drift_parts_and_mini_work_on_csv(project):
    rows = [[index, f"0{index}", index / 2 if index % 3 else "", f"body\nnumber {index}"] for index in range(900)]
    path = project.write_shard("a.csv.gz", gzip.compress(encode_csv([["id", "zip", "score", "Body"], *rows]).encode()))
    with use_small_blocks():
        settings, release = project.build_inferred()
    assert settings["schema"] == {"text": "Body", "fields": {"id": "int", "zip": "string", "score": "float?"}}
    assert release.read_texts() == [row[3] for row in rows]
    copy_head(str(path), str(mini := project.directory / "mini.csv"), 2)
    assert list(csv.reader(mini.open(newline=""))) == [
        ["id", "zip", "score", "Body"],
        *(list(map(str, row)) for row in rows[:2]),
    ]
    project.write_shard("b.tsv", b"id\tzip\tbody\tnew\n1\t2\ttext\tx\n")
    drift = project.build_release(**settings).manifest["drift"]
    assert {(item["field"], item["change"]) for item in drift} == {("new", "added"), ("score", "missing")}
