"""The keys and types that readers of a manifest rely on. A key with a default is absent from the oldest releases."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class _Counts(Struct):
    read: int
    published: int
    quarantined: int
    dropped: dict[str, int]


class _Split(Struct):
    documents: int
    text_bytes: int
    tokens: int


class _Drift(Struct):
    source: str
    field: str
    change: str


class _Source(Struct):
    uri: str
    bytes: int
    sha256: str
    split: str
    read: int
    quarantined: int
    quarantine: list[str]


class _File(Struct):
    path: str
    bytes: int
    sha256: str


class _DataFile(_File):
    format: str
    split: str
    documents: int
    tokens: int


class _Tokenizer(Struct):
    name: str
    vocab_size: int
    files: list[_File]


class _Step(Struct):
    name: str
    type: str
    fingerprint: str


class _Settings(Struct):
    where: str | dict[str, str] | None
    steps: list[dict[str, dict[str, Any]]] = []


class _MixSource(Struct):
    versions: list[str]
    releases: list[str]
    weight: float
    tokens: int
    documents: int
    repeats: float


class _Run(Struct):
    dag_id: str
    run_id: str


class _PartialRead(Struct):
    unread_shards: int
    probability: float | None


class ManifestSchema(Struct):
    name: str
    partition: str
    version: str
    created: datetime
    counts: _Counts
    quarantined_by_reason: dict[str, int]
    splits: dict[str, _Split]
    drift: list[_Drift]
    sources: list[_Source]
    tokenizer: _Tokenizer | None
    scorers: dict[str, str]
    settings: _Settings
    files: list[_DataFile]
    steps: list[_Step] = []
    dropped_by_rule: dict[str, dict[str, int]] = {}
    edited_by_step: dict[str, int] = {}
    emptied_by_step: dict[str, int] = {}
    samples: str | None = None
    mix: dict[str, _MixSource] | None = None
    run: _Run | None = None
    partial_read: _PartialRead | None = None
