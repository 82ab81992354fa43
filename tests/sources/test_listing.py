"""Which files of a source directory are data, which are skipped, and which cause an error."""

import json
import logging
import re

import pytest

import shardmill
from shardmill.common.errors import DataError, NotFoundError, UsageError
from tests.support.data import encode_jsonl

TABLE_METADATA = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-9c12.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("table_format", TABLE_METADATA)
@pytest.mark.parametrize(
    "pattern",
    ["", "table", "table/**/*.parquet", "table/data/lang=en", "table/data/*/a*", "table/data/lang=en/a.parquet"],
)
def test_table_is_rejected_by_directory_or_by_a_pattern_inside_it(project, table_format, pattern):
    project.write_shard("table/data/lang=en/a.parquet", [{"text": "deleted"}])
    project.write_shard(f"table/{TABLE_METADATA[table_format]}", b"{}")
    message = f"raw/table: this is an? {table_format} table.*Export its current rows"
    with pytest.raises(DataError, match=message):
        project.build_release(source={"uri": f"raw/{pattern}"})
    with pytest.raises(DataError, match=message):
        list(shardmill.read(project.raw_directory / pattern))


@pytest.mark.parametrize("table_format", TABLE_METADATA)
def test_table_is_rejected_on_azure(container, table_format):
    container.upload_blob("data/a.parquet", b"PAR1")
    container.upload_blob(TABLE_METADATA[table_format], b"{}")
    with pytest.raises(DataError, match=f"{table_format} table"):
        list(shardmill.read(f"az://{container.container_name}/data/*.parquet"))


@pytest.mark.parametrize("target", ["data", "data/a.parquet"])
def test_link_into_a_table_is_rejected(project, target):
    project.write_shard("data/a.parquet", [{"text": "deleted"}])
    project.write_shard(TABLE_METADATA["Iceberg"], b"{}")
    (project.directory / "links").mkdir()
    (project.directory / "links/a.parquet").symlink_to(project.raw_directory / target)
    with pytest.raises(DataError, match="Iceberg table"):
        project.build_release(source={"uri": "links"})


def test_excluded_table_and_ordinary_metadata_directory_do_not_stop_the_run(project):
    project.write_shard("table/a.parquet", [{"text": "deleted"}])
    project.write_shard(f"table/{TABLE_METADATA['Delta']}", b"{}")
    project.write_shard("metadata/b.parquet", [{"text": "kept"}])
    assert project.build_release(source={"uri": "raw", "exclude": "table"}).read_texts() == ["kept"]


def get_proposed_value(error, key):
    return json.loads(re.search(rf"set source\.{key} to (.*)", str(error))[1])


@pytest.mark.parametrize(
    ("names", "split"),
    [
        *(([name], "validation") for name in ("val.jsonl", "heldout.jsonl", "held_out.jsonl", "eval/0.jsonl")),
        *(
            ([name], "test")
            for name in ("test.jsonl", "wikiTest.jsonl", "testset.jsonl", "devtest.jsonl", "split=test/0.jsonl")
        ),
        ([f"val-{index}.jsonl" for index in range(5)], "validation"),
        ([f"test/a/{index}.jsonl" for index in range(5)], "test"),
        ([f"test-set/{index}.jsonl" for index in range(5)], "test"),
    ],
    ids=str,
)
def test_held_out_names_among_other_shards_are_rejected_with_a_working_source_uri(project, names, split):
    training_names = ["latest.jsonl", "part-0.jsonl", "values.jsonl"]
    for name in (*training_names, *names):
        project.write_shard(name, [{"text": name}])
    with pytest.raises(UsageError, match="train on its test set") as raised:
        project.build_release()
    release = project.build_release(source={"uri": get_proposed_value(raised.value, "uri")})
    assert (release.read_texts("train"), release.read_texts(split)) == (training_names, names)
    assert project.build_release(source={"uri": "raw", "exclude": names}).read_texts() == training_names


@pytest.mark.parametrize("uri", ["raw", ["raw/train/*.jsonl", "raw/dev", "raw/test/0.jsonl"]], ids=["one", "list"])
def test_advice_for_held_out_directories_among_a_misleading_name_works_unmodified(project, uri):
    for name in ("train/0.jsonl", "train/dev.to.jsonl", "dev/0.jsonl", "test/0.jsonl"):
        project.write_shard(name, [{"text": name}])
    with pytest.raises(UsageError) as raised:
        project.build_release(source={"uri": uri})
    release = project.build_release(
        source={key: get_proposed_value(raised.value, key) for key in ("uri", "not_held_out")}
    )
    assert [release.read_texts(split) for split in ("train", "validation", "test")] == [
        ["train/0.jsonl", "train/dev.to.jsonl"],
        ["dev/0.jsonl"],
        ["test/0.jsonl"],
    ]
    project.corpus_file.write_text(project.run_command("init", "raw").stdout)
    assert "are valid" in project.run_command("check", project.corpus_file).stdout


