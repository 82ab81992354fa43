"""What a mixture draws from its sources."""

import re
from collections import Counter, defaultdict
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shardmill.common.errors import UsageError
from shardmill.pipeline.direct import run_direct
from tests.mixture.support import build_mixture, build_source, make_mix_settings, read_documents, shrink_memory
from tests.support.data import get_llama_style_directory, get_small_tokenizer_directory, make_texts
from tests.support.project import BuiltRelease, Project

TEXTS = {"web": make_texts(3000, 1), "code": make_texts(150, 2, max_words=200), "books": make_texts(5, 3, 3000)}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sources"))
    for name, texts in TEXTS.items():
        build_source(project, name, texts)
        build_source(project, f"plain-{name}", texts, tokenize=None, publish={"shard_size": "50kB"})
    return project


def open_source(project, name):
    partition = project.store / "releases" / name / "all"
    return BuiltRelease(partition / (partition / "LATEST").read_text().strip())


def count_tokens(project, name):
    return open_source(project, name).manifest["splits"]["train"]["tokens"]


@settings(max_examples=12)
@given(st.integers(1, 900_000), st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any), st.integers(0, 9))
def test_shares_are_met_within_one_document_with_even_repeats_and_the_sources_ids(sources, tokens, weights, seed):
    settings = {name: {"weight": weight, "max_repeats": 99} for name, weight in zip(TEXTS, weights, strict=True)}
    release, drawn = build_mixture(sources, tokens, settings, seed), defaultdict(list)
    for row, ids in zip(release.read_rows(), read_documents(release), strict=True):
        drawn[row["mix_source"]].append((row["text"], ids))
    for name, weight in zip(TEXTS, weights, strict=True):
        source_ids = dict(zip(TEXTS[name], read_documents(open_source(sources, name)), strict=True))
        assert all(source_ids[text] == ids for text, ids in drawn[name])
        lengths, counts = [len(ids) for _, ids in drawn[name]], Counter(text for text, _ in drawn[name])
        assert -1 < sum(lengths) - tokens * weight / sum(weights) < max(lengths, default=1)
        assert np.ptp([counts[text] for text in TEXTS[name]]) <= 1
        expected = {"weight": weight, "tokens": sum(lengths), "documents": len(lengths)}
        expected |= {"repeats": len(lengths) / len(TEXTS[name]), "versions": [open_source(sources, name).version]}
        assert expected.items() <= release.manifest["mix"][name].items()
    assert release.counts["read"] == release.counts["published"] == sum(map(len, drawn.values()))
    assert release.manifest["splits"]["train"]["tokens"] >= tokens
    assert release.manifest["splits"]["train"]["text_bytes"] == len("".join(release.read_texts()).encode())


def test_sample_is_uniform_and_follows_the_seed(sources):
    first, second = (build_mixture(sources, 100_000, {"web": 1}, seed).read_texts() for seed in (0, 1))
    assert stats.kstest([TEXTS["web"].index(text) / 3000 for text in first], "uniform").pvalue > 0.001
    assert len(set(first) & set(second)) == pytest.approx(len(first) * len(second) / 3000, rel=0.35)
    assert set(build_mixture(sources, 50_000, {"web": 1}).read_texts()) < set(first)


def test_repeats_are_shuffled_apart(sources):
    weights = {"code": {"weight": 1, "max_repeats": 2}}
    texts = build_mixture(sources, 2 * count_tokens(sources, "code"), weights).read_texts()
    distances = [np.ptp([index for index, other in enumerate(texts) if other == text]) for text in TEXTS["code"]]
    assert Counter(texts) == dict.fromkeys(TEXTS["code"], 2)
    assert np.mean(distances) == pytest.approx(len(texts) / 3, rel=0.2)


def test_without_shuffle_sources_and_passes_follow_each_other_in_files_of_similar_size(sources):
    weights = {"web": 1, "code": {"weight": 1, "max_repeats": 9}}
    release = build_mixture(sources, 300_000, weights, shuffle=False, publish={"shard_size": "50kB"})
    groups = groupby(release.read_rows(), lambda row: row["mix_source"])
    web, code = ([TEXTS[name].index(row["text"]) for row in rows] for name, rows in groups)
    pass_count = len(code) // 150
    assert web == sorted(web) and pass_count > 1
    assert code == [*range(150)] * pass_count + sorted(code[150 * pass_count :])
    tokens = [file["tokens"] for file in release.manifest["files"] if file["tokens"]]
    assert len(tokens) > 5 and max(tokens) < 1.5 * min(tokens)


@pytest.mark.parametrize("tokens", [30_000, 600_000])
def test_ids_that_are_retokenized_give_the_same_files_in_any_memory(sources, monkeypatch, tokens):
    weights = {name: {"weight": 1, "max_repeats": 99} for name in TEXTS}
    with monkeypatch.context() as patch:
        patch.setattr("shardmill.tokenization.encoder.Encoder.encode_texts", None)
        copied = build_mixture(sources, tokens, weights, shuffle={"seed": 3})
    shrink_memory(monkeypatch)
    plain = {name: source | {"release": f"store/releases/plain-{name}/all"} for name, source in weights.items()}
    encoded = build_mixture(sources, tokens, plain, shuffle={"seed": 3}, store="other")
    assert (encoded.read_rows(), read_documents(encoded)) == (copied.read_rows(), read_documents(copied))
    assert encoded.manifest["files"] == copied.manifest["files"]


