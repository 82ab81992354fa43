"""A full or unwritable scratch directory raises an error that names the cause and the fix."""

import errno
import os

import pytest

from shardmill.common.errors import ServiceError
from shardmill.selection.database import open_database


def test_arrays_reserve_their_disk_space_before_they_are_mapped(project, monkeypatch):
    def fail_allocation(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    project.write_shard("a.jsonl", ["a"])
    with monkeypatch.context() as patch:
        patch.setattr(os, "posix_fallocate", fail_allocation)
        with pytest.raises(ServiceError, match=r"scratch disk is full.*SHARDMILL_SCRATCH"):
            project.build_release()
    assert project.build_release().read_texts() == ["a"]


def test_duckdb_spill_failure_reports_a_full_scratch_disk(tmp_path):
    with pytest.raises(ServiceError, match="scratch disk is full"), open_database(tmp_path) as database:
        database.run_query("SET memory_limit = '20MB'; SET max_temp_directory_size = '1MB'")
        database.run_query("CREATE TABLE large AS SELECT hash(range) FROM range(20_000_000)")


def test_scratch_directory_that_cannot_be_created_is_reported_without_a_traceback(project):
    project.write_shard("a.jsonl", ["a"])
    environment = {"SHARDMILL_SCRATCH": str(project.raw_directory / "a.jsonl/scratch")}
    message = project.run_command("run", project.write_corpus_file(), env=environment, expected_status=1).stderr
    assert "Set SHARDMILL_SCRATCH to a writable directory" in message and "Traceback" not in message
