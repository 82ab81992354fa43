import gzip
import json
import unicodedata
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.common.errors import UsageError
from shardmill.curation.kernels.words import split_words
from tests.support.steps import get_drop_reasons, load_step, process_texts

QUESTION = "Why don't well-known café owners pay 1,000 euros for a,b or c each year in Köln"


def make_words(start, stop):
    return " ".join(f"word{number}" for number in range(start, stop))


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def load_records(directory, records, **options):
    write_records(directory / "eval.jsonl", records)
    return load_step({"decontaminate": {"against": "eval.jsonl", **options}}, directory)


def filter_dropped(step, texts):
    return [text for text, reason in zip(texts, get_drop_reasons(step, texts), strict=True) if reason == "overlap"]


def list_words(text):
    words = split_words(pa.array([text]))
    return [words.data[start:end].tobytes().decode() for start, end in pairwise(words.word_offsets)]


def test_words_are_folded_and_unspaced_letters_are_words():
    expected = ["dont", "strasse", "fix", "2x", "中", "文", "abc", "ที่", "นี่", "iz"]
    assert list_words("Don’t STRAẞE-ﬁx ２x, 中文abc😀ที่นี่ İz") == expected


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(max_codepoint=0xFFFF, categories=["Ll", "Lu", "Lo", "Nd", "P", "Z"])))
def test_words_are_independent_of_the_normalization_form(text):
    assert list_words(unicodedata.normalize("NFD", text)) == list_words(unicodedata.normalize("NFC", text))


def test_match_ignores_case_punctuation_and_spacing(tmp_path):
    texts = [
        QUESTION.upper(),
        QUESTION.replace(" ", " \n "),
        unicodedata.normalize("NFD", QUESTION),
        *(QUESTION.replace("don't", spelling) for spelling in ("dont", "don’t", "do n't", "don ' t")),
        *(QUESTION.replace("well-known", spelling) for spelling in ("well known", "wellknown", "well-\nknown")),
        QUESTION.replace("1,000", "1000").replace("a,b", "**a**, b"),
    ]
    step = load_records(tmp_path, [{"text": QUESTION}])
    assert filter_dropped(step, [*texts, QUESTION.replace("euros", "pounds")]) == texts


def test_short_item_is_matched_whole_from_eight_words(tmp_path):
    items = [make_words(0, 7), make_words(10, 18), make_words(20, 32), "1 2 3 4 5 6 7 8", "今天天气很好我们去公园"]
    step = load_records(tmp_path, items)
    dropped = [f"so {items[1]} it", items[2], "他说今天天气很好，我们去公园吧"]
    kept = [items[0], make_words(20, 31), items[1] + "0", "12345678", "今天天气很好我们去", make_words(10, 14)]
    assert filter_dropped(step, [*dropped, *kept, make_words(14, 18)]) == dropped
    assert step.describe_resources() == {"files": {"eval.jsonl": {"items": 5, "too_short": 1}}}


def test_fields_match_alone_and_joined(tmp_path):
    records = [
        {"question": make_words(0, 9), "answer": {"choices": ["yes", make_words(10, 18)]}},
        {"question": "Which city is Peru's capital?", "answer": {"choices": ["It is Cusco", "It is Lima"]}},
        {"question": "What is six times seven in decimal?", "answer": {"choices": 42}},
        {"question": "Too short", "answer": None},
    ]
    step = load_records(tmp_path, records, text=["question", "answer.choices"])
    dropped = [
        make_words(0, 9),
        make_words(10, 18),
        "Which city is Peru's capital? It is Lima.",
        "Question: Which city is Peru's capital?\nAnswer: It is Lima.",
        "What is six times seven in decimal? 42",
    ]
    assert filter_dropped(step, [*dropped, "Which city is Peru's capital?", "It is Cusco. It is Lima. Yes"]) == dropped
    assert step.describe_resources()["files"]["eval.jsonl"] == {"items": 4, "too_short": 1}


def test_hits_are_counted_for_each_file_of_any_format(tmp_path):
    shared, texts = make_words(0, 20), [make_words(start, start + 20) for start in (100, 200, 300, 400)]
    (directory := tmp_path / "evals").mkdir()
    (directory / "a.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": [texts[0], shared]}).encode()))
    (directory / "b.json").write_text(json.dumps([{"prompt": texts[1]}, {"prompt": shared}], indent=1))
    pq.write_table(pa.table({"text": [texts[2]]}), directory / "c.parquet")
    (directory / "d.txt").write_text(texts[3])
    step = load_step({"decontaminate": {"against": "evals/*", "text": ["text", "prompt"]}}, tmp_path)
    output = process_texts(step, [f"{texts[2]} {shared} {shared}", texts[1], "other"])
    assert output.signals["file"].to_pylist() == ["a.jsonl.gz", "b.json", None]
    assert output.counters == {"a.jsonl.gz": 1, "b.json": 2, "c.parquet": 1, "d.txt": 0}
    assert filter_dropped(step, texts) == texts
    assert step.settings.export_settings()["against"] == ["*"]


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        (f'{{"text": "{QUESTION}"}}\n{{"text": oops}}\n', "text", "line 2: broken JSON"),
        (f'{{"question": "{QUESTION}"}}', "text", "Add one of its fields to `text`: question"),
        (f'{{"question": "{QUESTION}", "answer": 1}}', ["question", "anwser"], "Did you mean `answer`"),
        ('{"text": "too short"}', "text", "no item has 8 words"),
        ("", "text", "has no records"),
    ],
)
def test_unusable_evaluation_set_is_refused(tmp_path, content, fields, message):
    (tmp_path / "eval.jsonl").write_text(content)
    with pytest.raises(UsageError, match=message):
        load_step({"decontaminate": {"against": "eval.jsonl", "text": fields}}, tmp_path)


def test_file_that_a_pattern_skips_is_refused_or_logged(tmp_path, caplog):
    for name in ("math.jsonl", "math.backup.jsonl", ".hidden.jsonl"):
        write_records(tmp_path / name, [QUESTION])
    with pytest.raises(UsageError, match=r"math\.backup\.jsonl: a pattern skips this file"):
        load_step({"decontaminate": "*.jsonl"}, tmp_path)
    step = load_step({"decontaminate": ["*.jsonl", "math.backup.jsonl"]}, tmp_path)
    assert list(step.describe_resources()["files"]) == ["math.jsonl", "math.backup.jsonl"]
    assert ".hidden.jsonl" in caplog.text


WORD_LISTS = st.lists(st.sampled_from(["a", "bcd", "efghijklm", "中"]), min_size=1, max_size=16)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(WORD_LISTS, max_size=4), st.lists(WORD_LISTS, min_size=1), st.integers(1, 13))
def test_result_agrees_with_a_substring_search(tmp_path_factory, items, documents, size):
    items = [["bcd", "a"] * 7, *items]
    ngrams = [
        " ".join(item[start : start + size])
        for item in items
        if len(item) >= min(size, 8)
        for start in range(max(len(item) - size, 0) + 1)
    ]
    texts = [" ".join(words) for words in documents + [item[1:] + item[:1] for item in items]]
    step = load_records(tmp_path_factory.mktemp("eval"), list(map(" ".join, items)), ngram=size)
    assert filter_dropped(step, texts) == [text for text in texts if any(ngram in text for ngram in ngrams)]
