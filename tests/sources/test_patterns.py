"""Which files a path, directory or glob matches, on disk and on Azure."""

import os

import pytest

import shardmill
from shardmill.common.errors import DataError, NotFoundError, ShardmillError, UsageError
from shardmill.sources import SourceResolver
from shardmill.storage import open_store
from tests.support.data import encode_jsonl


@pytest.fixture(params=["local", "azure"])
def write_files(request, tmp_path):
    """A function that writes files containing their own names, and returns their directory."""
    root = str(tmp_path) if request.param == "local" else f"az://{request.getfixturevalue('container').container_name}"
    store = open_store(f"{root}/my data")

    def write_named_files(*names):
        for name in names:
            store.write_bytes(name, encode_jsonl([{"text": name}]))
        return store.get_uri()

    return write_named_files


def read_texts(uri):
    return [record["text"] for record in shardmill.read(uri)]


def test_names_with_special_characters_are_listed_and_read(write_files):
    names = [
        "100%.jsonl",
        "a%20b.jsonl",
        "a b.jsonl",
        "é 数.jsonl",
        "#1.jsonl",
        "a[1].jsonl",
        "a1.jsonl",
        "a+b&c=d;e@f",
    ]
    names += ["what?.jsonl", "star*.jsonl", "starry.jsonl", "[v2]/x.jsonl", "v/x.jsonl", "wget.jsonl?token=1"]
    root = write_files(*names)
    assert read_texts(root) == sorted(names)
    for name in names:
        assert read_texts(f"{root}/{name}") == [name]
    assert read_texts(f"{root}/[v2]/*.jsonl") == ["[v2]/x.jsonl"]


def test_globs_have_shell_semantics(write_files):
    root = write_files("00.jsonl", "01.jsonl", "12.jsonl", "a/02.jsonl", "a/b/03.jsonl", "a/b/04.json", "ab/05.jsonl")
    for pattern, names in {
        "*.jsonl": ["00.jsonl", "01.jsonl", "12.jsonl"],
        "0?.jsonl": ["00.jsonl", "01.jsonl"],
        "[0-1][1-2].jsonl": ["01.jsonl", "12.jsonl"],
        "*/*.jsonl": ["a/02.jsonl", "ab/05.jsonl"],
        "a/**/*.jsonl": ["a/02.jsonl", "a/b/03.jsonl"],
        "**/b/**": ["a/b/03.jsonl", "a/b/04.json"],
        "a": ["a/02.jsonl", "a/b/03.jsonl", "a/b/04.json"],
        "a/b/": ["a/b/03.jsonl", "a/b/04.json"],
    }.items():
        assert read_texts(f"{root}/{pattern}") == names, pattern


def test_directory_matches_its_shards_and_skips_auxiliary_files(write_files):
    skipped_names = [".hidden.jsonl", ".git/config", "_SUCCESS", "README.md", "README_zh.md", "LICENSE", "SHA256SUMS"]
    skipped_names += ["a.jsonl.sha256", "md5sum.txt", "_temporary/0/part.jsonl", "_delta_log/0.json", "sub_$folder$"]
    shard_names = [
        "_part.jsonl",
        "checksums.jsonl",
        "license/mit.jsonl",
        "readme/0.jsonl",
        "readmes.jsonl",
        "sha1/0.jsonl",
    ]
    root = write_files(*skipped_names, *shard_names)
    assert read_texts(root) == read_texts(f"{root}/*") == shard_names
    assert read_texts(f"{root}/.hidden.jsonl") == [".hidden.jsonl"]


@pytest.mark.parametrize("pattern", ["*.zst", "none", "A.JSONL", "a.json", "none/**"])
def test_pattern_that_matches_nothing_is_an_error(write_files, pattern):
    with pytest.raises(NotFoundError, match="matches nothing"):
        read_texts(f"{write_files('a.jsonl')}/{pattern}")


def test_directory_markers_on_azure_are_not_shards(container):
    container.upload_blob("raw/sub", b"", metadata={"hdi_isfolder": "true"})
    container.upload_blob("raw/other/", b"")
    container.upload_blob("raw/sub/a.jsonl", encode_jsonl([{"text": "a"}]))
    for pattern in ("raw", "raw/sub", "raw/*"):
        assert read_texts(f"az://{container.container_name}/{pattern}") == ["a"]


def test_links_are_followed_and_a_broken_one_is_an_error(project):
    (project.raw_directory / "b.jsonl").symlink_to(project.write_shard("a.jsonl", [{"text": "a"}]))
    assert read_texts(project.raw_directory) == ["a", "a"]
    (project.raw_directory / "c.jsonl").symlink_to("unmounted")
    with pytest.raises(NotFoundError, match=r"c\.jsonl"):
        read_texts(project.raw_directory)


def test_symlink_loop_is_an_error(project):
    project.write_shard("a.jsonl", [{"text": "a"}])
    (project.raw_directory / "again").symlink_to(".")
    with pytest.raises(ShardmillError, match="symbolic links"):
        read_texts(project.raw_directory)


def test_file_name_that_is_not_utf8_is_reported(project):
    project.write_shard(os.fsdecode(b"caf\xe9.jsonl"), [{"text": "a"}])
    with pytest.raises(DataError, match="name is not UTF-8"):
        project.build_release()


def test_glob_in_an_http_url_is_rejected(server):
    with pytest.raises(UsageError, match="cannot be listed"):
        SourceResolver().find_shards(f"{server.url}/*.jsonl")
