"""Divides the documents into groups, one for each writer of the exchange, and ranks them.

Of two duplicates the one with the lower rank is kept: first the references, then the held-out splits, then train.
"""

import math
from collections.abc import Iterator, Sequence

import msgspec

from shardmill.artifacts.records import Part
from shardmill.release.manifest import ManifestFile
from shardmill.release.references import ReferenceReleases

#: The cost of a file's requests and of a document's rows, as bytes of text.
MIN_FILE_BYTES, DOCUMENT_BYTES = 1_000_000, 500
#: For the corpus, and for each reference. A reader of the exchange opens the file of every group.
MAX_GROUP_COUNT = 256
#: For an estimate of a Parquet file's text.
_COMPRESSION_RATIO = 3


class CorpusFile(msgspec.Struct, tag=True):
    part: Part
    uri: str
    shard_digest: str
    #: The id of its first document: its position in source order.
    start_id: int
    start_rank: int = 0

    @property
    def document_count(self) -> int:
        return self.part.document_count

    @property
    def text_bytes(self) -> int:
        return self.part.text_bytes


class ReferenceFile(msgspec.Struct, tag=True):
    #: An index into the plan's references.
    reference: int
    entry: ManifestFile
    start_rank: int = 0

    @property
    def document_count(self) -> int:
        return self.entry["documents"]

    @property
    def text_bytes(self) -> int:
        return self.entry["bytes"] * _COMPRESSION_RATIO


type DocumentFile = CorpusFile | ReferenceFile


class Group(msgspec.Struct):
    """Files of one release or of the corpus, with consecutive ranks."""

    files: list[DocumentFile]
    size: int


class GroupList(msgspec.Struct):
    items: list[Group]
    #: The number of documents in the references, and so the corpus's first rank.
    reference_count: int


def estimate_work_bytes(file: DocumentFile) -> int:
    return max(file.text_bytes + file.document_count * DOCUMENT_BYTES, MIN_FILE_BYTES)


def _group_files(files: Sequence[DocumentFile]) -> Iterator[Group]:
    """The size and the count both grow with the square root of the total.

    The size is a power of two, so that it rarely changes when a shard is added.
    """
    total_bytes = sum(map(estimate_work_bytes, files)) or 1
    size = 2 ** math.ceil(math.log2(max(math.sqrt(total_bytes * MIN_FILE_BYTES), total_bytes / MAX_GROUP_COUNT)))
    group = Group([], 0)
    for file in files:
        group.files.append(file)
        group.size += estimate_work_bytes(file)
        if group.size >= size or file is files[-1]:
            yield group
            group = Group([], 0)


def create_groups(references: ReferenceReleases, corpus_files: Sequence[CorpusFile]) -> GroupList:
    """`corpus_files` are in the order of priority."""
    groups: list[Group] = []
    for index in range(len(references)):
        entries = references.open_release(index).manifest["files"]
        groups += _group_files([ReferenceFile(index, entry) for entry in entries if entry["format"] == "text"])
    groups += _group_files(corpus_files)
    rank = 0
    for file in (file for group in groups for file in group.files):
        file.start_rank, rank = rank, rank + file.document_count
    return GroupList(groups, corpus_files[0].start_rank)
