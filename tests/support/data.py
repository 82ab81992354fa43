"""Small corpora, and real tokenizers."""

import atexit
import json
import os
import random
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import zstandard
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError

GPT2 = "openai-community/gpt2"
PILE_SET_NAMES = ["Web", "Web", "Web", "Code", "Code", "Books"]
PILE_FIELDS = {"fields": {"meta": {"pile_set_name": "string"}}}
WORDS = ["the", "mill", "turns", "grain", "into", "flour", "while", "water", "runs", "past", "stones"]
WORDS += ["naïve", "café", "数据", "данные", "🙂", "x=1;", "don't\n\t"]


def make_texts(count, seed=0, max_words=60):
    """Distinct documents of varied length."""
    rng = random.Random(seed)
    return [f"{seed}-{index} " + " ".join(rng.choices(WORDS, k=rng.randint(1, max_words))) for index in range(count)]


def make_pile_records(count, seed=0, max_words=60):
    rng = random.Random(seed)
    texts = make_texts(count, seed, max_words)
    return [{"text": text, "meta": {"pile_set_name": rng.choice(PILE_SET_NAMES)}} for text in texts]


def encode_jsonl(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def compress_zstd(data):
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def decompress_zstd(data):
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


@cache
def get_tokenizer_directory(name=GPT2):
    """A Hub tokenizer's files on disk, cached so that the Hub is queried only once."""
    for config in ("tokenizer_config.json", "config.json"):
        with suppress(RemoteEntryNotFoundError):
            hf_hub_download(name, config)
    return str(Path(hf_hub_download(name, "tokenizer.json")).parent)


@cache
def get_small_tokenizer_directory():
    """GPT-2 with only its first 1,000 merges, for tests that are not about ids: it loads much faster."""
    spec = json.loads(Path(get_tokenizer_directory(), "tokenizer.json").read_text())
    model, (eos,) = spec["model"], spec["added_tokens"]
    model["merges"], eos["id"] = model["merges"][:1000], 1256
    model["vocab"] = {token: index for token, index in model["vocab"].items() if index < 1256} | {eos["content"]: 1256}
    return _write_tokenizer(spec)


@cache
def get_llama_style_directory():
    """The small tokenizer with the post-processor of Llama 3, which puts `<s>`, id 1257, before the text."""
    spec = json.loads(Path(get_small_tokenizer_directory(), "tokenizer.json").read_text())
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": 1257, "content": "<s>"})
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    template = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
    }
    template["special_tokens"] = {"<s>": {"id": "<s>", "ids": [1257], "tokens": ["<s>"]}}
    spec["post_processor"] = {"type": "Sequence", "processors": [spec["post_processor"], template]}
    return _write_tokenizer(spec)


def _write_tokenizer(spec):
    directory = Path(tempfile.mkdtemp(prefix="small-tokenizer-"))
    atexit.register(shutil.rmtree, directory)
    (directory / "tokenizer.json").write_text(json.dumps(spec))
    return str(directory)


def make_writable(path):
    """A release's files, and the work files that they are hard links to, are read-only."""
    path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return path


def corrupt_file(path):
    """Changes one byte, and preserves the size and the modification time."""
    file_stat, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 4] ^= 0xFF
    make_writable(path).write_bytes(data)
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
