"""The `language` step with its default model."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from py3langid.langid import MODEL_FILE, LanguageIdentifier
from pydantic import ValidationError

from shardmill.common.errors import UsageError
from shardmill.config.steps.language import LanguageSettings
from shardmill.curation.kernels.language_samples import sample_texts
from shardmill.curation.language.default_model import DefaultModel
from shardmill.pipeline.direct import run_direct
from tests.support.languages import SENTENCES
from tests.support.project import BuiltRelease
from tests.support.steps import get_drop_reasons, load_step, process_texts

ENGLISH, GERMAN = SENTENCES["en"], SENTENCES["de"]
WORDS = " ".join(SENTENCES.values()).split()


@pytest.fixture(scope="module")
def tagger():
    return load_step({"language": {"action": "tag"}})


@pytest.fixture(scope="module")
def library_model():
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def predict_languages(step, texts):
    signals = process_texts(step, texts).signals
    return list(zip(signals["language"].to_pylist(), signals["score"].tolist(), strict=True))


def test_sentences_get_their_language_with_a_passing_score(tagger):
    predictions = predict_languages(tagger, list(SENTENCES.values()))
    assert [language for language, _ in predictions] == list(SENTENCES)
    assert all(0.65 < score <= 1 for _, score in predictions)


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=9), max_size=90), min_size=1, max_size=5))
def test_prediction_equals_the_librarys(tagger, library_model, documents):
    texts = [" ".join(" ".join(["the mill", *words])[:250].split()) for words in documents]
    for text, (language, score) in zip(texts, predict_languages(tagger, texts), strict=True):
        ranking = dict(library_model.rank(text))
        assert score == pytest.approx(ranking[language], abs=1e-3) == max(ranking.values())


@pytest.mark.parametrize("text", [GERMAN.upper(), unicodedata.normalize("NFD", SENTENCES["fr"]), "the " * 255 + "end"])
def test_capitals_combining_marks_and_high_counts_are_handled_as_in_the_library(tagger, library_model, text):
    language, score = library_model.classify(text)
    assert predict_languages(tagger, [text]) == [(language, pytest.approx(score, abs=1e-3))]


def test_header_and_footer_in_another_language_do_not_decide(tagger):
    text = f"{ENGLISH}\n" * 15 + f"{GERMAN}\n" * 150 + f"{ENGLISH}\n" * 15
    assert predict_languages(tagger, [text])[0][0] == "de"


def test_indentation_does_not_lower_the_score(tagger):
    assert predict_languages(tagger, [ENGLISH.replace(" ", " " * 200)])[0] == ("en", pytest.approx(1, abs=0.1))


@pytest.mark.parametrize("text", ["1234 5678, 90.", "!!! ??? ...", "😀😀😀", "— “ ” ’ " * 500, "@" * 100_000, "ꙮ"])
def test_text_with_no_letter_or_no_known_feature_is_undetermined(tagger, text):
    assert predict_languages(tagger, [text]) == [("und", 0)]


@given(st.integers(1, 20_000), st.sampled_from([1024, 6144]))
def test_sample_is_bounded_and_covers_the_text_without_overlap(length, max_bytes):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + length)))
    sample = sample_texts(pa.chunked_array([[text]]), max_bytes)[0].replace(" ", "")
    assert len(set(sample)) == len(sample) == pytest.approx(min(length, max_bytes / 3), abs=16)
    assert text.index(sample[0]) <= length / 16 and text.index(sample[-1]) >= length * 0.9 - 1


@given(st.lists(st.text("a \t\n\r\u00e9\u4e2d\U0001f600"), min_size=1))
def test_sample_of_a_short_text_is_its_words(texts):
    assert sample_texts(pa.chunked_array([texts]), 1 << 16) == [" ".join(text.split()) for text in texts]


def test_prediction_does_not_depend_on_the_batch(tagger):
    texts = [*SENTENCES.values(), "1", " ".join(WORDS * 9)] * 200
    expected = [predict_languages(tagger, [text])[0] for text in texts[: len(SENTENCES) + 2]] * 200
    assert predict_languages(tagger, texts) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("en", [None, "keep", "min_score", "keep"]),
        (["en", "de"], [None, None, "min_score", "keep"]),
        ("en, de", [None, None, "min_score", "keep"]),
        ({"keep": ["en", "und"], "min_score": None}, [None, "keep", None, None]),
        ({"action": "tag"}, [None, None, "min_score", "min_score"]),
    ],
)
def test_first_failed_rule_is_the_reason(settings, expected):
    assert get_drop_reasons(load_step({"language": settings}), [ENGLISH, GERMAN, "the " * 200, "42"]) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *((code, "en") for code in ("eng", "EN", "english", "Englsh", "en-US", "eng_Latn")),
        *[("ger", "de"), ("zh-CN", "zh"), ("nb", "no")],
    ],
)
def test_unknown_code_is_rejected_with_the_nearest_one(code, expected):
    with pytest.raises(UsageError, match=f"no language `{code}`. Did you mean `{expected}`"):
        load_step({"language": code})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "needs the languages to keep"),
        ({"keep": []}, "at least 1"),
        ({"keep": "en", "min_score": "65"}, "ambiguous"),
        ({"keep": "en", "model": "https://example.org/lid.bin"}, "must be a local file"),
    ],
)
def test_invalid_setting_is_rejected(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        LanguageSettings.model_validate(settings)


def test_corrupt_or_unwritable_cache_changes_no_prediction(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    texts = pa.chunked_array([list(SENTENCES.values())])
    expected = DefaultModel().predict_languages(texts)
    (file,) = tmp_path.glob("shardmill/language/*")
    with file.open("r+b") as stream:
        stream.seek(1000)
        stream.write(b"\xff" * 50_000_000)
    np.testing.assert_equal(DefaultModel().predict_languages(texts), expected)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    np.testing.assert_equal(DefaultModel().predict_languages(texts), expected)


def test_unquoted_no_in_a_corpus_file_is_norwegian(project):
    project.write_shard("a.jsonl", list(SENTENCES.values()))
    project.corpus_file.write_text("name: test\nsource: raw\nstore: store\nsteps:\n  - language: [no, ja]\n")
    release = BuiltRelease(run_direct(project.corpus_file))
    assert release.read_texts() == [SENTENCES["no"], SENTENCES["ja"]]
    assert release.manifest["dropped_by_rule"]["language"] == {"keep": len(SENTENCES) - 2}
