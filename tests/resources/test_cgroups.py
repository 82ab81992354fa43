"""The default limits, under a cgroup tree in a temporary directory."""

import os

import pyarrow as pa
import pytest

from shardmill.config import cgroups
from shardmill.config.environment import get_memory_limit, get_thread_count, get_tokenizer_thread_count
from shardmill.selection.database import open_database

V2_MOUNT = "30 20 0:26 / {root} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    """The machine has 64 cores, and the mount point has a space."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)

    def write_tree(files, membership="0::/pod/task", mounts=(V2_MOUNT,)):
        root = tmp_path / "cgroup fs"
        (tmp_path / "cgroup").write_text(f"{membership}\n")
        lines = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw", *mounts]
        (tmp_path / "mountinfo").write_text("\n".join(lines).format(root=str(root).replace(" ", r"\040")))
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{content}\n")

    return write_tree


@pytest.mark.parametrize(
    ("files", "thread_count", "memory_limit"),
    [
        ({}, 64, 6_400_000_000),
        ({"pod/task/cpu.max": "max 100000", "pod/task/memory.max": "max"}, 64, 6_400_000_000),
        ({"pod/task/cpu.max": "250000 100000", "pod/task/memory.max": 10**9}, 3, 800_000_000),
        ({"pod/task/cpu.max": "10000 100000", "pod/task/memory.max": 10**11}, 1, 1_500_000_000),
        ({"pod/task/cpu.max": "800000 100000", "pod/cpu.max": "100000 50000", "memory.max": 10**9}, 2, 800_000_000),
        ({"pod/task/memory.max": 4 * 10**9, "pod/memory.high": 10**9}, 64, 800_000_000),
        ({"pod/other/cpu.max": "100000 100000", "pod/cpu.max": "12800000 100000"}, 64, 6_400_000_000),
        ({"pod/task/cpu.max": "100000 0", "pod/cpu.max": "", "pod/task/memory.max": "1e9"}, 64, 6_400_000_000),
    ],
    ids=["absent", "unlimited", "own", "fraction", "ancestors", "memory.high", "sibling", "malformed"],
)
def test_defaults_follow_the_lowest_v2_quota(mount_cgroups, files, thread_count, memory_limit):
    mount_cgroups(files)
    assert (get_thread_count(), get_memory_limit()) == (thread_count, memory_limit)


def test_defaults_follow_v1_quotas_in_a_container_that_sees_only_its_own_cgroup(mount_cgroups):
    files = {"cpu/cpu.cfs_quota_us": 400_000, "cpu/cpu.cfs_period_us": 100_000, "memory/memory.limit_in_bytes": 10**9}
    files |= {"cpu/task/cpu.cfs_quota_us": -1, "cpu/task/cpu.cfs_period_us": 100_000}
    files |= {"memory/task/memory.limit_in_bytes": 2**63 - 4096}
    mounts = [
        "31 20 0:27 /docker/abc {root}/cpu ro - cgroup cgroup rw,cpu,cpuacct",
        "32 20 0:28 /docker/abc {root}/memory ro - cgroup cgroup rw,memory",
    ]
    mount_cgroups(files, "4:memory:/docker/abc/task\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc/task\n0::/", mounts)
    assert (get_thread_count(), get_memory_limit()) == (4, 800_000_000)


def test_variables_override_the_quotas(mount_cgroups, monkeypatch):
    mount_cgroups({"cpu.max": "100000 100000", "memory.max": 10**9})
    monkeypatch.setenv("SHARDMILL_THREADS", "5")
    monkeypatch.setenv("SHARDMILL_MEMORY", "3GB")
    assert (get_thread_count(), get_memory_limit()) == (5, 3 * 10**9)


def test_thread_pools_of_the_libraries_follow_the_cpu_quota(mount_cgroups, project, tmp_path):
    mount_cgroups({"cpu.max": "300000 100000"})
    project.write_shard("a.jsonl", ["a"])
    project.build_release()
    with open_database(tmp_path) as database:
        duckdb_thread_count = database.fetch_value("SELECT current_setting('threads')")
    assert (pa.cpu_count(), duckdb_thread_count, get_tokenizer_thread_count()) == (3, 3, 3)
