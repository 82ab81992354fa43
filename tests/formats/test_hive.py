"""The keys of Hive directories are fields."""

import json

import duckdb
import pytest
import yaml

import shardmill
from shardmill.common.errors import DataError
from tests.support.project import BuiltRelease, Project

ROWS = [("a", "en", 2024), ("b", None, 2024), ("c", "a/b é=%", 2023)]


@pytest.fixture
def hive_project(project):
    """DuckDB writes the directories."""
    with duckdb.connect() as database:
        database.execute("CREATE TABLE rows (text VARCHAR, lang VARCHAR, year INT)")
        database.executemany("INSERT INTO rows VALUES (?, ?, ?)", ROWS)
        database.execute(f"COPY rows TO '{project.raw_directory}' (FORMAT parquet, PARTITION_BY (lang, year))")
    return project


def test_declared_keys_become_typed_columns_that_where_can_use(hive_project):
    schema = {"fields": {"lang": "string?", "year": "int"}}
    release = hive_project.build_release(schema=schema)
    assert sorted((row["text"], row["lang"], row["year"]) for row in release.read_rows()) == ROWS
    assert hive_project.build_release(schema=schema, where="year = 2024 and lang = 'en'").read_texts() == ["a"]


def test_undeclared_keys_are_strings_in_extra_and_in_read(hive_project):
    (row,) = hive_project.build_release(source={"uri": "raw/lang=en"}).read_rows()
    assert json.loads(row["extra"]) == {"lang": "en", "year": "2024"}
    assert list(shardmill.read(hive_project.raw_directory / "lang=en")) == [{"text": "a", "lang": "en", "year": "2024"}]


def test_init_declares_the_keys(hive_project):
    hive_project.corpus_file.write_text(hive_project.run_command("init", "raw").stdout)
    assert yaml.safe_load(hive_project.corpus_file.read_text())["schema"]["fields"] == {
        "lang": "string?",
        "year": "int",
    }
    location = hive_project.run_command("run", hive_project.corpus_file, "--direct").stdout.strip()
    assert BuiltRelease(location).counts["published"] == 3


def test_files_with_equal_bytes_keep_their_own_keys_and_a_renamed_directory_changes_the_version(project):
    for language in ("de", "en"):
        project.write_shard(f"lang={language}/a.txt", b"same\n")
    schema = {"fields": {"lang": "string"}}
    before = project.build_release(schema=schema)
    (project.raw_directory / "lang=en").rename(project.raw_directory / "lang=fr")
    after = project.build_release(schema=schema)
    assert [[row["lang"] for row in release.read_rows()] for release in (before, after)] == [["de", "en"], ["de", "fr"]]


def test_value_in_the_record_takes_precedence(project):
    project.write_shard("day=01/a.jsonl", [{"text": "a", "day": "Monday"}, {"text": "b"}])
    assert [record["day"] for record in shardmill.read(project.raw_directory)] == ["Monday", "01"]


def test_value_of_the_wrong_type_is_reported(project):
    project.write_shard("year=unknown/a.jsonl", [{"text": "a"}])
    with pytest.raises(DataError, match=r"`year` is a string \('unknown'\)"):
        project.build_release(schema={"fields": {"year": "int"}})


def test_ancestor_directories_of_the_corpus_file_add_no_fields(tmp_path):
    project = Project(tmp_path / "lr=0.1")
    project.write_shard("lang=en/a.jsonl", ["a"])
    assert project.build_release().read_rows() == [{"text": "a", "extra": '{"lang":"en"}'}]
