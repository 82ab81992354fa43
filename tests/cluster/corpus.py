"""A corpus that exercises every stage and every output format."""

from tests.support.data import (
    PILE_FIELDS,
    compress_zstd,
    encode_jsonl,
    get_small_tokenizer_directory,
    make_pile_records,
)


def make_full_settings():
    return {
        "schema": PILE_FIELDS,
        "steps": ["normalize"],
        "scorers": {"size": "scores:size"},
        "where": "size > 40",
        "dedup": "minhash",
        "splits": {"validation": "10%"},
        "tokenize": {"tokenizer": get_small_tokenizer_directory()},
    }


def make_shard_records(index):
    """Each shard ends with copies of another's first records, most of them with one more word."""
    copies = make_pile_records(20, (index + 1) % 3)
    return make_pile_records(280, index) + [
        copy | {"text": copy["text"] + " end" * (row > 4)} for row, copy in enumerate(copies)
    ]


def write_full_corpus(project):
    """Writes the shards and the scorer, and returns the settings."""
    for index in range(3):
        lines = encode_jsonl(make_shard_records(index)) + b"{broken\n"
        project.write_shard(f"{index}.jsonl.zst", compress_zstd(lines))
    (project.directory / "scores.py").write_text("def size(texts): return [len(text) for text in texts]\n")
    return {
        **make_full_settings(),
        "publish": {"formats": ["jsonl", "parquet_tokens", "nanotron"], "shard_size": "60kB"},
    }
