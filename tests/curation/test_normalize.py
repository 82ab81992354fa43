import random
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.curation.steps import normalize
from tests.support.steps import get_edited_texts, load_step, process_texts

ALPHABET = "ae \t\n\r\v\f\0\x1b\x1c\x1f\x7f\x80\x85\x9f\xa0\u2028\u2029\u0301\u0323\u1100\u1161\u11a8\u212b\u0958中😀"


@pytest.fixture(scope="module")
def step():
    return load_step("normalize")


def normalize_reference(text):
    text = re.sub("[\x80-\x84\x86-\x9f]", "", text)
    text = re.sub("[\x1c-\x1f]", " ", re.sub("\r\n|[\r\v\f\x85\u2028\u2029]", "\n", text))
    return unicodedata.normalize("NFC", "".join(c for c in text if c in "\t\n" or unicodedata.category(c) != "Cc"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cafe\u0301", "café"),
        ("a\r\nb\rc\u2028d", "a\nb\nc\nd"),
        ("page\fbreak\x1fcell", "page\nbreak cell"),
        ("nu\0l\x7f\x9b\tx", "nul\tx"),
        ("e\0\u0301", "é"),
        ("\0", ""),
    ],
)
def test_text_is_normalized(step, text, expected):
    assert get_edited_texts(step, [text]) == [expected]


def test_clean_text_is_not_reported_as_edited(step):
    texts = ["plain\ttext\n", "👩\u200d💻 می\u200cخواهم", "ﬁ ２ x² 中文 ไทย"]
    assert process_texts(step, texts).edited_text.null_count == len(texts)


def test_every_code_point_matches_the_reference(step):
    texts = [f"a{chr(code)}" for code in range(0x3400)]
    assert get_edited_texts(step, texts) == list(map(normalize_reference, texts))


def test_long_run_of_marks_is_reordered(step):
    count = 500_000
    expected = "x" + "\u0323" * count + "\u0301" * count
    assert get_edited_texts(step, ["x" + "\u0301\u0323" * count]) == [expected]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(ALPHABET, min_size=1), min_size=1))
def test_result_matches_the_reference_and_is_idempotent(step, texts):
    edited = get_edited_texts(step, texts)
    assert edited == list(map(normalize_reference, texts))
    assert get_edited_texts(step, edited) == edited


def test_text_that_is_normalized_in_chunks_equals_one_that_is_normalized_whole(monkeypatch):
    fragments = [*"ae \n\r\x00\x85\x80\u0301\u0323\u1100\u1161\u2028", "\r\n"]
    data = "".join(random.Random(0).choices(fragments, k=20_000)).encode()
    expected = normalize._normalize_bytes(data)
    monkeypatch.setattr(normalize, "CHUNK_BYTES", 1)
    assert normalize._normalize_bytes(data) == expected != data
