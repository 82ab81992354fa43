import json
import os
import shutil
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest

from shardmill.api.release import open_release
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.common.units import parse_age
from shardmill.pipeline.gc.clean import clean_store
from shardmill.release.verify import verify_release
from shardmill.sources import transfer
from shardmill.storage import open_store
from shardmill.storage.local import LocalStore
from tests.cluster.corpus import write_full_corpus
from tests.support.data import make_pile_records, make_writable
from tests.support.http_server import serve_http
from tests.support.pipeline import Run

KEY = "0123456789abcdef" * 2
TASK_IDS = ["download", "validate", "shortlist_scores", "measure_scores", "select", "subset", "tokenize"]


@pytest.fixture
def settings(project):
    return write_full_corpus(project)


@pytest.fixture
def release(project, settings):
    return project.build_release(**settings)


def run_gc(store, age="0", dry_run=False, hash_all=False):
    return clean_store(open_store(str(store)), parse_age(age), dry_run, hash_all, print)


def list_files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


def list_kinds(project):
    """The kinds of the work files that occupy space of their own."""
    work = project.store / "work"
    return {path.partition("/")[0] for path in list_files(work) if (work / path).stat().st_nlink == 1}


def set_age(path, days):
    timestamp = time.time() - days * 86400
    for file in [path, *path.rglob("*")]:
        os.utime(file, (timestamp, timestamp))


