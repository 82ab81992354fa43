"""The values that stages record and pass on. A mapped stage's item has a `size` in bytes."""

from typing import Any

import msgspec

from shardmill.storage import StoredFile


class PlanRoots(msgspec.Struct):
    """The fields of a plan that `gc` reads."""

    #: The digests from which all of the plan's artifacts are derived.
    inputs: list[str]
    partition_path: str


class DownloadResult(msgspec.Struct, omit_defaults=True):
    """Stores written by released versions hold these fields."""

    bytes: int
    sha256: str
    #: The path of the downloaded copy; None for a shard that is read in place.
    copy: str | None
    #: Those of a bundle's shards.
    shards: list[DownloadResult] = []


class Part(msgspec.Struct, omit_defaults=True):
    """Consecutive records of a shard. A part with no valid record has no `text` or `ledger`."""

    #: The number of its last line or row.
    end: int = 0
    document_count: int = 0
    text_bytes: int = 0
    empty_count: int = 0
    repaired_count: int = 0
    #: By reason: the number of quarantined records, and a description of the first.
    invalid_counts: dict[str, int] = {}
    first_errors: dict[str, str] = {}
    #: Whether its records are whole files, by `schema.document: file`.
    is_whole_file: bool = False
    #: The member's name, or an empty string, and the cause for the first invalid whole files.
    file_errors: list[tuple[str, str]] = []
    #: In the last part of an archive: the name and the reason of the members that were skipped.
    skipped_members: list[tuple[str, str]] = []
    #: There too: each set of splits that its members' names mention, with one such name.
    member_splits: list[tuple[list[str], str]] = []
    seen_fields: list[str] = []
    extra_fields: list[str] = []
    #: A digest of its documents' texts alone.
    content_digest: str = ""
    text: StoredFile | None = None
    ledger: StoredFile | None = None
    rejects: StoredFile | None = None
    quarantine: StoredFile | None = None
    #: In a shard with members: their names by index. Its line numbers then include that index.
    member_names: StoredFile | None = None


class ShardParts(msgspec.Struct):
    """In a bundle's parts, a line number includes the index of its shard, as it does that of an archive's member."""

    parts: list[Part]
    #: For each shard of a bundle: its counts, fields and quarantine, as a part with no other file.
    summaries: list[Part] = []


class StepCounts(msgspec.Struct, omit_defaults=True):
    #: By rule.
    dropped: dict[str, int] = {}
    edited_count: int = 0
    counters: dict[str, int] = {}
    #: The step's description of its files, which is the same for all parts.
    resources: dict[str, Any] = {}

    def add_counts(self, other: StepCounts) -> None:
        self.edited_count += other.edited_count
        self.resources = self.resources or other.resources
        for totals, counts in ((self.dropped, other.dropped), (self.counters, other.counters)):
            totals.update({name: totals.get(name, 0) + count for name, count in counts.items()})


class SampleFile(msgspec.Struct):
    file: StoredFile
    reasons: list[str]


class CuratedPart(msgspec.Struct):
    #: The documents that the steps kept, with their edits and tags.
    part: Part
    step_counts: list[StepCounts] = []
    sample_files: list[SampleFile] = []
    #: They are files because a task may hold the records of all parts.
    histogram_files: list[StoredFile] = []
    #: Set after it is loaded, since equal shards share one record.
    shard_index: int = 0


class MiniShard(msgspec.Struct):
    #: Identifies its rows by content.
    digest: str
    split: str
    document_count: int
    #: Its bytes of text; an estimate if its rows come from the exchange.
    size: int
    #: A file of PartSlices, or of a mixture's ReleaseSlices. None if its rows are `buckets` of the exchange.
    slices: StoredFile | None
    buckets: tuple[int, int] = (0, 0)


class SplitOrder(msgspec.Struct):
    """How a split is rearranged. A document's position is its index before that."""

    #: None to keep the order of the positions.
    seed: int | None
    #: The documents and the bytes of text of consecutive ranges of positions, such as a mixture's sources.
    sections: list[tuple[int, int]]
    bucket_bits: int
    #: The least size of a file of the exchange.
    file_bytes: int


class ShuffleGroup(msgspec.Struct):
    """The rows that one writer of the exchange reads."""

    rows: MiniShard
    order: SplitOrder
    #: Of its first row. A mixture's slices have their own positions.
    start_position: int
    #: The bytes of text that it reads or writes, whichever is more.
    size: int


class MixTotals(msgspec.Struct):
    """What a source contributes to a mixture's train split. Each repeat counts."""

    token_count: int
    document_count: int
    #: The documents that were drawn, and dropped because a held-out split has their text.
    held_out_count: int


class DedupSummary(msgspec.Struct):
    #: Each size and its number of clusters. A cluster is a kept document and those removed for matching it.
    cluster_sizes: list[tuple[int, int]]
    #: The removed documents whose kept one is in a release of `dedup.against`.
    reference_match_count: int
    truncated_bucket_count: int


class Selection(msgspec.Struct):
    items: list[MiniShard]
    groups: list[ShuffleGroup] = []
    dropped_counts: dict[str, int] = {}
    #: None for a mixture, which does not count them.
    duplicate_count: int | None = None
    dedup: DedupSummary | None = None
    statistics: dict[str, Any] = {}
    #: By step name, and by the name of the `where` rule.
    step_counts: dict[str, StepCounts] = {}
    where_counts: dict[str, int] = {}
    samples: StoredFile | None = None
    #: By source name.
    mix: dict[str, MixTotals] = {}


class TokenFiles(msgspec.Struct):
    token_count: int
    #: By format: `megatron`, and each other token format that is published.
    files: dict[str, list[StoredFile]]


class MiniShardText(msgspec.Struct):
    content_digest: str
    #: By format: `text`, and `jsonl` if it is published.
    files: dict[str, list[StoredFile]]
    text_bytes: int
    #: A mixture's ids, which pass through the exchange with their text.
    tokens: TokenFiles | None = None
