"""With `document: file`, each file is one record, and the limits apply to all such files together."""

import pytest

from shardmill.common.errors import DataError

INVALID_FILES = {
    "gbk.txt": "数据".encode("gbk"),
    "utf16.txt": "some text".encode("utf-16"),
    "utf16-no-bom.txt": "some more text".encode("utf-16-le"),
    "report.docx": b"PK\x03\x04 zipped",
}


@pytest.fixture
def files_project(project):
    for index in range(15):
        project.write_shard(f"page-{index:02}.txt", f"page {index}".encode())
    for name, content in {**INVALID_FILES, "empty.txt": b""}.items():
        project.write_shard(name, content)
    return project


def test_empty_file_is_dropped_and_unreadable_file_is_quarantined(files_project):
    release = files_project.build_release(schema={"document": "file", "max_bad": "20%"})
    assert release.read_texts() == [f"page {index}" for index in range(15)]
    assert release.counts == {"read": 20, "published": 15, "quarantined": 4, "dropped": {"empty": 1}}
    assert release.manifest["quarantined_by_reason"] == {"not_utf8": 3, "not_text": 1}
    assert {record["source"] for record in release.read_quarantine()} == {
        str(files_project.raw_directory / name) for name in INVALID_FILES
    }
    assert all(result["success"] for result in release.manifest["expectations"])


def test_run_fails_above_max_bad_and_names_the_files(files_project):
    with pytest.raises(DataError, match=r"4 of the 20 files .* allows 19%") as exc_info:
        files_project.build_release(schema={"document": "file", "max_bad": "19%"})
    assert all(name in str(exc_info.value) for name in INVALID_FILES)
    assert not (files_project.store / "releases").exists()


def test_invalid_json_shard_is_not_pooled_with_the_files(files_project):
    files_project.write_shard("a.jsonl", b'{"text": "a"}\noops\n')
    with pytest.raises(DataError, match=r"a\.jsonl: 1 of its 2 records"):
        files_project.build_release(schema={"document": "file", "max_bad": "40%"})


def test_mostly_applies_to_all_files_together(project):
    for name in ("a", "bb", "cc", "dd"):
        project.write_shard(f"{name}.txt", name.encode())

    def build_with_mostly(mostly):
        expectation = {"type": "expect_column_values_to_be_between", "column": "text_bytes", "min_value": 2}
        return project.build_release(schema={"document": "file", "expectations": [{**expectation, "mostly": mostly}]})

    assert build_with_mostly(0.75).counts["published"] == 4
    with pytest.raises(DataError, match=r"a\.txt: fails .* 1 of 4 records"):
        build_with_mostly(0.8)
