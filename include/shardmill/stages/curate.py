"""Curate: apply the steps to a part, and write the documents that remain as a new part."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import ArtifactKey
from shardmill.artifacts.records import CuratedPart, Part, SampleFile
from shardmill.common.concurrency import map_ordered
from shardmill.common.errors import DataError
from shardmill.common.progress import ProgressCallback
from shardmill.config.environment import get_thread_count
from shardmill.curation.chain import CuratedBatch, StepChain
from shardmill.curation.memory import get_batch_thread_count
from shardmill.curation.samples import encode_samples
from shardmill.curation.step import StepList
from shardmill.formats.parquet import read_row_groups, regroup_tables
from shardmill.selection.ledgers import read_ledger
from shardmill.stages.inventory import InventoryItem
from shardmill.stages.part_files import PartFiles
from shardmill.validation.conform import HASH_COLUMN, LINE_COLUMN

#: Each batch has a fixed cost for each step, under the GIL.
BATCH_BYTES = 2_000_000
MIN_ROW_GROUP_BYTES = 500_000


def curate_part(
    item: InventoryItem, steps: StepList, cache: ArtifactCache, advance: ProgressCallback, concurrent_shards: float
) -> CuratedPart:
    """The result is stored after each slow step too, so that an edit to a later step starts from there."""

    def run_steps(previous: CuratedPart, indexes: slice, key: ArtifactKey) -> CuratedPart:
        chain = StepChain(steps.load_steps(indexes), item.is_held_out)
        with ExitStack() as stack:
            share = (indexes.stop - indexes.start) / len(steps)
            tables = _read_rows(previous.part, cache, lambda byte_count: advance(int(byte_count * share)))
            stack.callback(tables.close)
            batches: Iterator[CuratedBatch] = map(chain.process_rows, tables)
            if concurrent_shards < get_thread_count():  # Otherwise more threads only contend for the GIL.
                thread_count = get_batch_thread_count(concurrent_shards)
                batches = stack.enter_context(closing(map_ordered(chain.process_rows, tables, thread_count)))
            files = PartFiles(stack, cache, key, 0)
            for rows in regroup_tables(filter(len, map(chain.collect_batch, batches)), MIN_ROW_GROUP_BYTES):
                _write_rows(rows, files)
        sample_files = list(previous.sample_files)
        if chain.samples:
            file = cache.write_file(key, "samples", encode_samples(chain.samples))
            sample_files.append(SampleFile(file, sorted({sample.reason for sample in chain.samples})))
        histogram_files = list(previous.histogram_files)
        if chain.histograms:
            histogram_files.append(cache.write_file(key, "histograms", msgspec.msgpack.encode(chain.histograms)))
        files.part.member_names = previous.part.member_names
        return CuratedPart(files.complete_part(), [*previous.step_counts, *chain.counts], sample_files, histogram_files)

    result, start = CuratedPart(item.part), 0
    for stop, (_, step) in enumerate(steps, 1):
        if step.is_slow or stop == len(steps):
            exemptions = [item.is_held_out and not entry.settings.applies_to_held_out for entry, _ in steps[:stop]]
            settings = item.part.text, steps.get_fingerprints()[:stop], exemptions
            key = cache.make_key("curate", "curated", [item.shard_digest], *settings)
            try:
                result = cache.get_or_create(key, CuratedPart, partial(run_steps, result, slice(start, stop), key))
            except DataError as error:
                raise DataError(f"{item.uri}: {error}") from None
            start = stop
    result.shard_index = item.shard_index
    return result


def _read_rows(part: Part, cache: ArtifactCache, advance: ProgressCallback) -> Generator[pa.Table]:
    if not part.text:
        return
    ledger = read_ledger(cache, part, [LINE_COLUMN, HASH_COLUMN])
    with cache.open_file(part.text) as stream:
        for table in regroup_tables(read_row_groups(stream), BATCH_BYTES):
            rows, ledger = ledger.slice(0, len(table)), ledger.slice(len(table))
            advance(table["text"].nbytes)
            yield table.append_column(LINE_COLUMN, rows[LINE_COLUMN]).append_column(HASH_COLUMN, rows[HASH_COLUMN])


def _write_rows(rows: pa.Table, files: PartFiles) -> None:
    ledger, sizes = rows.drop_columns(["text", "extra"]), pc.binary_length(rows["text"]).cast(pa.int64())
    ledger = ledger.add_column(ledger.column_names.index(LINE_COLUMN), "text_bytes", sizes)
    files.append_documents(rows.drop_columns([LINE_COLUMN, HASH_COLUMN]), ledger)