def write_file(path, days=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user data")
    set_age(path, days)
    return path


def is_intact(location):
    release = open_release(location)
    return verify_release(release.store, release.manifest) == []


def test_all_artifact_kinds_are_removed_and_releases_sources_and_quarantine_are_kept(project, release):
    kept = {path for path in list_files(project.directory) if not path.startswith("store/work/")}
    run_gc(project.store)
    assert list_kinds(project) == {"built", "sources"}
    assert kept <= list_files(project.directory)
    assert is_intact(release.path) and len(release.read_quarantine()) == 3


def test_rerun_after_gc_downloads_nothing(project, settings, store):
    def list_unlinked_kinds():
        return {file.path.split("/")[1] for file in open_store(store).list_files("work") if file.link_count == 1}

    with serve_http() as web:
        urls = [web.add_file(shard.name, shard.read_bytes()) for shard in project.raw_directory.iterdir()]
        settings |= {"source": {"uri": urls}, "store": store}
        location = project.run_direct(**settings)
        assert "raw" in list_unlinked_kinds()
        run_gc(store, hash_all=True)
        web.requests.clear()
        assert project.run_direct(**settings) == location
        assert not web.reads
    assert list_unlinked_kinds() == {"built", "sources"}
    assert is_intact(location) and len(list(open_store(store).list_files("quarantine"))) == 3


def test_new_settings_after_gc_give_the_release_of_an_empty_store(project, settings, release):
    run_gc(project.store)
    settings["where"] = "size > 90"
    expected = project.build_release(**settings, store="new")
    assert project.build_release(**settings).manifest["files"] == expected.manifest["files"]


def test_dry_run_changes_nothing_and_predicts_the_real_run(project, release):
    before = list_files(project.store)
    predicted = run_gc(project.store, dry_run=True)
    assert list_files(project.store) == before
    assert run_gc(project.store) == predicted
    assert predicted.file_counts.total() == len(before - list_files(project.store))


def test_freed_bytes_equal_the_change_in_disk_usage(project, release):
    def measure_disk_usage():
        statuses = [(project.store / path).stat() for path in list_files(project.store)]
        return sum({status.st_ino: status.st_size for status in statuses}.values())

    before = measure_disk_usage()
    report = run_gc(project.store)
    assert report.freed_bytes == before - measure_disk_usage() > 0
    assert report.linked_bytes >= sum(file["bytes"] for file in release.manifest["files"])


def test_gc_leaves_the_ctime_of_release_files_unchanged(project, release):
    def read_ctimes():
        return {path: (release.path / path).stat().st_ctime_ns for path in list_files(release.path)}

    before = read_ctimes()
    assert run_gc(project.store).file_counts["work/tokens"]
    assert read_ctimes() == before


def test_links_to_a_deleted_release_are_removed(project, release):
    run_gc(project.store)
    shutil.rmtree(project.store / "releases")
    run_gc(project.store)
    assert {path.partition("/")[0] for path in list_files(project.store / "work")} == {"built", "sources"}


def test_corpus_that_reads_a_release_is_not_rebuilt_when_links_to_its_files_change(project, settings, release):
    reader = {"name": "reader", "source": {"uri": str(release.path / "text/train")}}
    location = project.run_direct(**reader)
    project.build_release(**settings, name="shares-the-files")
    run_gc(project.store)
    before = project.list_work_files()
    assert project.run_direct(**reader) == location
    assert project.list_work_files() == before


def test_interrupted_download_is_removed_once_its_run_is_abandoned(project, monkeypatch):
    def interrupt_download(*arguments):
        yield b'{"text"'
        raise KeyboardInterrupt

    with serve_http() as web, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(transfer, "_stream_source", interrupt_download)
        project.run_direct(source=web.add_file("a.jsonl", b'{"text": "a"}\n'))
    (partial_file,) = project.store.glob("work/raw/*/.*.partial")
    run_gc(project.store)
    assert partial_file.exists()
    set_age(project.store, 8)
    run_gc(project.store, "7d")
    assert not list_files(project.store)


def test_artifact_has_the_age_of_its_newest_file(project, release):
    set_age(project.store, 10)
    recent = min(project.store.glob("work/parts/*"))
    expected = list_files(recent)
    set_age(next(recent.glob("*.main.record")), 6)
    run_gc(project.store, "7d")
    assert list(project.store.glob("work/parts/*")) == [recent] and list_files(recent) == expected


@pytest.mark.parametrize("completed_count", range(len(TASK_IDS) + 1))
def test_live_run_keeps_what_it_created_or_will_reuse(project, settings, release, completed_count):
    shutil.rmtree(project.store / "releases")
    run = Run(project, **settings, name="other")
    for task_id in TASK_IDS[:completed_count]:
        run.run_task(task_id)
    before = project.list_work_files()

    assert set(run_gc(project.store).file_counts) == {"work/plans"}

    for task_id in TASK_IDS[completed_count:]:
        run.run_task(task_id)
    assert run.publish_release().read_rows() and project.list_rewritten_kinds(before) == set()


def test_gc_before_every_record_and_inside_every_file_write_does_not_affect_a_live_run(project, settings, monkeypatch):
    expected, create_file = project.build_release(**settings, store="other"), LocalStore.create_file

    @contextmanager
    def create_file_and_collect(store, path, resume_key=None):
        with create_file(store, path, resume_key) as writer:
            if not path.startswith(("work/plans/", "work/built/")) and path.startswith(("work/", "quarantine/")):
                assert not run_gc(project.store).file_counts, path
            yield writer

    monkeypatch.setattr(LocalStore, "create_file", create_file_and_collect)
    assert project.build_release(**settings).manifest["files"] == expected.manifest["files"]


def test_live_run_keeps_nothing_of_unrelated_shards(project, settings, release):
    Run(project, name="other", source=str(project.write_shard("../other.jsonl", make_pile_records(3, 9))))
    run_gc(project.store)
    assert list_kinds(project) == {"built", "sources", "plans"}


def test_run_that_starts_during_gc_keeps_the_remaining_artifacts(project, settings, release, monkeypatch):
    delete_file, state = LocalStore.delete_file, {}

    def start_run_and_delete(store, path):
        if state.setdefault("first_path", path) == path:
            Run(project, **settings, name="other")
        delete_file(store, path)

    monkeypatch.setattr(LocalStore, "delete_file", start_run_and_delete)
    assert set(run_gc(project.store).file_counts) == {"work/tokens", "work/plans"}


def test_run_abandoned_for_a_week_is_removed_with_its_quarantine(project, settings):
    run = Run(project, **settings)
    for task_id in TASK_IDS:
        run.run_task(task_id)
    set_age(project.store, 6)
    assert not run_gc(project.store).file_counts
    set_age(project.store, 8)
    run_gc(project.store, "7d")
    assert list_kinds(project) == {"sources"} and not list_files(project.store / "quarantine")


def test_unreadable_live_plan_prevents_all_removal(project, settings, release, caplog):
    run = Run(project, **settings, name="other")
    (project.store / f"work/plans/{run.plan.id}/plan.json").write_text("{")
    assert not run_gc(project.store).file_counts
    assert "delete its directory" in caplog.text


def test_selection_that_outlives_its_scores_still_publishes_them(project, settings, release):
    set_age(project.store, 10)
    set_age(project.store / "work/selections", 1)
    run_gc(project.store, "7d")
    assert project.build_release(**settings, name="other").read_rows() == release.read_rows()


def test_records_are_removed_before_their_files(project, release, monkeypatch):
    delete_file = LocalStore.delete_file

    def check_and_delete(store, path):
        assert path.endswith(".record") or not list((store.root / path).parent.glob("*.record")), path
        delete_file(store, path)

    monkeypatch.setattr(LocalStore, "delete_file", check_and_delete)
    assert run_gc(project.store).file_counts["work/parts"]


def test_files_that_shardmill_did_not_write_are_kept(project, release):
    part = next(project.store.glob("work/parts/*")).relative_to(project.store)
    names = ["raw/a.jsonl", "work/notes.txt", "work/raw/crawl/shard", f"work/raw/{KEY}/a.jsonl", f"{part}/notes.txt"]
    names += ["quarantine/00000.jsonl", f"work/other/{KEY}/shard", "mini/a.jsonl", "mini/.a.partial"]
    names += [f"raw/.a.{KEY[:16]}.partial", f"work/other/{KEY}/{KEY}.json", f"work/other/{KEY}.json"]
    user_files = [write_file(project.store / name, days=100) for name in names]
    run_gc(project.store)
    assert all(path.exists() for path in user_files)


def test_artifact_that_is_the_source_of_another_corpus_is_kept(project, release):
    source = next(project.store.glob("work/parts/*/*.text.parquet"))
    project.build_release(name="second", source={"uri": str(source)})
    run_gc(project.store)
    assert source.exists()


def test_partial_files_of_killed_writers_are_removed_by_their_own_age(project, release):
    directories = [release.path / "text/train", project.store / "mini", next(project.store.glob("work/parts/*"))]
    old = [write_file(directory / f".old.{KEY[:16]}.partial", days=8) for directory in directories]
    recent = [write_file(directory / f".new.{KEY[:16]}.partial") for directory in directories]
    assert run_gc(project.store, "7d").file_counts.total() == 3
    assert not any(path.exists() for path in old) and all(path.exists() for path in recent)
    run_gc(project.store)
    assert recent[1].exists(), "the writer of a mini-shard has no live plan"


@pytest.mark.parametrize("corruption", ["{", "[]", "newer format", "no sources", "deleted"])
def test_quarantine_is_kept_if_a_manifest_is_corrupt(project, release, corruption):
    shutil.rmtree(project.store / "work/plans")
    path = release.path / "manifest.json"
    changes = {"newer format": {"format": 99}, "no sources": {"sources": None}}.get(corruption)
    make_writable(path).write_text(json.dumps(release.manifest | changes) if changes else corruption)
    if corruption == "deleted":
        path.unlink()
    with pytest.raises(CorruptFileError, match=f"{release.version} is corrupt"):
        run_gc(project.store)
    assert list_kinds(project) == {"built", "sources"} and len(release.read_quarantine()) == 3


def test_corrupt_release_is_named_and_keeps_the_artifacts_that_restore_it(project, settings, release):
    (release.path / "text/train/00000.parquet").unlink()
    before = project.list_work_files()
    with pytest.raises(CorruptFileError, match=r"text/train/00000\.parquet: missing"):
        run_gc(project.store)
    assert is_intact(project.run_direct(**settings)) and project.list_rewritten_kinds(before) == set()


def test_verify_option_finds_corruption_that_preserves_size_and_mtime(project, release):
    file = release.path / "megatron/train/00000.bin"
    make_writable(file).write_bytes(file.read_bytes()[::-1])
    set_age(file, 1)
    assert "1 of 1 releases are intact" in project.run_command("gc", "store").stdout
    assert "00000.bin: its SHA-256 differs" in project.run_command("gc", "store", "--verify", expected_status=1).stderr


def test_command_keeps_one_week_by_default(project):
    project.write_shard("a.jsonl", make_pile_records(5))
    project.build_release()
    set_age(project.store, 6)
    assert "Removed 0 files" in project.run_command("gc", "store").stdout
    assert "Would remove" in project.run_command("gc", "store", "--older-than", "5d", "--dry-run").stdout
    assert "parts" in list_kinds(project)
    assert "B of hard links" in project.run_command("gc", "store", "--older-than", "5d").stdout
    assert "parts" not in list_kinds(project)


def test_dry_run_names_the_store_and_each_release_and_reports_no_removal(project, release):
    result = project.run_command("gc", "store", "--older-than", "0", "--dry-run", "--verify")
    title = f"test/all/{release.version}"
    assert result.stdout.startswith(f"{project.store}: a dry run") and f"  {title}: intact\n" in result.stdout
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == [
        f"verify {title}",
        "scan of intermediate files",
    ]
    file_lines = [line.strip().lower() for line in result.stdout.splitlines() if " files" in line]
    assert len(file_lines) > 2 and all(line.startswith("would ") for line in file_lines)


def test_store_without_a_work_directory_is_still_verified(project, release):
    shutil.rmtree(project.store / "work")
    assert "1 of 1 releases are intact" in project.run_command("gc", "store").stdout


@pytest.mark.parametrize("directory", [".", "missing"])
def test_command_rejects_a_directory_that_is_not_a_store(project, directory):
    user_file = write_file(project.directory / f"work/raw/{KEY}/shard", days=100)
    assert "nothing was removed" in project.run_command("gc", directory, expected_status=2).stderr
    assert user_file.exists()


@pytest.mark.parametrize(("text", "hours"), [("0", 0), ("30m", 0.5), ("1.5h", 1.5), ("2 days", 48), ("1w", 168)])
def test_age_is_parsed_with_its_unit(text, hours):
    assert parse_age(text) == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["7", "-1d", "", "1 month", "1M", "99999999999w"])
def test_ambiguous_age_is_rejected(text):
    with pytest.raises(UsageError, match="like 7d"):
        parse_age(text)
