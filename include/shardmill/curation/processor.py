"""The interface of everything that examines documents' text, and the runner that batches and caches it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.slices import PartSlice
from shardmill.common import progress
from shardmill.common.concurrency import map_ordered
from shardmill.common.errors import DataError, NotFoundError
from shardmill.common.hashing import compute_digest
from shardmill.curation.histograms import SignalHistogram
from shardmill.formats.parquet import open_parquet, open_parquet_writer, read_masked_rows, regroup_tables

BATCH_BYTES = 1 << 20
#: No signal's name starts with two underscores.
ROW_COLUMN = "__row"


class ProcessorOutput(NamedTuple):
    """Each array has one value per row of the batch. A null means that the row is kept, or is not edited."""

    signals: Mapping[str, pa.Array | NDArray[np.generic]] = {}
    drop_reasons: pa.Array | None = None
    edited_text: pa.Array | None = None
    #: The JSON text of the column `extra`.
    edited_extra: pa.Array | None = None
    #: Counts for the whole batch, which the manifest sums for each step.
    counters: Mapping[str, int] = {}
    #: By signal, for the report.
    histograms: Mapping[str, SignalHistogram] = {}


class DocumentProcessor[S: BaseModel](ABC):
    worker_count = 1

    def __init__(self, settings: S, fingerprint: str) -> None:
        """`fingerprint` changes with everything that affects the output: settings, code and files."""
        self.settings, self.fingerprint = settings, fingerprint

    @abstractmethod
    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        """`batch` has the `text` of the requested rows, and no other rows."""


class ProcessorRunner:
    """Runs a processor at most once on each row of a part."""

    def __init__(self, cache: ArtifactCache, processors: Mapping[str, DocumentProcessor]) -> None:
        self._cache, self._processors = cache, processors
        self._large_slice_lock = threading.Lock()
        self._failure_message = ""

    def get_fingerprints(self, names: Iterable[str] | None = None) -> dict[str, object]:
        """Return what a key must include if its artifact depends on the processors `names`, by default all."""
        names = self._processors if names is None else names
        return {name: (self._cache.stage_versions["measure"], self._processors[name].fingerprint) for name in names}

    def get_signal(self, name: str, part_slice: PartSlice) -> NDArray[np.generic]:
        """For a processor with one signal."""
        return self.process_slice(name, part_slice).column(0).to_numpy()

    def map_signals(self, names: list[str], slices: Iterable[PartSlice]) -> Generator[list[NDArray[np.generic]]]:
        """Yield each slice's signals in the order of `names`. Slices run concurrently, since one may be tiny."""
        worker_count = max((self._processors[name].worker_count for name in names), default=1)
        return map_ordered(lambda item: [self.get_signal(name, item) for name in names], slices, worker_count)

    def process_slice(self, name: str, part_slice: PartSlice) -> pa.Table:
        """Return the output of the processor `name` for the rows of `part_slice`, of which there is at least one."""
        processor, part, missing = self._processors[name], part_slice.part, part_slice.mask
        key = self._cache.make_key("measure", "measures", [part.content_digest], processor.fingerprint)
        outputs = self._read_outputs(key)
        for output in outputs:
            missing[output[ROW_COLUMN].to_numpy()] = False
        if missing.any():
            outputs.append(self._create_output(key, processor, PartSlice.from_rows(part, part_slice.uri, missing)))
        if len(outputs) == 1 and len(outputs[0]) == part_slice.row_count:
            return outputs[0].drop_columns(ROW_COLUMN)
        table, positions = pa.concat_tables(outputs), np.empty(part.document_count, np.int64)
        positions[table[ROW_COLUMN].to_numpy()] = np.arange(len(table))
        return table.drop_columns(ROW_COLUMN).take(positions[part_slice.mask])

    def _read_outputs(self, key: ArtifactKey) -> list[pa.Table]:
        """The rows of a corrupt file are processed again."""
        outputs = []
        for file in self._cache.store.list_files(key.directory):
            if file.path.endswith(".parquet"):
                with suppress(OSError, ValueError, NotFoundError), self._cache.store.open_file(file.path) as stream:
                    outputs.append(open_parquet(pa.BufferReader(stream.read())).read(use_threads=False))
        return outputs

    @contextmanager
    def _schedule_slice(self, part_slice: PartSlice) -> Iterator[None]:
        """A slice of several batches occupies all workers, so another such slice waits for it."""
        with self._large_slice_lock if part_slice.estimate_text_bytes() > BATCH_BYTES else nullcontext():
            # The caller raises only after its other threads have finished, and a slice may take hours.
            if self._failure_message:
                raise DataError(self._failure_message)
            if progress.interrupted.is_set():
                raise KeyboardInterrupt
            try:
                yield
            except DataError as error:
                self._failure_message = f"{part_slice.uri}: {error}"
                raise DataError(f"{part_slice.uri}: {error}") from None

    def _create_output(self, key: ArtifactKey, processor: DocumentProcessor, part_slice: PartSlice) -> pa.Table:
        def process_batch(batch: pa.Table) -> pa.Table:
            return pa.table(dict(processor.process_batch(batch).signals))

        assert part_slice.part.text
        with self._schedule_slice(part_slice), self._cache.open_file(part_slice.part.text) as stream:
            batches = regroup_tables(read_masked_rows(stream, part_slice.mask, ["text"]), BATCH_BYTES)
            output = pa.concat_tables(map_ordered(process_batch, batches, processor.worker_count))
        output = output.append_column(ROW_COLUMN, pa.array(np.flatnonzero(part_slice.mask), pa.int32()))
        name = compute_digest(part_slice.row_bits)
        with (
            self._cache.create_file(key, f"{name}.parquet") as file,
            open_parquet_writer(file, output.schema) as writer,
        ):
            writer.write_table(output)
        self._cache.save_record(key, file.stored_file, name)
        return output
