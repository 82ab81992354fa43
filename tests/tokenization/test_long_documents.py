"""A long document is encoded in chunks. Its ids are compared with those of one call on the whole text."""

import json
import random
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from shardmill.common.errors import UsageError
from shardmill.tokenization import boundaries, encoder
from shardmill.tokenization.encoder import Encoder
from shardmill.tokenization.files import resolve_tokenizer
from tests.support.data import GPT2, get_llama_style_directory, get_small_tokenizer_directory, get_tokenizer_directory
from tests.tokenization.test_ids import EOS_IDS, FRAGMENTS, TEXT_WITH_SPECIAL_TOKENS
from tests.train.support import read_published_ids

TEXT_FRAGMENTS = [
    *FRAGMENTS,
    *TEXT_WITH_SPECIAL_TOKENS.split(" "),
    *',.;:"/+、。，Σςİǅﬁﷺ▁\x00\u0338\u1100\u1161\u0d4e²٣',
    *["word ", "Word\n", "a  b", "数据，", "x.y", "7,", " \n ", "\r\n", " " * 300, "\x01" * 300, "a" * 150, "don't "],
]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
REPLACE_SPACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def make_regex_components(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]}}


def make_sentencepiece_model():
    """Some of its merges cross a space or a comma."""
    merges = [["▁", "w"], ["o", "r"], ["▁w", "or"], ["d", "▁"], ["▁", "▁"], ["7", ","], ["d▁", "a"], ["▁", "t"]]
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁wordathe7,.数据，", *map("".join, merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": True, "unk_token": "<unk>"}


def make_added_tokens():
    flags = {"special": False, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    overrides = {
        "<|endoftext|>": {"special": True},
        "d word": {"normalized": True},
        "x.y": {"rstrip": True},
        "the": {"single_word": True, "lstrip": True},
    }
    return [{"id": 1256 + index, "content": text, **flags, **overrides[text]} for index, text in enumerate(overrides)]


SENTENCEPIECE = {"model": make_sentencepiece_model(), "pre_tokenizer": None, "decoder": None, "post_processor": None}
SENTENCEPIECE["added_tokens"] = [make_added_tokens()[0] | {"id": len(SENTENCEPIECE["model"]["vocab"])}]
#: Each replaces components of the small GPT-2 tokenizer.
VARIANTS = {
    **{name: make_regex_components(pattern) for name, pattern in boundaries.WORD_PATTERNS.items()},
    "prefix space": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True, "use_regex": True}},
    "added tokens": {"added_tokens": make_added_tokens(), "normalizer": {"type": "Lowercase"}},
    "NFKC": {"normalizer": {"type": "NFKC"}},
    "Mistral": SENTENCEPIECE | {"pre_tokenizer": METASPACE},
    "Llama 2": SENTENCEPIECE
    | {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE_SPACE]}},
}
UNKNOWN_VARIANTS = {
    "fixed-length regex": make_regex_components(r"[\s\S]{1,7}"),
    "no pre-tokenizer": {"pre_tokenizer": BYTE_LEVEL},
    "distant replacement": {"normalizer": {"type": "Replace", "pattern": {"Regex": r"x[^!]*!"}, "content": ""}},
}


@pytest.fixture(scope="module")
def load_encoder(tmp_path_factory):
    @cache
    def load_cached(name, special_tokens="escape"):
        if name in EOS_IDS:
            location = get_tokenizer_directory(name)
        else:
            spec = json.loads(Path(get_small_tokenizer_directory(), "tokenizer.json").read_text())
            location = tmp_path_factory.mktemp("tokenizer")
            (location / "tokenizer.json").write_text(json.dumps(spec | (VARIANTS | UNKNOWN_VARIANTS)[name]))
        info, files = resolve_tokenizer(str(location), special_tokens=special_tokens)
        return Encoder(files["tokenizer.json"], info)

    return load_cached


def assert_chunks_have_the_same_ids(instance, text):
    """Divides `text` at every boundary, and returns the number of chunks."""
    texts, chunks = pa.chunked_array([["a", text, text[::-1], "b"]]), []
    expected_ids, expected_lengths = instance.encode_texts(texts)

    def record_chunks(splitter, data, chunk_bytes, split_text=boundaries.TextSplitter.split_text):
        chunks.append(list(split_text(splitter, data, 1)))
        return chunks[-1]

    with (
        patch.object(encoder, "MAX_UNSPLIT_BYTES", 1),
        patch.object(boundaries, "SKIPPED_BYTES", 0),
        patch.object(boundaries.TextSplitter, "split_text", record_chunks),
    ):
        ids, lengths = instance.encode_texts(texts)
    assert (ids.tolist(), lengths.tolist()) == (expected_ids.tolist(), expected_lengths.tolist())
    return len(chunks[0])


def make_text(fragment_count, seed=0):
    return "".join(random.Random(seed).choices(TEXT_FRAGMENTS, k=fragment_count))


@pytest.mark.parametrize("special_tokens", ["escape", "parse"])
@pytest.mark.parametrize("name", [*EOS_IDS, *VARIANTS])
def test_chunks_have_the_ids_of_the_whole_text(load_encoder, name, special_tokens):
    assert assert_chunks_have_the_same_ids(load_encoder(name, special_tokens), make_text(2000)) > 30


@pytest.mark.parametrize("name", [*EOS_IDS, *VARIANTS])
@given(fragments=st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=3), max_size=60))
def test_chunks_of_any_text_have_its_ids(load_encoder, name, fragments):
    padding = "-" * 40
    assert assert_chunks_have_the_same_ids(load_encoder(name, "parse"), padding + "".join(fragments) + padding)


@pytest.mark.parametrize("name", UNKNOWN_VARIANTS)
def test_tokenizer_without_guaranteed_boundaries_encodes_the_whole_text(load_encoder, name):
    assert assert_chunks_have_the_same_ids(load_encoder(name), "x" + " the mill" * 200 + "!") == 1


@pytest.mark.parametrize("name", EOS_IDS)
def test_text_without_spaces_is_divided_only_at_guaranteed_boundaries(load_encoder, name):
    instance = load_encoder(name, "parse")
    assert assert_chunks_have_the_same_ids(instance, "ab" * 2000) == 1
    assert assert_chunks_have_the_same_ids(instance, "数据是水。\n" * 5 + "数据是水\n" * 100) > 50
    chunk_count = assert_chunks_have_the_same_ids(instance, "数据，是水。" * 100)
    assert chunk_count == 1 if "xlm" in name or "t5" in name else chunk_count > 50


@pytest.mark.parametrize("subset", [None, {"method": "sample", "tokens": "100%"}])
def test_release_has_one_bos_and_one_eos_around_a_long_document(project, subset):
    texts, directory = ["short", make_text(150_000), "last"], get_llama_style_directory()
    assert len(texts[1]) > encoder.MAX_UNSPLIT_BYTES
    project.write_shard("a.jsonl", texts)
    release = project.build_release(tokenize={"tokenizer": directory, "special_tokens": "parse"}, subset=subset)
    reference = tokenizers.Tokenizer.from_file(f"{directory}/tokenizer.json").compile()
    assert read_published_ids(release) == [id_ for text in texts for id_ in [*reference.encode(text).ids, 1256]]


def test_eos_that_a_long_document_produces_is_rejected(project):
    project.write_shard("a.jsonl", ["the mill " * 200_000 + "turns. The end"])
    with pytest.raises(UsageError, match=r"also produces '\.' for ordinary text"):
        project.build_release(tokenize={"tokenizer": get_tokenizer_directory(GPT2), "eos": "."})
