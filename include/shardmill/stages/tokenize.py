"""Tokenize: write a mini-shard's ids in Megatron's format, and convert them to the other requested formats."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import MiniShard, MiniShardText, TokenFiles
from shardmill.common.concurrency import map_ordered
from shardmill.common.hashing import compute_digest
from shardmill.common.progress import ProgressCallback
from shardmill.config.environment import get_tokenizer_thread_count
from shardmill.formats.megatron import read_documents, read_lengths
from shardmill.formats.parquet import count_text_bytes, open_parquet, read_row_group
from shardmill.stages.plan import Plan
from shardmill.storage import StoredFile
from shardmill.tokenization.encoder import Encoder
from shardmill.tokenization.writers import TOKEN_WRITERS, MegatronWriter


def tokenize_shard(
    shard: MiniShard,
    text: MiniShardText,
    plan: Plan,
    load_encoder: Callable[[], Encoder],
    cache: ArtifactCache,
    advance: ProgressCallback,
) -> TokenFiles:
    """Uses all threads, so that one large mini-shard is as fast as many small ones."""
    tokenizer = plan.tokenizer
    assert tokenizer
    key = cache.make_key("tokenize", "tokens", [text.content_digest], tokenizer.identity)

    def create_megatron() -> TokenFiles:
        def encode_row_group(index: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
            with read_lock:
                texts = read_row_group(file, index, ["text"])["text"]
            advance(count_text_bytes(texts))
            return encoder.encode_texts(texts)

        read_lock, encoder = threading.Lock(), load_encoder()
        with cache.open_file(text.files["text"][0]) as stream, ExitStack() as stack:
            file, writer = open_parquet(stream, buffer_size=0), MegatronWriter(stack, cache, key, tokenizer.dtype)
            results = map_ordered(encode_row_group, range(file.num_row_groups), get_tokenizer_thread_count())
            for ids, lengths in stack.enter_context(closing(results)):
                writer.add_documents(ids, lengths)
        return writer.complete_files(shard.document_count)

    def convert_tokens(format_name: str, name: str) -> list[StoredFile]:
        data_file, index_file = tokens.files["megatron"]
        cache.verify_files([data_file, index_file])  # They have no checksums, and corruption would get a valid hash.
        with cache.store.open_file(index_file.path) as index, cache.store.open_file(data_file.path) as data:
            documents = read_documents(data, read_lengths(index), tokenizer.dtype)
            return TOKEN_WRITERS[format_name](cache.store, key.get_path(name), documents, tokenizer)

    tokens = text.tokens or cache.get_or_create(key, TokenFiles, create_megatron)
    for format_name in filter(TOKEN_WRITERS.__contains__, plan.corpus.publish.formats):
        name = f"{format_name}-{compute_digest(tokenizer.hub_name)[:8]}"
        create = partial(convert_tokens, format_name, name)
        tokens.files[format_name] = cache.get_or_create(key, list[StoredFile], create, name)
    return tokens
