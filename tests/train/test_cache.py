import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.common.errors import AccessError, ServiceError, UsageError
from shardmill.common.hashing import compute_digest
from shardmill.train.cache import Lease


@pytest.fixture(autouse=True)
def cache_limit(monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", "3kB")


def create_entries(*names):
    """Return a lease on one 1 kB entry per name, and the entries' paths."""
    lease = Lease("data", {compute_digest(name): 1000 for name in names})
    return lease, [lease.ensure_entry(compute_digest(name), lambda file: file.write(bytes(1000))) for name in names]


def test_least_recently_used_entry_is_evicted_first():
    paths = {name: create_entries(name)[1][0] for name in "abcad"}
    assert [name for name, path in paths.items() if path.exists()] == ["a", "c", "d"]


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcdef"), min_size=1, max_size=3), st.booleans()), max_size=10))
def test_size_limit_is_enforced_and_leased_entries_are_not_evicted(tmp_path_factory, steps):
    directory, open_leases = tmp_path_factory.mktemp("cache"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDMILL_CACHE", str(directory))
        for names, close_others in steps:
            if close_others:
                open_leases.clear()
            if len(names.union(*(leased_names for leased_names, _, _ in open_leases))) > 3:
                with pytest.raises(UsageError, match="other open datasets hold"):
                    create_entries(*names)
            else:
                open_leases.append((names, *create_entries(*names)))
            assert all(path.exists() for _, _, paths in open_leases for path in paths)
            assert sum(path.stat().st_size for path in directory.glob("*.entry")) <= 3000


def test_lease_of_another_process_expires_when_it_is_killed_during_a_write(cache_directory):
    code = """
import sys
from shardmill.train.cache import Lease
lease = Lease("data", {"0" * 32: 3000})
lease.ensure_entry("0" * 32, lambda file: (file.write(bytes(2000)), file.flush(), print(flush=True), sys.stdin.read()))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(UsageError, match="other open datasets hold 3 kB"):
            create_entries("a")
        process.kill()
    _, paths = create_entries("a")
    assert sorted([*cache_directory.glob("*.entry"), *cache_directory.glob("*.partial")]) == paths


def test_foreign_files_are_never_removed(cache_directory, tmp_path):
    (cache_directory / "models").mkdir(parents=True)
    foreign_paths = [
        cache_directory / name for name in ("notes.txt", "0" * 32 + ".entry", "a.partial", "a.lease", "models/x.entry")
    ]
    for path in foreign_paths:
        path.write_bytes(bytes(5000))
    link = cache_directory / f"shardmill-{'1' * 32}.entry"
    link.symlink_to(foreign_paths[0])
    for name in "abcdefg":
        create_entries(name)
    assert all(path.stat().st_size == 5000 for path in [*foreign_paths, link])


def test_oversized_lease_reports_both_sizes_and_evicts_nothing():
    path = create_entries("a")[1][0]
    with pytest.raises(UsageError, match=r"large: needs 4\.5 kB .* limited to 3 kB\..*release\.dataset"):
        Lease("large", {compute_digest("b"): 4500})
    assert path.exists()


def test_leased_entries_can_be_leased_again_after_the_limit_shrinks(monkeypatch):
    _lease, paths = create_entries("a", "b")
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", "1kB")
    assert create_entries("a", "b")[1] == paths


@pytest.mark.parametrize(("size", "message"), [("", "is limited to"), ("900PB", "on its disk")])
def test_free_disk_space_bounds_the_cache_regardless_of_the_limit(monkeypatch, size, message):
    monkeypatch.setenv("SHARDMILL_CACHE_SIZE", size)
    with pytest.raises(UsageError, match=message):
        Lease("large", {compute_digest("a"): 10**17})


def test_modified_entry_is_rewritten():
    _, (path,) = create_entries("a")
    path.write_bytes(b"x" * 1000)
    assert create_entries("a")[1][0].read_bytes() == bytes(1000)


def test_concurrent_threads_write_an_entry_once():
    lease, writes = Lease("data", {compute_digest("a"): 1}), []
    write_callbacks = [lambda file: writes.append(file.write(b"x"))] * 8
    with ThreadPoolExecutor(8) as pool:
        paths = set(pool.map(lease.ensure_entry, [compute_digest("a")] * 8, write_callbacks))
    assert (len(paths), writes) == (1, [1])


def test_full_disk_raises_service_error_and_leaves_no_partial_file(cache_directory):
    def write_until_disk_full(file):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ServiceError, match=r"No space left.*SHARDMILL_CACHE"):
        Lease("data", {compute_digest("a"): 8}).ensure_entry(compute_digest("a"), write_until_disk_full)
    assert not [*cache_directory.glob("*.entry"), *cache_directory.glob("*.partial")]


def test_unwritable_directory_raises_access_error(cache_directory):
    cache_directory.write_text("a file")
    with pytest.raises(AccessError, match="SHARDMILL_CACHE"):
        create_entries("a")


def test_default_directory_is_under_xdg_cache_home(monkeypatch, tmp_path):
    monkeypatch.delenv("SHARDMILL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert create_entries("a")[1][0].parent == tmp_path / "xdg/shardmill/files"
