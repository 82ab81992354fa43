"""An invalid record is quarantined, and an invalid shard fails the run. Neither is skipped silently."""

import base64
import gzip
import io
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.common.errors import CorruptFileError, DataError, NotFoundError
from tests.support.archives import make_zip
from tests.support.data import PILE_FIELDS, compress_zstd, encode_jsonl, make_pile_records
from tests.support.project import Project
from tests.support.small_blocks import use_small_blocks

VALID_RECORDS = make_pile_records(200)
VALID_JSONL = encode_jsonl(VALID_RECORDS)
META = b'"meta": {"pile_set_name": "Web"}'


def encode_parquet(records, **options):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), sink, **options)
    return sink.getvalue()


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1 :]


@pytest.mark.parametrize("index", [0, 120, 200])
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "cut', "broken_json"),
        (b"[INFO] start", "broken_json"),
        (b"[2024-01-01] start", "broken_json"),
        (b"Traceback (most recent call last):", "broken_json"),
        (b'{"text": "a", ' + META + b"} tail", "broken_json"),
        (b'{"text": "caf\xe9", ' + META + b"}", "not_utf8"),
        (b'{"text": "a", "other": "caf\xe9", ' + META + b"}", "not_utf8"),
        (b"{" + META + b"}", "no_text"),
        (b'{"text": null, ' + META + b"}", "no_text"),
        (b"[1, 2]", "no_text"),
        (b"null", "no_text"),
        (b'{"text": 5, ' + META + b"}", "wrong_type"),
        (b'{"text": "a", "meta": {"pile_set_name": 5}}', "wrong_type"),
        (b'{"text": "a", "meta": "Web"}', "wrong_type"),
        (b'{"text": "a", "meta": {"pile_set_name": null}}', "missing_field"),
        (b'{"text": "a"}', "missing_field"),
        (b'{"text": "a", "x": ' + b"[" * 300 + b"]" * 300 + b", " + META + b"}", "too_deep"),
        (b'{"text": "a", "x": ' + b"[" * 99_999 + b"]" * 99_999 + b"}", "too_deep"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_record_is_quarantined_with_its_bytes_line_and_reason(project, line, reason, index):
    shard = project.write_shard(
        "a.jsonl", encode_jsonl(VALID_RECORDS[:index]) + line + b"\n" + encode_jsonl(VALID_RECORDS[index:])
    )
    release = project.build_release(schema=PILE_FIELDS)
    assert release.read_texts() == [record["text"] for record in VALID_RECORDS]
    assert release.counts == {"read": 201, "published": 200, "quarantined": 1, "dropped": {}}
    assert release.manifest["drift"] == []
    (entry,) = release.read_quarantine()
    assert (entry["source"], entry["line"], entry["reason"]) == (str(shard), index + 1, reason)
    assert (base64.b64decode(entry["raw_base64"]) if "raw_base64" in entry else entry["raw"].encode()) == line


def test_invalid_parquet_row_and_invalid_array_element_are_quarantined(project):
    texts = pa.array([b"good"] * 150 + [b"caf\xe9"]).view(pa.string())
    project.write_shard("a.parquet", pa.table({"text": texts}))
    project.write_shard("b.json", b"[" + b'"good",' * 150 + b'{"text": oops}]')
    entries = project.build_release().read_quarantine()
    assert [(entry["line"], entry["reason"]) for entry in entries] == [(151, "not_utf8"), (151, "broken_json")]


def test_oversized_record_is_quarantined_and_the_next_is_read(project):
    oversized_text = compress_zstd(b"x" * 2**24) * 16
    project.write_shard(
        "a.jsonl.zst",
        compress_zstd(VALID_JSONL + b'{"text": "')
        + oversized_text
        + compress_zstd(b'"}\n' + encode_jsonl(VALID_RECORDS[:1])),
    )
    release = project.build_release()
    (entry,) = release.read_quarantine()
    assert (entry["line"], entry["reason"], entry["raw"][:12]) == (201, "too_large", '{"text": "xx')
    assert release.counts["published"] == 201


def test_shard_fails_only_above_max_bad_and_empty_texts_do_not_count(project):
    empty_records = encode_jsonl([{"text": ""}, {"text": " \n\u3000"}] * 25)
    project.write_shard("a.jsonl", encode_jsonl(VALID_RECORDS[:43]) + empty_records + b"oops\n" * 7)
    counts = project.build_release(schema={**PILE_FIELDS, "max_bad": "7%"}).counts
    assert counts == {"read": 100, "published": 43, "quarantined": 7, "dropped": {"empty": 50}}
    with pytest.raises(DataError, match=r"7 of its 100 records are bad.*allows 6%.*line 94: broken JSON.*quarantine"):
        project.build_release(schema={**PILE_FIELDS, "max_bad": "6%"})


def test_read_raises_on_an_invalid_record(project):
    with pytest.raises(DataError, match=r"a\.jsonl, line 201: broken JSON"):
        list(shardmill.read(project.write_shard("a.jsonl", VALID_JSONL + b"oops\n")))


INVALID_SHARDS = {
    "truncated.jsonl.zst": (compress_zstd(VALID_JSONL)[:-20], "truncated or corrupt: it ends inside its zstd stream"),
    "truncated-second-frame.jsonl.zst": (
        compress_zstd(VALID_JSONL) * 3 + compress_zstd(VALID_JSONL)[:2],
        "truncated or corrupt",
    ),
    "flipped.jsonl.zst": (flip_bit(compress_zstd(VALID_JSONL), 900), "truncated or corrupt"),
    "truncated.jsonl.gz": (gzip.compress(VALID_JSONL)[:-3], "ends inside its gzip stream"),
    "flipped.jsonl.gz": (flip_bit(gzip.compress(VALID_JSONL), 900), "truncated or corrupt"),
    "truncated.jsonl": (VALID_JSONL[:-30], "ends inside the record on line 200"),
    "truncated-in-a-nested-object.jsonl": (VALID_JSONL[:-2], "ends inside the record on line 200"),
    "truncated.json": (
        json.dumps(VALID_RECORDS).encode()[:-1],
        "truncated or corrupt: it ends inside its JSON after record 200",
    ),
    "truncated.parquet": (encode_parquet(VALID_RECORDS)[:-20], "Parquet footer"),
    "flipped.parquet": (flip_bit(encode_parquet(VALID_RECORDS, write_page_checksum=True), 900), "truncated or corrupt"),
    "concatenated.parquet": (
        encode_parquet([{"text": "a"}]) + encode_parquet([{"text": "b"}]),
        "several concatenated Parquet files",
    ),
    "duplicate-column.parquet": (
        encode_parquet([{"text": "a", "txet": "b"}], store_schema=False).replace(b"txet", b"text"),
        "named text",
    ),
    "zero.jsonl.zst": (b"", "zero bytes"),
    "zeros.jsonl.zst": (bytes(5000), "corrupt header"),
    "blank.jsonl.zst": (compress_zstd(b"\n"), "has no records"),
    "lfs.parquet": (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n", "Git LFS pointer"),
    "login.jsonl.zst": (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML page"),
    "login.txt": (b"<html><body>Sign in</body></html>", "HTML page"),
    "a.7z": (b"7z\xbc\xaf\x27\x1c", "7z or RAR archive"),
    "a.xlsx": (make_zip({"xl/workbook.xml": b"<workbook/>"}), "Save a spreadsheet as CSV"),
    "table.jsonl": (b'"id";"text"\n1;"one"\n', "looks like a CSV file. Rename it"),
    "utf16.jsonl": (VALID_JSONL.decode().encode("utf-16"), "not UTF-8. Set schema.encoding"),
    "utf16-no-bom.txt": ("one line of text\n".encode("utf-16-le"), "not UTF-8. Set schema.encoding"),
    "latin1.txt": ("café\n".encode("latin-1") * 9, "not UTF-8.*schema.encoding"),
    "gbk.txt": ("数据集\n".encode("gbk") * 9, "not UTF-8.*schema.encoding"),
    "gbk.csv": ("标题,text\n数据,集\n".encode("gbk"), "not UTF-8.*schema.encoding"),
    "utf32.txt": ("one line of text\n".encode("utf-32-be"), "UTF-32 text.*schema.encoding"),
    "records-with-cr.txt": (VALID_JSONL.replace(b"\n", b"\r"), "contains JSON records"),
    "hashes.txt": (b"%s  a.jsonl\n" % (b"0f" * 32) * 3, "checksum list"),
    "hashes-bsd.txt": (b"# Made today\nSHA256 (a.jsonl) = %s\n" % (b"0f" * 32), "checksum list"),
    "hashes-name-first.txt": (b"a.jsonl %s\n" % (b"0f" * 16), "checksum list"),
    "a.pdf": (b"%PDF-1.4\n1 0 obj\n", "Extract its text"),
    "dump.xml": (b"<mediawiki>\n<page>a</page>\n", "markup. Extract its text"),
    "records.txt": (VALID_JSONL, "contains JSON records"),
    "notes.md": (b"Some words.\nMore words.\n", "set schema.document"),
    "content.jsonl": (
        encode_jsonl([{"content": "a", "id": 1}]),
        "no record has the text field `text`. Its fields are: content, id",
    ),
    "content.parquet": (encode_parquet([{"content": "a", "id": 1}]), "Its fields are: content, id"),
}


@pytest.mark.parametrize("name", INVALID_SHARDS)
def test_invalid_shard_fails_the_run_with_its_cause(project, name):
    content, cause = INVALID_SHARDS[name]
    project.write_shard("good.jsonl", VALID_RECORDS)
    project.write_shard(name, content)
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        project.build_release()
    assert not (project.store / "releases").exists()


def test_missing_required_field_error_lists_the_existing_fields(project):
    project.write_shard("a.jsonl", [{"text": "a", "meta": {"source": "x"}}])
    with pytest.raises(
        DataError, match=r"required field meta\.pile_set_name\. Its fields are: meta, meta\.source, text"
    ):
        project.build_release(schema=PILE_FIELDS)


def test_valid_shards_complete_before_the_failure_and_are_reused(project):
    project.write_shard("a.jsonl.zst", compress_zstd(VALID_JSONL)[:-9])
    project.write_shard("b.jsonl.zst", VALID_RECORDS)
    with pytest.raises(CorruptFileError, match="1 completed shard is cached"):
        project.build_release()
    completed_parts = {
        path: identity for path, identity in project.list_work_files().items() if path.startswith("parts/")
    }
    project.write_shard("a.jsonl.zst", VALID_RECORDS[:5])
    assert project.build_release().counts["published"] == 205
    assert completed_parts and completed_parts.items() <= project.list_work_files().items()


def test_empty_release_is_never_published(project):
    with pytest.raises(NotFoundError, match="matches nothing"):
        project.build_release(source={"uri": "raw/*.zst"})
    project.write_shard("a.jsonl", [{"text": " "}])
    with pytest.raises(DataError, match="No document is left"):
        project.build_release()
    project.write_shard("a.jsonl", VALID_RECORDS)
    with pytest.raises(DataError, match="keeps no document of 200"):
        project.build_release(where="text_bytes > 1000000")
    assert not (project.store / "releases").exists()


ENCODERS = {
    "a.jsonl.zst": lambda records: compress_zstd(encode_jsonl(records)),
    "a.jsonl.gz": lambda records: gzip.compress(encode_jsonl(records), mtime=0),
    "a.json.zst": lambda records: compress_zstd(json.dumps(records, indent=1).encode()),
    "a.parquet": lambda records: encode_parquet(
        records, write_page_checksum=True, row_group_size=7, write_statistics=False
    ),
}


@settings(max_examples=150)
@given(
    documents=st.lists(st.none() | st.text(max_size=200), min_size=1, max_size=40),
    name=st.sampled_from(list(ENCODERS)),
    corruption=st.sampled_from([None, "truncate", "flip"]),
    position=st.floats(0, 0.999),
)
def test_run_accounts_for_every_record_or_publishes_nothing(documents, name, corruption, position):
    data = ENCODERS[name]([{"text": text} for text in documents])
    offset = int(position * len(data))
    expected = [text for text in documents if text and not text.isspace()]
    with tempfile.TemporaryDirectory() as directory, use_small_blocks(100, 400):
        project = Project(Path(directory))
        project.write_shard(name, {None: data, "truncate": data[:offset], "flip": flip_bit(data, offset)}[corruption])
        try:
            release = project.build_release(schema={"max_bad": "100%"})
        except DataError:
            assert corruption or not expected
            assert not (project.store / "releases").exists()
            return
        counts = release.counts
        assert release.read_texts() == expected
        assert counts["quarantined"] == documents.count(None) == len(release.read_quarantine())
        assert (
            len(documents) == counts["read"] == len(expected) + counts["quarantined"] + sum(counts["dropped"].values())
        )
