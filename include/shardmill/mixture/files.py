"""The text files of a mixture's sources.

Each document of a source's train has a pseudorandom priority, and a sample is the documents with the lowest. So only
those below an estimated bound, the candidates, need counting, and the sample does not depend on that estimate.
"""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.formats.parquet import read_masked_rows
from shardmill.mixture.sources import MixSource
from shardmill.release.manifest import ManifestFile
from shardmill.release.references import ReferenceReleases
from shardmill.selection.keys import KEY_COUNT, compute_random_keys, make_seed
from shardmill.sources.source import MAX_TRIAL_SHARDS, sample_evenly


class SourceFile(msgspec.Struct):
    source_name: str
    #: An index into the plan's references.
    reference: int
    #: In the mixture.
    split: str
    text: ManifestFile
    #: The .bin and the .idx file if their ids are copied, else empty.
    token_files: list[ManifestFile]
    #: Its documents and their estimated bytes of text. A trial reads only the first documents.
    document_count: int
    size: int
    priority_seed: int
    #: The index of its first document in its source's split.
    start_index: int = 0
    #: The expected fraction of its documents that are candidates.
    candidate_fraction: float = 1
    #: Whether the mixture has any held-out split.
    needs_hashes: bool = False

    def compute_priorities(self, rows: NDArray[np.integer]) -> NDArray[np.uint64]:
        return compute_random_keys(self.priority_seed, rows.astype(np.int64) + self.start_index)

    def list_candidates(self) -> NDArray[np.int64]:
        rows = np.arange(self.document_count)
        if self.candidate_fraction >= 1:
            return rows
        return rows[self.compute_priorities(rows) < np.uint64(int(self.candidate_fraction * KEY_COUNT))]

    def read_texts(self, references: ReferenceReleases, rows: NDArray[np.integer]) -> Iterator[pa.ChunkedArray]:
        """Yield the texts of the ascending `rows`, by row group."""
        release, mask = references.open_release(self.reference), np.zeros(self.text["documents"], bool)
        mask[rows] = True
        with release.open_verified(self.text) as stream, release.detect_corruption(self.text):
            yield from (table["text"] for table in read_masked_rows(stream, mask, ["text"]))

    def read_first_texts(self, references: ReferenceReleases) -> pa.ChunkedArray:
        """For an estimate, since the file is not verified."""
        release = references.open_release(self.reference)
        release.verify_size(self.text)
        with release.store.open_file(self.text["path"]) as stream:
            return next(release.read_tables(self.text, stream, ["text"]))["text"]


def list_source_files(source: MixSource, references: ReferenceReleases, seed: int) -> Iterator[SourceFile]:
    """Yield the files of each split in the order of the source's releases."""
    splits, priority_seed = defaultdict[str, list[SourceFile]](list), make_seed("sample", seed, source.name)
    for pinned in source.releases:
        release = references.open_release(pinned.reference)
        for split, totals in pinned.splits.items():
            token_files = [] if pinned.tokenizer_difference else release.list_files("megatron", split)
            for index, text in enumerate(release.list_files("text", split)):
                count, name = text["documents"], source.get_split_name(split)
                tokens, size = (
                    token_files[2 * index : 2 * index + 2],
                    totals["text_bytes"] * count // totals["documents"],
                )
                splits[name].append(
                    SourceFile(source.name, pinned.reference, name, text, tokens, count, size, priority_seed)
                )
    for files in splits.values():
        start_index = 0
        for file in _limit_files(files, source.max_documents) if source.max_documents else files:
            file.start_index, start_index = start_index, start_index + file.document_count
            yield file


def _limit_files(files: list[SourceFile], max_documents: int) -> Iterator[SourceFile]:
    """So few documents are tokenized faster than their .bin file is verified."""
    chosen = sample_evenly(files, MAX_TRIAL_SHARDS)
    for file in chosen:
        count = min(file.document_count, -(-max_documents // len(chosen)))
        size = file.size * count // file.document_count
        yield msgspec.structs.replace(file, token_files=[], document_count=count, size=size)
