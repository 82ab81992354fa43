"""The digests that name plans, artifacts and releases."""

import hashlib
from pathlib import Path

import msgspec


def compute_digest(*values: object) -> str:
    """Return 32 hex digits. The order of a dict's keys is significant."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:32]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
