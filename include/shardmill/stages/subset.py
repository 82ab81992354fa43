"""Subset: write a mini-shard's text, from parts or from the exchange. A complete part's file is reused."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import MiniShard, MiniShardText
from shardmill.artifacts.slices import decode_slices
from shardmill.common.concurrency import prefetch_items
from shardmill.common.progress import ProgressCallback
from shardmill.curation.processor import ProcessorRunner
from shardmill.formats.compression import open_zstd_writer
from shardmill.formats.parquet import open_parquet_writer, read_row_groups
from shardmill.formats.values import encode_json
from shardmill.mixture.reading import IDS_COLUMN, unpack_ids
from shardmill.selection.rows import cut_row_groups, list_added_columns, read_slices
from shardmill.shuffling.rows import ExchangedGroup, read_rows
from shardmill.stages.plan import Plan
from shardmill.storage import StoredFile
from shardmill.tokenization.writers import MegatronWriter


def write_mini_shard(
    shard: MiniShard,
    plan: Plan,
    cache: ArtifactCache,
    processors: ProcessorRunner,
    advance: ProgressCallback,
    exchanged: Sequence[ExchangedGroup] = (),
) -> MiniShardText:
    corpus = plan.corpus
    key = cache.make_key("subset", "minis", [shard.digest], processors.get_fingerprints(corpus.scorers))

    def write_parquet(tables: Iterator[pa.Table]) -> StoredFile:
        with closing(prefetch_items(tables)) as tables, cache.create_file(key, "text.parquet") as file:
            first_table = next(tables)
            with open_parquet_writer(file, first_table.schema) as writer:
                for table in chain([first_table], tables):
                    writer.write_table(table.combine_chunks())
        return file.stored_file

    def create_from_parts() -> MiniShardText:
        assert shard.slices
        slices, content_hash = decode_slices(cache.read_verified(shard.slices)), hashlib.sha256()
        if len(slices) == 1 and slices[0].row_bits is None and slices[0].part.text and not list_added_columns(corpus):
            return MiniShardText(slices[0].part.content_digest, {"text": [slices[0].part.text]}, shard.size)
        tables = read_slices(slices, corpus, cache, processors, advance, content_hash.update)
        file = write_parquet(cut_row_groups(tables))
        return MiniShardText(content_hash.hexdigest(), {"text": [file]}, shard.size)

    def create_from_exchange() -> MiniShardText:
        def read_texts() -> Iterator[pa.Table]:
            for table in read_rows(shard, exchanged, cache):
                advance(byte_count := pc.sum(pc.binary_length(table["text"])).as_py())
                totals.update(documents=len(table), text_bytes=byte_count)
                if token_writer:
                    token_writer.add_documents(*unpack_ids(table[IDS_COLUMN], token_writer.dtype))
                yield table.drop_columns(IDS_COLUMN) if token_writer else table

        totals, token_writer = Counter[str](), None
        with ExitStack() as stack:
            if corpus.mix and plan.tokenizer:
                token_writer = MegatronWriter(stack, cache, key, plan.tokenizer.dtype)
            file = write_parquet(read_texts())
        assert totals["documents"] == shard.document_count
        tokens = token_writer.complete_files(shard.document_count) if token_writer else None
        return MiniShardText(file.sha256, {"text": [file]}, totals["text_bytes"], tokens)

    def create_jsonl() -> list[StoredFile]:
        with (
            cache.open_file(text.files["text"][0]) as stream,
            cache.create_file(key, "text.jsonl.zst") as file,
            open_zstd_writer(file) as sink,
        ):
            for table in read_row_groups(stream):
                sink.write(b"\n".join([*map(encode_json, table.to_pylist()), b""]))
        return [file.stored_file]

    text = cache.get_or_create(key, MiniShardText, create_from_parts if shard.slices else create_from_exchange)
    if "jsonl" in corpus.publish.formats:
        text.files["jsonl"] = cache.get_or_create(key, list[StoredFile], create_jsonl, "jsonl")
    return text
