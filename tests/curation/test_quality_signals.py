"""Compares the kernels with slow references, which use the same tokens."""

import re
from collections import Counter

from hypothesis import example, given
from hypothesis import strategies as st

from shardmill.curation.kernels.character_classes import WORD, _compute_flags
from tests.support.quality import TEXT_BATCHES, compute_signals, split_tokens
from tests.support.steps import get_drop_reasons, get_edited_texts, load_step

STOP_WORDS = ["the", "of", "with", "Привет"]


def list_duplicates(items):
    return list((Counter(items) - Counter(set(items))).elements())


def compute_repetition_reference(text):
    signals, tokens = {}, split_tokens(text)
    for name, items in [("paragraph", re.split(r"\n\n+", text.strip())), ("line", re.split(r"\n+", text))]:
        signals[f"duplicate_{name}_fraction"] = len(list_duplicates(items)) / len(items)
        signals[f"duplicate_{name}_character_fraction"] = len("".join(list_duplicates(items))) / len(text)
    for size in range(2, 11):
        ngrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)]
        if size <= 4:
            covered_length = sum(len(" ".join(ngram)) * count for ngram, count in Counter(ngrams).most_common(1))
            signals[f"top_{size}gram_fraction"] = covered_length / len(text)
            continue
        scanned, repeats = {}, {}
        for start, ngram in enumerate(ngrams):
            if start >= max(repeats, default=-size) + size and scanned.setdefault(ngram, start) != start:
                repeats[start] = "".join(ngram)
        signals[f"duplicate_{size}gram_fraction"] = len("".join(repeats.values())) / len(text)
    return signals


def compute_quality_reference(text):
    tokens, lines = split_tokens(text), [line.strip() for line in text.splitlines()]
    words = [token for token in tokens if any(_compute_flags(character) & WORD for character in token)]
    return {
        "word_count": len(words),
        "mean_word_length": len("".join(words)) / max(len(words), 1),
        "hash_ratio": text.count("#") / len(tokens),
        "ellipsis_ratio": len(re.findall(r"\.\.\.|…", text)) / len(tokens),
        "bullet_line_fraction": sum(line.startswith(("-", "•")) for line in lines) / len(lines),
        "ellipsis_line_fraction": sum(line.endswith(("...", "…")) for line in lines) / len(lines),
        "alphabetic_token_fraction": sum(any(map(str.isalpha, token)) for token in tokens) / len(tokens),
        "stop_word_count": sum(word in tokens for word in STOP_WORDS),
    }


def compute_fineweb_reference(text):
    lines = list(filter(str.strip, text.split("\n")))
    return {
        "punctuated_line_fraction": sum(line[-1] in ".?!。" for line in lines) / len(lines),
        "short_line_fraction": sum(len(line) <= 12 for line in lines) / len(lines),
        "duplicate_line_character_fraction": len("".join(list_duplicates(lines))) / (len(text) - text.count("\n")),
        "newline_ratio": text.count("\n") / len(split_tokens(text)),
    }


def compute_c4_reference(text, needs_punctuation):
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if len(line.split()) >= 3 and max(map(len, line.split())) <= 75]
    lines = [re.sub(r"\[(\d*|edit|citation needed)\]", "", line) for line in lines]
    lines = [line for line in lines if not re.search("(?i)javascript|terms of use|use cookies", line)]
    lines = [line for line in lines if not needs_punctuation or re.search(r"[.?!\"'](?<!\.\.\.)$", line)]
    return "\n".join(lines).strip()


@given(TEXT_BATCHES)
@example([" ".join(map(str, [*range(140_000), *range(20)]))])  # The hash table grows.
def test_repetition_signals_equal_the_reference(texts):
    assert compute_signals("gopher_repetition", texts) == list(map(compute_repetition_reference, texts))


@given(TEXT_BATCHES)
def test_quality_signals_equal_the_reference(texts):
    signals = compute_signals("gopher_quality", texts, stop_words=STOP_WORDS)
    assert signals == list(map(compute_quality_reference, texts))


@given(TEXT_BATCHES)
def test_fineweb_signals_equal_the_reference(texts):
    assert compute_signals("fineweb", texts, short_line_length=12) == list(map(compute_fineweb_reference, texts))


@given(TEXT_BATCHES, st.booleans())
def test_c4_text_equals_the_reference(texts, needs_punctuation):
    step = load_step({"c4": {"terminal_punctuation": needs_punctuation, "max_word_length": 75, "min_sentences": None}})
    assert get_edited_texts(step, texts) == [compute_c4_reference(text, needs_punctuation) for text in texts]


@given(TEXT_BATCHES, st.sampled_from(["gopher_repetition", "gopher_quality", "c4", "fineweb"]))
def test_reason_depends_on_neither_the_action_nor_the_other_rows(texts, step_type):
    step, tag_step = load_step(step_type), load_step({step_type: {"action": "tag"}})
    assert [get_drop_reasons(step, [text])[0] for text in texts] == get_drop_reasons(tag_step, texts)
