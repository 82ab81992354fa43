"""Draws a source's share: complete passes over its train, and then the documents of the lowest priorities."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.artifacts.records import MixTotals
from shardmill.artifacts.sorting import Sorter, get_keys
from shardmill.common.concurrency import map_ordered
from shardmill.config.environment import get_tokenizer_thread_count
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.files import SourceFile
from shardmill.mixture.held_out import HeldOutHashes
from shardmill.mixture.sources import MixSource

#: The candidates exceed the estimated need by this factor, and by this many documents.
CANDIDATE_FACTOR, EXTRA_CANDIDATES = 1.15, 1000
_PRIORITIES = pa.schema({"key": pa.uint64(), "token_count": pa.int32()})


class ReleaseSlice(msgspec.Struct):
    """What one file contributes. Positions count from the start of its source's section of the split."""

    file: SourceFile
    #: Its documents, with each repeat.
    document_count: int
    pass_count: int
    #: Of its first document in the first complete pass, and the distance to the next pass.
    pass_position: int
    pass_length: int = 0
    #: The last, partial pass has the documents whose priority is at most this.
    max_priority: int | None = None
    sample_position: int = 0
    #: An int64 array of the candidates' rows whose text is held out.
    excluded_rows: bytes = b""
    section_position: int = 0

    @property
    def size(self) -> int:
        """An estimate of its bytes of text."""
        return max(self.file.size * self.document_count // self.file.document_count, 1)

    @property
    def work_bytes(self) -> int:
        """A small sample still reads all of its file."""
        return max(self.size, self.file.size)

    def match_sample(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        if self.max_priority is None:
            return np.zeros(len(rows), bool)
        return self.file.compute_priorities(rows) <= np.uint64(self.max_priority)


class Draw(NamedTuple):
    pass_count: int
    pass_length: int
    max_priority: int | None


def set_candidate_fraction(files: list[SourceFile], needed_fraction: float) -> None:
    fraction = CANDIDATE_FACTOR * needed_fraction + EXTRA_CANDIDATES / sum(file.document_count for file in files)
    for file in files:
        file.candidate_fraction = min(fraction, 1)


class SourceSampler:
    def __init__(
        self, source: MixSource, files: list[SourceFile], counter: FileCounter, held_out: HeldOutHashes
    ) -> None:
        """`files` are those of the source's train."""
        self._source, self._files, self._counter, self._held_out = source, files, counter, held_out
        #: The tokens of the candidates that are not held out. It is less than the share only if all are candidates.
        self.available_tokens = 0

    def _read_ledgers(self) -> Iterator[tuple[SourceFile, dict[str, NDArray[Any]], NDArray[np.bool_]]]:
        """Yield each file with its candidates, and which of those are held out."""
        with closing(map_ordered(self._counter.count_file, self._files, get_tokenizer_thread_count())) as results:
            for file, counted in zip(self._files, results, strict=True):
                ledger = self._counter.read_ledger(counted)
                yield file, ledger, self._held_out.match_hashes(ledger["hash"])

    def compute_draw(self) -> Draw:
        """If the candidates are too few, more are counted."""
        needed_tokens = self._source.token_count
        with ExitStack() as stack:
            sorter, self.available_tokens, pass_length = Sorter(stack, _PRIORITIES), 0, 0
            for file, ledger, is_excluded in self._read_ledgers():
                rows, lengths = ledger["row"][~is_excluded], ledger["token_count"][~is_excluded]
                sorter.add_table(pa.table([file.compute_priorities(rows), lengths], schema=_PRIORITIES))
                self.available_tokens += int(lengths.sum(dtype=np.int64))
                pass_length += len(rows)
            if (fraction := self._files[0].candidate_fraction) >= 1:
                pass_count, remainder = divmod(needed_tokens, max(self.available_tokens, 1))
                return Draw(pass_count, pass_length, _find_max_priority(sorter, remainder))
            if self.available_tokens >= needed_tokens:
                return Draw(0, 0, _find_max_priority(sorter, needed_tokens))
        set_candidate_fraction(self._files, fraction * max(needed_tokens / max(self.available_tokens, 1), 2))
        return self.compute_draw()

    def create_slices(self, draw: Draw) -> tuple[list[ReleaseSlice], MixTotals]:
        slices, totals = [], MixTotals(0, 0, 0)
        pass_position, sample_position = 0, draw.pass_count * draw.pass_length
        for file, ledger, is_excluded in self._read_ledgers():
            item = ReleaseSlice(file, 0, draw.pass_count, pass_position, draw.pass_length, draw.max_priority)
            is_sampled = item.match_sample(ledger["row"])
            copy_counts = draw.pass_count + is_sampled
            item.sample_position, item.excluded_rows = sample_position, ledger["row"][is_excluded].tobytes()
            item.document_count = int(copy_counts[~is_excluded].sum())
            pass_position += int(np.count_nonzero(~is_excluded))
            sample_position += int(np.count_nonzero(is_sampled & ~is_excluded))
            totals.token_count += int((copy_counts * ledger["token_count"])[~is_excluded].sum())
            totals.document_count += item.document_count
            totals.held_out_count += int(copy_counts[is_excluded].sum())
            slices += [item] if item.document_count else []
        return slices, totals


def _find_max_priority(sorter: Sorter, token_count: int) -> int | None:
    """Return the priority of the document with which the sample reaches `token_count`."""
    for table in sorter.iterate_sorted() if token_count else ():
        totals = np.cumsum(table["token_count"].to_numpy(), dtype=np.int64)
        if totals[-1] >= token_count:
            return int(get_keys(table)[totals.searchsorted(token_count)])
        token_count -= int(totals[-1])
    return None
