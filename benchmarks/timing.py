"""Measures a command's time, memory and disk usage."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    #: The peak total resident memory of the command and its children.
    memory_bytes: int
    disk_bytes: int
    stdout: str

    def format_cells(self) -> list[str]:
        sizes = (f"{size / 1e6:,.0f}" for size in (self.memory_bytes, self.disk_bytes))
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.1f}", *sizes]


MEASUREMENT_HEADERS = ["seconds", "CPU seconds", "peak MB", "disk MB"]


def measure_disk_usage(*directories: Path) -> int:
    """A file with several hard links counts once."""
    stats = (path.stat() for directory in directories for path in directory.rglob("*") if path.is_file())
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


def _get_cpu_seconds() -> float:
    """System-wide, since a pool's workers are not always descendants of the command."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _measure_once(command: list[object], output_directory: Path) -> Measurement:
    log_file, peak_bytes, finished = output_directory.with_suffix(".log"), 0, threading.Event()

    def sample_memory(parent: psutil.Process) -> None:
        nonlocal peak_bytes
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                tree = (parent, *parent.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))

    os.sync()  # Otherwise this run's time would include flushing the previous run's files.
    start_cpu_seconds, start_time = _get_cpu_seconds(), time.perf_counter()
    with (
        log_file.open("w") as stderr,
        subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        threading.Thread(target=sample_memory, args=[psutil.Process(process.pid)]).start()
        stdout = process.communicate()[0]
    seconds, cpu_seconds = time.perf_counter() - start_time, _get_cpu_seconds() - start_cpu_seconds
    finished.set()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{log_file.read_text()[-3000:]}")
    return Measurement(seconds, cpu_seconds, peak_bytes, measure_disk_usage(output_directory), stdout.strip())


def measure_command(
    command: list[object], output_directory: Path, repeats: int = 3, reset_directory: Path | None = None
) -> Measurement:
    """Returns the run of median time. Each first deletes `reset_directory`, which defaults to `output_directory`."""
    measurements = []
    for _ in range(repeats):
        shutil.rmtree(reset_directory or output_directory, ignore_errors=True)
        output_directory.mkdir(parents=True, exist_ok=True)
        measurements.append(_measure_once(command, output_directory))
    return sorted(measurements)[repeats // 2]


def print_table(title: str, headers: list[str], rows: list[list[str]]) -> None:
    """Prints Markdown that can be pasted into docs/speed.md."""
    lines = [[title, *headers], ["---", *["--:"] * len(headers)], *rows]
    print("", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True)
