"""Many small files with `document: file` share shards, and each keeps its own name."""

import shutil

import pytest

import shardmill
from shardmill.api.inspection import list_quarantined
from shardmill.common.errors import DataError
from shardmill.pipeline.direct import run_direct
from tests.support.archives import make_tar
from tests.support.project import BuiltRelease

NAMES = [f"{index // 100}/{index:03}.md" for index in range(500)]
SETTINGS = {"schema": {"document": "file"}, "publish": {"provenance": True}}


@pytest.fixture
def pages(project, monkeypatch):
    monkeypatch.setattr("shardmill.sources.file_groups.MEAN_GROUP_BYTES", 100_000)
    for name in NAMES:
        project.write_shard(name, f"page\n{name}".encode())
    return project


def test_files_share_shards_and_keep_their_order_and_provenance(pages):
    pages.write_shard("2/200-bad.md", b"\xff")
    release = pages.build_release(**SETTINGS)
    expected = [(f"page\n{name}", {"uri": name, "line": 1}) for name in NAMES]
    assert [(row["text"], row["provenance"]) for row in release.read_rows()] == expected
    assert 2 < len(release.manifest["sources"]) < 15
    assert sum(source["files"]["count"] for source in release.manifest["sources"]) == 501
    assert len(pages.list_work_files()) < 120
    assert [item["uri"] for item in list_quarantined(shardmill.open_release(release.path), None)] == ["2/200-bad.md"]
    with pytest.raises(DataError, match=r"(?s)1 of the 501 files .*raw/2/200-bad\.md: byte 1"):
        pages.build_release(schema={"document": "file", "max_bad": 0})
    with pytest.raises(DataError, match=r"raw/2/200-bad\.md, line 1"):
        list(shardmill.read(pages.raw_directory, document="file"))


def test_edit_redoes_one_group_and_moving_the_directory_keeps_the_version(pages):
    first = pages.build_release(**SETTINGS)
    shutil.copytree(pages.raw_directory, pages.directory / "moved")
    assert pages.build_release(source={"uri": "moved"}, **SETTINGS).version == first.version
    pages.write_shard("0/000-new.md", b"new")
    second = pages.build_release(**SETTINGS)
    old_hashes, new_hashes = ({source["sha256"] for source in item.manifest["sources"]} for item in (first, second))
    assert len(new_hashes - old_hashes) == 1
    assert second.read_texts()[0] == "new"


def test_splits_and_roots_are_not_mixed_in_a_group(pages):
    for index in range(150):
        pages.write_shard(f"../elsewhere/deep/{index:03}.md", b"other")
        pages.write_shard(f"1/{index:03}.test.md", b"held out")
    uri = {"train": ["raw", "elsewhere/deep"], "test": "raw/1/*.test.md"}
    release = pages.build_release(source={"uri": uri}, **SETTINGS)
    assert release.read_texts("test") == ["held out"] * 150
    expected = [f"deep/{index:03}.md" for index in range(150)] + [f"raw/{name}" for name in NAMES]
    assert [row["provenance"]["uri"] for row in release.read_rows()] == expected
    assert len(release.manifest["sources"]) < 25


def test_init_proposes_whole_files_and_a_trial_reads_that_many(pages):
    settings, release = pages.build_inferred()
    assert (settings["schema"]["document"], release.counts["published"]) == ("file", 500)
    assert BuiltRelease(run_direct(pages.corpus_file, None, 200)).counts["published"] == 200


def test_small_archives_without_an_extension_are_not_grouped(project, monkeypatch):
    for module in ("sources.file_groups", "pipeline.listing"):
        monkeypatch.setattr(f"shardmill.{module}.MAX_UNGROUPED_FILES", 2)
    for index in range(3):
        project.write_shard(f"subset{index}.xz", make_tar({"a.txt": b"one\ntwo"}, "xz"))
    assert project.build_release(**SETTINGS).read_texts() == ["one\ntwo"] * 3
    assert len(list(shardmill.read(project.raw_directory, document="file"))) == 3


def test_blobs_on_azure_are_grouped(project, container):
    for name in NAMES[:120]:
        container.upload_blob(f"raw/{name}", name.encode())
    release = project.build_release(source={"uri": f"az://{container.container_name}/raw"}, **SETTINGS)
    assert release.read_texts() == NAMES[:120]
    assert len(release.manifest["sources"]) == 1
