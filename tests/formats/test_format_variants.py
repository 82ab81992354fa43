"""Variants in compression, encoding and layout give the same records, in a run and through `shardmill.read`."""

import bz2
import datetime
import decimal
import gzip
import json
import lzma
import math
import subprocess
import sys

import pyarrow as pa
import pytest
import zstandard
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shardmill
from tests.support.data import compress_zstd, encode_jsonl, make_texts
from tests.support.project import BuiltRelease
from tests.support.small_blocks import use_small_blocks

TEXTS = make_texts(60)
RECORDS = [{"text": text} for text in TEXTS]
JSONL, JSONL_HEAD, JSONL_TAIL = encode_jsonl(RECORDS), encode_jsonl(RECORDS[:25]), encode_jsonl(RECORDS[25:])
BOM = b"\xef\xbb\xbf"


def compress_with_long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


VARIANTS = {
    "frames.jsonl.zst": compress_zstd(JSONL_HEAD) + compress_zstd(JSONL_TAIL),
    "frames-split-in-a-record.jsonl.zst": compress_zstd(JSONL[:1001])
    + compress_zstd(b"")
    + compress_zstd(JSONL[1001:]),
    "skippable-frame.jsonl.zst": b"\x50\x2a\x4d\x18\x03\0\0\0abc" + compress_zstd(JSONL),
    "long-window.jsonl.zst": compress_with_long_window(JSONL),
    "members.jsonl.gz": gzip.compress(JSONL_HEAD) + gzip.compress(JSONL_TAIL) + b"\0" * 512,
    "concatenated-without-newline.jsonl.zst": compress_zstd(JSONL_HEAD.rstrip()) + compress_zstd(JSONL_TAIL),
    "concatenated-with-boms.jsonl": BOM + JSONL_HEAD + BOM + JSONL_TAIL,
    "a.jsonl.xz": lzma.compress(JSONL),
    "a.jsonl.bz2": bz2.compress(JSONL),
    "lines.json.gz": gzip.compress(JSONL),
    "UPPER.JSONL.ZST": compress_zstd(JSONL),
    "no-extension": compress_zstd(JSONL),
    "gzip-named.zst": gzip.compress(JSONL),
    "plain-named.jsonl.gz": JSONL,
    "notepad.jsonl.txt": JSONL,
    "windows.jsonl": BOM + b"\r\n" + JSONL.replace(b"\n", b"\r\n \r\n").rstrip(),
    "old-mac.jsonl": JSONL.replace(b"\n", b"\r"),
    "one-line.json": json.dumps(RECORDS).encode(),
    "pretty.json": BOM + json.dumps(RECORDS, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(),
    "arrays.json.gz": gzip.compress(f"{json.dumps(RECORDS[:9])}\n{json.dumps(RECORDS[9:])}\n".encode()),
    "jq-output.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "strings.jsonl": encode_jsonl(TEXTS),
    "strings.json": json.dumps(TEXTS).encode(),
    "a b/é 100% #1 [x].jsonl": JSONL,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_same_records_as_plain_jsonl(project, name):
    path = project.write_shard(name, VARIANTS[name])
    with use_small_blocks():
        release = project.build_release(source={"uri": f"raw/{name}"})
    assert release.read_rows() == [{"text": text, "extra": None} for text in TEXTS]
    assert release.counts == {"read": 60, "published": 60, "quarantined": 0, "dropped": {}}
    assert list(shardmill.read(path)) == RECORDS


def test_parquet_is_detected_by_its_magic_bytes(project):
    project.write_shard("a.parquet", RECORDS).rename(project.raw_directory / "part-0000")
    assert project.build_release().read_texts() == TEXTS


def test_list_of_strings_is_joined_with_a_blank_line(project):
    project.write_shard("a.jsonl", [{"text": ["one", "two"]}])
    project.write_shard("b.parquet", [{"text": ["three", "four"]}])
    assert project.build_release().read_texts() == ["one\n\ntwo", "three\n\nfour"]
    assert [record["text"] for record in shardmill.read(project.raw_directory)] == ["one\n\ntwo", "three\n\nfour"]


@pytest.mark.parametrize("name", ["a.txt", "A.TXT.GZ"])
def test_text_file_has_a_document_per_non_blank_line(project, name):
    data = BOM + '[1] one\r\n\r\n  \n two\x0b\x0c\x1c\u2028 \x00\n"three"'.encode()
    project.write_shard(name, gzip.compress(data) if "GZ" in name else data)
    release = project.build_release()
    assert release.read_texts() == ["[1] one", " two\x0b\x0c\x1c\u2028 \x00", '"three"']
    assert release.counts["read"] == 3


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("first_line", ["first", "long " * 20_000], ids=["short", "long"])
def test_text_reads_the_same_with_any_line_end(project, line_end, first_line):
    lines = [first_line, *(f"línea {index}" for index in range(2000))]
    project.write_shard("a.txt", line_end.join([*lines, ""]).encode())
    with use_small_blocks(2000, 50_000):
        assert project.build_release().read_texts() == lines
    assert project.build_release(schema={"document": "file"}).read_texts() == ["\n".join([*lines, ""])]


def test_stray_carriage_return_stays_in_its_line(project):
    project.write_shard("a.txt", b"one\rtwo\nthree\n")
    assert project.build_release().read_texts() == ["one\rtwo", "three"]


def test_each_file_can_be_one_document(project):
    project.write_shard("a.txt", BOM + b"one\r\n\r\ntwo\r\n")
    project.write_shard("b.md", b"# three")
    project.write_shard("c.txt", b" \n")
    release = project.build_release(schema={"document": "file"})
    assert release.read_texts() == ["one\n\ntwo\n", "# three"]
    assert release.counts["dropped"] == {"empty": 1}


def test_nan_and_infinity_keep_the_document_and_their_value(project):
    project.write_shard("a.jsonl", [{"text": "a", "score": math.nan, "other": [-math.inf, None]}])
    project.write_shard("b.parquet", [{"text": "b", "score": math.nan, "other": [-math.inf, None]}])
    for row in project.build_release(schema={"fields": {"score": "float"}}).read_rows():
        assert math.isnan(row["score"])
        assert json.loads(row["extra"]) == {"other": [-math.inf, None]}


def test_lone_surrogate_is_replaced_and_counted(project):
    project.write_shard("a.jsonl", b'{"text": "a\\ud83d b \\ud83d\\ude42"}\n{"text": "fine"}\n')
    release = project.build_release()
    assert release.read_texts() == ["a\ufffd b 🙂", "fine"]
    assert release.manifest["repaired"] == 1
    assert "U+FFFD: 1." in (release.path / "report.html").read_text()


def test_control_and_line_separator_characters_are_preserved(project):
    text = "\ufeff" + "".join(map(chr, range(160))) + "\u2028\u2029\r\n\uffff"
    project.write_shard("a.jsonl", json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
    project.write_shard("b.parquet", [{"text": text}])
    assert project.build_release().read_texts() == [text, text]


@pytest.mark.parametrize(
    ("field_type", "array", "expected"),
    [
        ("string", pa.array(["é"], pa.large_string()), "é"),
        ("string", pa.array(["é"], pa.string_view()), "é"),
        ("string", pa.array(["é"]).dictionary_encode(), "é"),
        ("string", pa.array(["é".encode()]), "é"),
        ("string", pa.array([datetime.date(2024, 2, 20)]), "2024-02-20"),
        ("string", pa.array([1], pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
        ("int", pa.array([7], pa.uint8()), 7),
        ("int", pa.array([7.0]), 7),
        ("int", pa.array([decimal.Decimal(7)]), 7),
        ("int?", pa.array([math.nan]), None),
        ("float", pa.array([0.5], pa.float32()), 0.5),
        ("float", pa.array([3], pa.int16()), 3.0),
        ("bool?", pa.nulls(1), None),
        ("json", pa.array([[1, 2]]), "[1,2]"),
        ({"k": "int"}, pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), {"k": 1}),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_compatible_arrow_type_is_converted_to_the_declared_type(project, field_type, array, expected):
    project.write_shard("a.parquet", pa.table({"field": array, "text": pa.array(["a"], pa.large_string())}))
    (row,) = project.build_release(schema={"fields": {"field": field_type}}).read_rows()
    assert row == {"text": "a", "field": expected, "extra": None}
    assert type(row["field"]) is type(expected)


def test_undeclared_field_values_are_preserved_in_extra(project):
    values = [1, 2**70, 1.5, "2024-01-01", None, True, [], {"a": [{"b": "é"}]}]
    project.write_shard(
        "a.jsonl", [{"mixed": value, "meta": {"more": value, "set": "x"}, "body": "a", "text": 1} for value in values]
    )
    rows = project.build_release(schema={"text": "body", "fields": {"meta": {"set": "string"}}}).read_rows()
    assert [json.loads(row["extra"]) for row in rows] == [
        {"mixed": value, "meta": {"more": value}, "text": 1} for value in values
    ]
    assert {(row["text"], row["meta"]["set"]) for row in rows} == {("a", "x")}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**40), 10**40) | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)


@settings(max_examples=300)
@given(NUMBERS | st.builds(json.dumps, VALUES, ensure_ascii=st.booleans()))
@example('{"a": 1, "a": 2}')
@example("[" * 300 + "]" * 300)
def test_parsed_value_equals_json_loads(tmp_path, value):
    line = f'{{"text": "a", "value": {value}}}\n'
    (tmp_path / "a.jsonl").write_bytes(line.encode())
    assert repr(list(shardmill.read(tmp_path / "a.jsonl"))) == repr([json.loads(line)])


def test_directory_source_skips_files_that_are_not_shards(project):
    for name in (
        ".DS_Store",
        ".git/x",
        "._a.jsonl",
        "_SUCCESS",
        "README.md",
        "SHA256SUMS.txt",
        "a.jsonl.md5",
        "deep/readme",
    ):
        project.write_shard(name, b"not a shard")
    project.write_shard("deep/b.jsonl", RECORDS[25:])
    project.write_shard("a.jsonl", RECORDS[:25])
    assert project.build_release().read_texts() == TEXTS


def test_store_inside_the_source_directory_is_not_read(project):
    project.write_shard("a.jsonl", RECORDS)
    assert project.build_release(source={"uri": "."}).version == project.build_release(source={"uri": "."}).version


def test_output_of_the_gzip_command_is_read(project):
    subprocess.run(["gzip", project.write_shard("a.jsonl", RECORDS)], check=True)
    assert project.build_release().read_texts() == TEXTS


def test_azure_store_inside_the_source_is_not_read_under_another_uri_scheme(project, container):
    container.upload_blob("a.jsonl", JSONL)
    name = container.container_name
    settings = {"source": f"abfss://{name}@{container.account_name}.dfs.core.windows.net/", "store": f"az://{name}/out"}
    assert project.run_direct(**settings) == project.run_direct(**settings)


def test_parquet_values_without_a_python_equivalent_are_preserved(project):
    timestamps = pa.array([253402300800000, 0], pa.timestamp("ms"))
    columns = {
        "text": ["a", "b"],
        "timestamp": timestamps,
        "inner": pa.StructArray.from_arrays([timestamps], ["time"]),
        "map": pa.array([[(1, "x"), (1, "y")], [(2, "z")]], pa.map_(pa.int8(), pa.string())),
        "price": [decimal.Decimal("1.5")] * 2,
        "ratio": [math.inf, 1.0],
    }
    project.write_shard("a.parquet", pa.table(columns))
    project.write_shard("b.parquet", pa.table(columns)[1:])
    project.corpus_file.write_text(project.run_command("init", "raw/b.parquet").stdout)
    project.run_command("run", project.corpus_file, "--direct")
    assert json.loads(project.build_release().read_rows()[0]["extra"]) == {
        "timestamp": 253402300800000,
        "inner": {"time": 253402300800000},
        "map": [{"key": 1, "value": "x"}, {"key": 1, "value": "y"}],
        "price": 1.5,
        "ratio": math.inf,
    }


@pytest.mark.parametrize(("name", "text"), [("a.txt", "PAR1 is a gene"), ("a.md", '{"text": "an example"}')])
def test_text_that_starts_like_another_format_is_text(project, name, text):
    project.write_shard(name, text.encode())
    assert project.build_release(schema={"document": "file"}).read_texts() == [text]


@pytest.mark.parametrize("is_nested", [False, True])
def test_nanoseconds_are_kept_by_a_command_that_defers_importing_pandas(project, is_nested):
    times = pa.array([[1]], pa.list_(pa.timestamp("ns"))) if is_nested else pa.array([1], pa.timestamp("ns"))
    project.write_shard("a.parquet", pa.table({"time": times, "text": ["a"]}))
    result = project.run_command("run", project.write_corpus_file(), "--direct")
    (row,) = BuiltRelease(result.stdout.strip()).read_rows()
    assert "1970-01-01T00:00:00.000000001" in row["extra"]


def test_direct_run_on_json_lines_imports_neither_pandas_nor_duckdb(project):
    project.write_shard("a.jsonl", [{"text": f"line {index}"} for index in range(100)])
    code = "import atexit, sys; atexit.register(lambda: print({'pandas', 'duckdb'} & sys.modules.keys()))"
    command = [sys.executable, "-c", f"{code}\nfrom shardmill.cli import main; main()"]
    output = subprocess.check_output([*command, "run", project.write_corpus_file(), "--direct"], text=True)
    assert output.splitlines()[-1] == "set()"
