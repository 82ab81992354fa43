"""The CPU and memory quotas of this process's cgroup and its ancestors, in cgroup v2 and v1."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS_DIRECTORY = Path("/proc/self")
#: cgroup v1 reports an absent memory limit as a value near 2**63.
_UNLIMITED_BYTES = 1 << 62


class Quotas(NamedTuple):
    """None means unlimited."""

    cpu_count: int | None
    memory_bytes: int | None


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return []


def _read_fields(directory: Path, *names: str) -> list[str]:
    return [field for name in names for line in _read_lines(directory / name) for field in line.split()]


def _unescape_path(field: str) -> str:
    """mountinfo writes a space or a backslash in a path as an octal escape."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _list_directories(process_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of the process's cgroup and of its visible ancestors, in each mounted hierarchy."""
    paths = {}
    for line in _read_lines(process_directory / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_lines(process_directory / "mountinfo"):
        fields = line.split(" ")
        filesystem, options = fields[-3], fields[-1].split(",")
        if filesystem in paths and (filesystem == "cgroup2" or controller in options):
            root, mount_point = map(_unescape_path, fields[3:5])
            if paths[filesystem].is_relative_to(root):
                relative_path = paths[filesystem].relative_to(root)
                yield from (Path(mount_point, path) for path in (relative_path, *relative_path.parents))


@cache
def read_quotas(process_directory: Path) -> Quotas:
    """Return the lowest quotas. A file that is absent, unreadable, or has the value `max` or -1, sets none."""
    cpu_counts, memory_limits = [], []
    for directory in _list_directories(process_directory, "cpu"):
        with suppress(ValueError):
            quota, period = map(int, _read_fields(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            cpu_counts += [math.ceil(quota / period)] if quota > 0 and period > 0 else []
    for directory in _list_directories(process_directory, "memory"):
        fields = _read_fields(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
        memory_limits += [int(field) for field in fields if field.isdecimal() and 0 < int(field) < _UNLIMITED_BYTES]
    return Quotas(min(cpu_counts, default=None), min(memory_limits, default=None))
