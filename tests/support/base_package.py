"""An interpreter from which the libraries of the `pipeline` extra are absent."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.servers import ROOT

PIPELINE_PACKAGES = {"airflow", "great_expectations", "duckdb", "numba", "jinja2", "tokenizers"}


def make_base_program(project, code):
    """Return a function that runs `code` with its arguments, and returns the stdout."""
    (packages := project.directory / "site-packages").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name not in PIPELINE_PACKAGES:
            (packages / path.name).symlink_to(path)
    setup = f"import sys; sys.path[:] = [*sys.path, {str(ROOT / 'include')!r}, {str(packages)!r}]"

    def run_program(*arguments):
        command = [sys.executable, "-I", "-S", "-c", f"{setup}\n{code}", *map(str, arguments)]
        return subprocess.check_output(command, cwd=project.directory, text=True)

    return run_program