def test_file_that_has_a_held_out_name_is_accepted_with_not_held_out(project):
    for name in ("dev.to.jsonl", "reddit.jsonl"):
        project.write_shard(name, [{"text": name}])
    with pytest.raises(UsageError) as raised:
        project.build_release()
    source = {"uri": "raw", "not_held_out": get_proposed_value(raised.value, "not_held_out")}
    assert project.build_release(source=source).read_texts() == ["dev.to.jsonl", "reddit.jsonl"]


@pytest.mark.parametrize(
    ("names", "uri", "message"),
    [
        (["val.jsonl", "test.jsonl"], "raw", "train on its test set"),
        (["a.jsonl", "val.jsonl", "test.jsonl"], {"train": "raw", "test": "raw/test.jsonl"}, r"\(val\.jsonl\)"),
        (
            ["a.jsonl", "b/train.jsonl", "b/val.jsonl"],
            {"train": "raw/a.jsonl", "validation": "raw/b"},
            "train.jsonl in",
        ),
        (["a.jsonl", "b.jsonl"], {"train": "raw", "test": "raw/b.jsonl"}, "in two splits"),
    ],
)
def test_ambiguous_splits_are_rejected(project, names, uri, message):
    for name in names:
        project.write_shard(name, [{"text": name}])
    with pytest.raises(UsageError, match=message):
        project.build_release(source={"uri": uri})


def test_word_that_all_shards_share_is_not_a_split(project):
    for index in range(2):
        project.write_shard(f"dev-{index}.jsonl", [{"text": str(index)}])
    assert project.build_release().read_texts() == ["0", "1"]


SKIP_REASONS = {
    "#a.jsonl#": "backup",
    ".git/": "hidden",
    "README.md": "documentation",
    "_SUCCESS": "metadata",
    "a.jsonl.bak": "backup",
    "a.jsonl.bak.20240101": "backup",
    "a.jsonl_old": "backup",
    "a.jsonl.crdownload": "partial download",
    "a.jsonl.part": "partial download",
    "a.jsonl~": "backup",
    "old.jsonl": "source.exclude",
    "shards_sha256.txt": "checksum list",
}


@pytest.mark.parametrize("pattern", ["raw", "raw/*", "raw/**/*"])
def test_every_skipped_file_is_in_the_log_and_the_manifest(project, caplog, pattern):
    for name in ("a.jsonl", "b.jsonl.part1", "backup.jsonl", "news.old.jsonl", *SKIP_REASONS):
        project.write_shard(name + "config" * name.endswith("/"), encode_jsonl([{"text": name}]))
    with caplog.at_level(logging.INFO, "shardmill"):
        release = project.build_release(source={"uri": pattern, "exclude": "old.jsonl"})
    assert release.read_texts() == ["a.jsonl", "b.jsonl.part1", "backup.jsonl", "news.old.jsonl"]
    assert {file["uri"]: file["reason"] for file in release.manifest["skipped"]} == SKIP_REASONS
    for name, reason in SKIP_REASONS.items():
        assert re.search(rf"\({reason}\): .*{re.escape(name)}", caplog.text)


def test_file_that_the_pattern_does_not_match_is_not_listed_as_skipped(project):
    for name in ("a.jsonl", "a.jsonl~", "README.md"):
        project.write_shard(name, ["a"])
    assert project.build_release(source={"uri": "raw/*.jsonl"}).manifest["skipped"] == []


def test_pattern_that_matches_only_skipped_files_names_them(project):
    project.write_shard("a.jsonl.part", ["a"])
    with pytest.raises(NotFoundError, match=r"\(partial download\): a\.jsonl\.part"):
        project.build_release()


@pytest.mark.parametrize(
    ("other_name", "expected"), [("guide.md", ["LICENSE.md", "README.md", "guide.md"]), ("book.txt", ["book.txt"])]
)
def test_readme_is_data_only_in_a_corpus_of_markdown_files(project, other_name, expected):
    for name in ("LICENSE.md", "README.md", other_name):
        project.write_shard(name, name.encode())
    release = project.build_release(schema={"document": "file"})
    assert release.read_texts() == expected
    assert len(release.manifest["skipped"]) == 3 - len(expected)


def test_one_markdown_file_among_other_shards_does_not_make_the_readme_data(project):
    for name in ("README.md", "a.txt", "notes.md"):
        project.write_shard(name, name.encode())
    assert project.build_release(schema={"document": "file"}).read_texts() == ["a.txt", "notes.md"]
