"""Kernels are compiled once per machine, and only for a corpus that has steps."""

import os
import shutil
import subprocess
import sys

from tests.support.servers import ROOT

KERNEL_SOURCE = """
from shardmill.curation.kernels.jit import compile_kernel
from shardmill.curation.kernels.constant import get_constant

@compile_kernel
def call_helper():
    return get_constant()
"""
HELPER_SOURCE = """
from shardmill.curation.kernels.jit import inline_kernel

@inline_kernel
def get_constant():
    return {}
"""
RUN_KERNEL = "from shardmill.curation.kernels.caller import call_helper as f; print(f(), len(f.stats.cache_hits))"


def test_kernel_is_cached_outside_the_installation_until_a_module_that_it_uses_changes(tmp_path):
    package = shutil.copytree(ROOT / "include/shardmill", tmp_path / "site/shardmill")
    (package / "curation/kernels/caller.py").write_text(KERNEL_SOURCE)
    (helper := package / "curation/kernels/constant.py").write_text(HELPER_SOURCE.format(1))
    installed_files = set(package.rglob("*"))

    def run_kernel(cache_directory):
        env = {**os.environ, "PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(cache_directory)}
        return subprocess.check_output([sys.executable, "-Bc", RUN_KERNEL], env=env, text=True).strip()

    assert [run_kernel(tmp_path / "cache") for _ in range(2)] == ["1 0", "1 1"]
    helper.write_text(HELPER_SOURCE.format(2))
    assert run_kernel(tmp_path / "cache") == "2 0"
    assert run_kernel(helper / "not_a_directory") == "2 0"
    assert set(package.rglob("*")) == installed_files


def test_corpus_without_steps_imports_no_numba(project):
    project.write_shard("a.jsonl", ["a", "bb"])
    project.write_corpus_file(where="text_bytes > 1")
    imports = project.run_command("run", "corpus.yaml", "--direct", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "duckdb" in imports and "llvmlite" not in imports
