import json
import shutil
from datetime import timedelta

import pytest

from shardmill.common.errors import CorruptFileError, DataError, StalePlanError, UsageError
from shardmill.pipeline.direct import run_direct
from shardmill.pipeline.gc.clean import clean_store
from tests.dedup.pages import inspect_dropped, make_page, slide_page
from tests.support.data import corrupt_file
from tests.support.pipeline import Run
from tests.support.project import BuiltRelease, Project

PAGES = [make_page(seed) for seed in range(6)]
NEW_TEXTS = [PAGES[0], slide_page(PAGES[2], 2), PAGES[4], "short", slide_page(PAGES[4], 2)]


@pytest.fixture
def old_project(tmp_path):
    old_project = Project(tmp_path / "old")
    old_project.write_shard("a.jsonl", [PAGES[1], PAGES[0], PAGES[0], "short"])
    old_project.write_shard("b.jsonl", [PAGES[3], PAGES[2]])
    return old_project


def build_old(old_project, **settings):
    return old_project.run_direct(
        name="old", source={"uri": {"train": "raw/a.jsonl", "test": "raw/b.jsonl"}}, **settings
    )


@pytest.fixture
def old(project, old_project):
    project.write_shard("new.jsonl", NEW_TEXTS)
    return BuiltRelease(build_old(old_project))


@pytest.mark.parametrize(
    ("method", "kept_indexes", "dropped"),
    [("exact", [1, 2, 4], {"duplicate": 2}), ("minhash", [2], {"duplicate": 2, "near_duplicate": 2})],
)
def test_documents_of_any_split_of_another_release_are_removed(project, old, method, kept_indexes, dropped):
    release = project.build_release(dedup={"method": method, "against": "old/store/releases/old/all"})
    assert release.read_texts() == [NEW_TEXTS[index] for index in kept_indexes]
    assert release.counts["dropped"] == dropped
    assert release.manifest["dedup"]["against"] == [{"name": "old", "partition": "all", "version": old.version}]
    assert release.manifest["dedup"]["matched_against"] == {"exact": 2, "minhash": 3}[method]
    assert str(project.directory) not in json.dumps(release.manifest) + (release.path / "report.html").read_text()


def test_sample_shows_the_document_of_the_other_release_after_redaction(project, old_project):
    old_project.write_shard("b.jsonl", [PAGES[3], f"{PAGES[2]} ada@mail.net"])
    project.write_shard("new.jsonl", NEW_TEXTS)
    old = BuiltRelease(build_old(old_project))
    release = project.build_release(steps=["redact"], dedup={"method": "minhash", "against": str(old.path)})
    kept = inspect_dropped(project, release, "near_duplicate")[0]["kept"]
    text = kept.pop("text")
    assert kept == {"release": f"old/all/{old.version}", "uri": "text/test/00000.parquet", "line": 2}
    assert text.startswith(PAGES[2]) and "ada@" not in text


def test_release_in_blob_storage_is_a_reference(project, old_project, container):
    build_old(old_project, store=f"az://{container.container_name}/store")
    project.write_shard("new.jsonl", NEW_TEXTS)
    against = f"az://{container.container_name}/store/releases/old/all"
    assert project.build_release(dedup={"method": "minhash", "against": against}).read_texts() == [PAGES[4]]


def test_signatures_of_a_release_are_computed_once(project, old):
    settings = {"dedup": {"method": "minhash", "against": str(old.path)}}
    project.build_release(**settings)
    for path in old.path.glob("text/*/*"):
        path.unlink()
    project.write_shard("new.jsonl", [PAGES[5], slide_page(PAGES[5], 1)])
    assert project.build_release(name="second", **settings).read_texts() == [PAGES[5]]


def test_version_follows_the_referenced_version_and_not_its_location(project, old_project, old):
    def build_against(location):
        return project.build_release(dedup={"method": "exact", "against": str(location)}).version

    copy = shutil.copytree(old.path, project.directory / "copy")
    assert build_against(old.path.parent) == build_against(old.path) == (version := build_against(copy))
    old_project.write_shard("b.jsonl", [PAGES[4]])
    build_old(old_project)
    assert build_against(old.path.parent) != version == build_against(old.path)


def test_run_keeps_the_pinned_version_and_its_signatures_through_gc(project, old_project, old):
    run = Run(project, dedup={"method": "minhash", "against": str(old.path.parent)})
    old_project.write_shard("b.jsonl", [PAGES[4]])
    build_old(old_project)
    run.run_task("dedup_resolve")
    before = project.list_work_files()
    clean_store(run.store, timedelta(0), False, False, print)
    assert project.list_work_files() == before
    assert run.publish_release().read_texts() == [PAGES[4]]
    clean_store(run.store, timedelta(0), False, False, print)
    assert not [path for path in project.list_work_files() if path.startswith(("signatures", "edges", "duplicates"))]


def test_missing_corrupt_or_deleted_release_is_an_error(project, old):
    with pytest.raises(UsageError, match=r"dedup\.against: .*is not a release.* subdirectories are all"):
        project.run_direct(dedup={"method": "exact", "against": "old/store/releases/old"})
    corrupt_file(old.path / "text/train/00000.parquet")
    with pytest.raises(CorruptFileError, match=r"00000\.parquet: is corrupt"):
        project.run_direct(dedup={"method": "exact", "against": str(old.path)})
    run = Run(project, dedup={"method": "minhash", "against": str(old.path)})
    shutil.rmtree(old.path)
    with pytest.raises(StalePlanError, match="reads this release"):
        run.publish_release()


def test_corpus_is_not_deduplicated_against_its_own_latest(project):
    project.write_shard("a.jsonl", PAGES[:2])
    first = project.build_release()
    with pytest.raises(DataError, match="every document is a duplicate"):
        project.run_direct(dedup={"method": "exact", "against": str(first.path)})
    project.write_shard("a.jsonl", PAGES[:3])
    with pytest.raises(UsageError, match="own output"):
        project.run_direct(dedup={"method": "exact", "against": str(first.path.parent)})
    assert project.build_release(dedup={"method": "exact", "against": str(first.path)}).read_texts() == [PAGES[2]]


def test_trial_reads_no_other_release(project, old):
    corpus_file = project.write_corpus_file(dedup={"method": "minhash", "against": str(old.path)})
    assert BuiltRelease(run_direct(corpus_file, trial_records=100)).read_texts() == NEW_TEXTS[:4]