def test_sample_does_not_depend_on_the_estimate_of_its_size(sources, monkeypatch):
    expected = build_mixture(sources, 90_000, {"web": 1})
    monkeypatch.setattr("shardmill.mixture.sampling.EXTRA_CANDIDATES", 0)
    monkeypatch.setattr("shardmill.mixture.counting.FileCounter.estimate_tokens", lambda *_: 10**12)
    actual = build_mixture(sources, 90_000, {"web": 1}, store="underestimated")
    assert (actual.manifest["files"], actual.manifest["mix"]) == (expected.manifest["files"], expected.manifest["mix"])


@pytest.mark.parametrize("options", [{"bos": True}, {"special_tokens": "parse"}, {"eos": "<s>"}, {"bos": False}])
def test_ids_of_other_tokenizer_settings_are_never_copied(project, options):
    texts = [f"{text}<|endoftext|>" for text in make_texts(30)]
    build_source(project, "other", texts, tokenize=get_llama_style_directory())
    build_source(project, "small", texts)
    tokenize = {"tokenizer": get_llama_style_directory(), **options}
    build_source(project, "expected", texts, tokenize=tokenize)
    expected = dict(zip(texts, read_documents(open_source(project, "expected")), strict=True))
    release = build_mixture(project, 3000, {"other": 1, "small": 1, "expected": 1}, tokenize=tokenize)
    assert read_documents(release) == [expected[text] for text in release.read_texts()]


@pytest.mark.parametrize(("name", "has_plan"), [("code", False), ("plain-code", True)])
def test_small_source_is_refused_with_the_max_repeats_that_suffices(sources, name, has_plan):
    available, store = count_tokens(sources, "code"), f"refused-{name}"
    needed = 3 * available + 1
    cause = f"mix.sources.{name}: has {available:,} tokens, and its share needs {needed:,}. Raise its max_repeats"
    with pytest.raises(UsageError, match=re.escape(f"{cause} from 2 to 4")):
        build_mixture(sources, 2 * needed, {"web": 1, name: {"weight": 1, "max_repeats": 2}}, store=store)
    assert (sources.directory / store / "work").exists() == has_plan
    assert not (sources.directory / store / "releases").exists()
    assert build_mixture(sources, needed, {name: {"weight": 1, "max_repeats": 4}}).counts["published"] == 451


@pytest.mark.parametrize("tokenize", [None, get_small_tokenizer_directory()], ids=["encoded", "copied"])
@pytest.mark.parametrize("tokens", [4000, 90_000])
def test_train_has_no_text_of_any_held_out_split_and_still_meets_its_shares(project, tokenize, tokens):
    web, code = make_texts(200, 1), make_texts(100, 2)
    build_source(project, "web", {"train": web, "validation": code[:50] + web[:9]}, tokenize=tokenize)
    build_source(project, "my-code", {"train": code, "test": web[100:]}, tokenize=tokenize)
    build_source(project, "unused", {"test": web[9:20]})
    weights = {name: {"weight": 1, "max_repeats": 99} for name in ("web", "my-code")}
    release = build_mixture(project, tokens, weights | {"unused": 0})
    assert set(release.read_texts()) <= {*web[20:100], *code[50:]}
    assert all(0 <= release.manifest["mix"][name]["tokens"] - tokens / 2 < 400 for name in weights)
    assert list(release.manifest["splits"]) == ["train", "validation_web", "test_my_code", "test_unused"]
    assert sorted(release.read_texts("test_my_code")) == sorted(web[100:])
    assert {row["mix_source"] for row in release.read_rows("validation_web")} == {"web"}
    assert release.counts["read"] - release.counts["published"] == release.counts["dropped"]["held_out"] > 0


def test_source_that_is_too_small_without_its_held_out_texts_is_refused(project):
    build_source(project, "web", {"train": ["a", "b", "c"], "test": ["a"]})
    with pytest.raises(UsageError, match="has 4 tokens that no held-out split has, and its share needs 6"):
        build_mixture(project, 6, {"web": 1})


def test_misleading_shares_get_warnings(sources, caplog):
    build_mixture(sources, 100, {"books": 1, "web": 1e-9, "again": {"release": "store/releases/web/all", "weight": 0}})
    for warning in ("books: contributes", "web: its share of mix.tokens is less than one", "several sources have web/"):
        assert warning in caplog.text


def test_max_repeats_is_not_suggested_above_its_limit(sources):
    with pytest.raises(UsageError, match=r"needs 1,000,000,000,000\. Lower its weight"):
        build_mixture(sources, "1T", {"books": 1})


def test_trial_keeps_the_weights_and_leaves_latest_alone(sources):
    weights = {"web": 3, "plain-code": {"weight": 1, "max_repeats": 9}}
    corpus_file = sources.write_corpus_file(**make_mix_settings(400_000, weights, name="tried"))
    release = BuiltRelease(run_direct(corpus_file, trial_records=200))
    assert 100 < release.counts["published"] < 300 and release.manifest["trial"] == 200
    assert release.manifest["mix"]["web"]["tokens"] / release.manifest["mix"]["plain-code"]["tokens"] == pytest.approx(
        3, 0.1
    )
    assert not (release.path.parent / "LATEST").exists()
