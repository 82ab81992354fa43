"""Steps in a whole run: order, accounting, caching, and what a release may hold."""

import json

import duckdb
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.common.errors import DataError, SourceChangedError, UsageError
from tests.support.data import get_small_tokenizer_directory
from tests.support.pipeline import Run
from tests.support.project import Project

CLEANING_SOURCE = """
import pathlib

def strip_footer(texts):
    with pathlib.Path(__file__).with_name("calls").open("a") as log:
        log.write("." * len(texts))
    return [None if "spam" in text else text.removesuffix("FOOTER") for text in texts]

def score_length(texts):
    assert not any("spam" in text or "FOOTER" in text for text in texts)
    return list(map(len, texts))
"""
TRANSFORM = {"transform": "cleaning:strip_footer"}
BLOCKLIST = {"blocklist": {"words": ["casino"]}}
TEXTS = ["one", "casino night", "two FOOTER", "spam", "FOOTER", "two ", "write to ann@mail.ru", " ", "x", "casino spam"]


@pytest.fixture(autouse=True)
def project_files(project):
    project.write_shard("a.jsonl", TEXTS[:4])
    project.write_shard("b.jsonl", TEXTS[4:])
    (project.directory / "cleaning.py").write_text(CLEANING_SOURCE)


def count_transformed_texts(project):
    return len((project.directory / "calls").read_text())


def test_every_record_is_counted_under_the_first_rule_that_it_fails(project):
    release = project.build_release(
        steps=[BLOCKLIST, TRANSFORM, "redact"],
        scorers={"length": "cleaning:score_length"},
        where={"long_enough": "text_bytes > 1", "unused": "length > 1"},
        dedup="exact",
    )
    first, second, redacted = release.read_texts()
    assert (first, second) == ("one", "two ") and redacted.startswith("write to ") and "mail.ru" not in redacted
    dropped = {"empty": 2, "filter": 3, "where": 1, "duplicate": 1}
    assert release.counts == {"read": 10, "published": 3, "quarantined": 0, "dropped": dropped}
    by_rule = {"blocklist": {"words": 2}, "transform": {"dropped": 1}, "where": {"long_enough": 1}}
    assert release.manifest["dropped_by_rule"] == by_rule
    assert release.manifest["edited_by_step"] == {"transform": 1, "redact": 1}
    assert release.manifest["emptied_by_step"] == {"transform": 1}
    assert count_transformed_texts(project) == 7
    report = (release.path / "report.html").read_text()
    labels = ["empty text", "blocklist.words", "transform.dropped", "left blank by transform", "where.long_enough"]
    assert sorted(labels, key=report.index) == labels


def test_release_equals_that_of_the_same_text_edited_beforehand(project, tmp_path_factory):
    texts = [f"document {index} " for index in range(200)]
    common = {"splits": {"test": "30%"}, "tokenize": get_small_tokenizer_directory(), "source": "raw/c.jsonl"}
    project.write_shard("c.jsonl", [text + "FOOTER" * (index % 2) for index, text in enumerate(texts)])
    (reference := Project(tmp_path_factory.mktemp("reference"))).write_shard("c.jsonl", texts)
    release, expected = project.build_release(steps=[TRANSFORM], **common), reference.build_release(**common)
    assert release.manifest["splits"] == expected.manifest["splits"]
    assert release.read_rows("test") == expected.read_rows("test")
    path = "megatron/train/00000.bin"
    assert (release.path / path).read_bytes() == (expected.path / path).read_bytes()


def test_editing_a_step_or_its_file_redoes_only_that_step_and_later_ones(project):
    steps, versions = [TRANSFORM, {"blocklist": {"words": "words.txt"}}], set()
    for word in ("casino", "one"):
        (project.directory / "words.txt").write_text(word)
        before = project.list_work_files() if versions else None
        release = project.build_release(steps=steps)
        assert not any(word in text for text in release.read_texts())
        versions.add(release.version)
    assert project.list_rewritten_kinds(before) == {"curated", "selections", "minis"}
    assert len(versions) == 2 and count_transformed_texts(project) == 9
    before = project.list_work_files()
    project.build_release(steps=steps, where="text_bytes > 1")
    assert "curated" not in project.list_rewritten_kinds(before)


def test_version_depends_on_neither_location_nor_defaults(project, tmp_path_factory):
    versions = set()
    other = Project(tmp_path_factory.mktemp("other"))
    for member, defaults in ((project, {}), (other, {"action": "drop"})):
        member.write_shard("a.jsonl", TEXTS)
        (member.directory / "words.txt").write_text("casino")
        steps = [{"blocklist": {"words": "words.txt", **defaults}}]
        versions.add(member.build_release(source="raw/a.jsonl", steps=steps).version)
    assert len(versions) == 1
    assert project.build_release(steps=[]).version == project.build_release().version


def test_file_edited_after_the_plan_stops_the_run(project):
    (project.directory / "words.txt").write_text("casino")
    run = Run(project, steps=[{"blocklist": {"words": "words.txt"}}])
    (project.directory / "words.txt").write_text("night!")
    with pytest.raises(SourceChangedError, match=r"words\.txt"):
        run.publish_release()


def test_separate_tasks_give_the_same_release_as_one_process(project, tmp_path_factory):
    run = Run(project, steps=[BLOCKLIST, "redact"], store=str(tmp_path_factory.mktemp("store")))
    assert len(run.run_task("inventory").items) == 2
    for index in (1, 0):
        run.run_task("curate", slice(index, index + 1))
    release, expected = run.publish_release(), project.build_release(steps=[BLOCKLIST, "redact"])
    assert release.manifest | {"created": None} == expected.manifest | {"created": None}


def test_tag_drops_and_edits_nothing_and_is_available_to_where_and_subset(project):
    steps = [{"gopher_quality": {"action": "tag", "name": "quality"}}, {"c4": {"action": "tag"}}]
    release = project.build_release(steps=steps, publish={"formats": "jsonl"})
    assert release.read_texts() == [text for text in TEXTS if text.strip()]
    assert release.manifest["dropped_by_rule"] == release.manifest["edited_by_step"] == {}
    query = f"SELECT quality.word_count, quality.reason FROM '{release.path}/jsonl/train/00000.jsonl.zst' LIMIT 2"
    assert duckdb.sql(query).fetchall() == [(1, "min_words"), (2, "min_words")]
    assert project.build_release(steps=steps, where="quality.word_count > 2").read_texts() == [TEXTS[6]]
    subset = {"method": "top", "by": "quality.word_count", "documents": 1}
    assert project.build_release(steps=steps, subset=subset).read_texts() == [TEXTS[6]]
    steps = [{"blocklist": {"words": ["casino"], "action": "tag"}}]
    texts = project.build_release(steps=steps, where="blocklist.reason IS NOT NULL").read_texts()
    assert texts == ["casino night", "casino spam"]


@pytest.mark.parametrize("action", ["drop", "tag"])
def test_steps_apply_to_held_out_splits_except_decontaminate(project, action):
    question = "how many legs do three spiders and two ants have in total"
    for name in ("a.jsonl", "b.jsonl"):
        project.write_shard(name, [question, "casino", "other"])
    (project.directory / "eval.jsonl").write_text(f'{{"question": "{question}"}}\n{{"question": "too short"}}\n')
    steps = [BLOCKLIST, {"decontaminate": {"against": "eval.jsonl", "text": "question", "action": action}}]
    release = project.build_release(source={"uri": {"train": "raw/a.jsonl", "test": "raw/b.jsonl"}}, steps=steps)
    assert release.read_texts("test") == [question, "other"]
    assert release.read_texts() == [question] * (action == "tag") + ["other"]
    assert len({pq.read_schema(file) for file in release.path.glob("text/*/*.parquet")}) == 1
    step = release.manifest["steps"][1]
    assert (step["files"], step["counters"]) == ({"eval.jsonl": {"items": 2, "too_short": 1}}, {"eval.jsonl": 1})
    assert "too short to match" in (release.path / "report.html").read_text()


def test_decontaminate_matches_an_item_whose_address_an_earlier_step_redacted(project):
    question = "Which subnet mask does the host 93.184.216.34 need to reach its gateway?"
    project.write_shard("c.jsonl", [f"Quiz: {question}", "other"])
    (project.directory / "eval.txt").write_text(question)
    steps = ["redact", {"decontaminate": {"against": "eval.txt"}}]
    assert project.build_release(source="raw/c.jsonl", steps=steps).read_texts() == ["other"]


def test_version_does_not_depend_on_the_name_of_the_corpus_directory(tmp_path):
    versions = set()
    (tmp_path / "shared").mkdir()
    for project in (Project(tmp_path / "first"), Project(tmp_path / "second")):
        project.write_shard("a.jsonl", ["text"])
        for path in (paths := [project.directory / "a.txt", tmp_path / "shared/b.txt"]):
            path.write_text("one two three four five six seven eight")
        versions.add(project.build_release(steps=[{"decontaminate": {"against": list(map(str, paths))}}]).version)
    assert len(versions) == 1


def test_release_holds_no_dropped_or_unredacted_text(project):
    records = [
        {"text": "casino SECRET", "title": "SECRET title", "user": "1"},
        {"text": "blocked", "title": "t", "user": "SECRET@mail.ru"},
        {"text": "SECRET@mail.ru", "title": "t", "user": "2", "SECRET@mail.ru": {"to": ["SECRET@mail.ru"]}},
        {"text": "SECRET is too long for where " * 9, "title": "SECRET too", "user": "3"},
    ]
    project.write_shard("c.jsonl", records)
    expectation = {"type": "expect_column_distinct_values_to_contain_set", "column": "title", "value_set": ["t"]}
    release = project.build_release(
        source="raw/c.jsonl",
        schema={"fields": {"title": "string", "user": "string"}, "expectations": [expectation]},
        steps=[BLOCKLIST, {"blocklist": {"name": "users", "field": "user", "values": ["SECRET@mail.ru"]}}, "redact"],
        where="text_bytes < 100",
    )
    assert len(rows := release.read_rows()) == 1 and "SECRET" not in json.dumps(rows)
    for name in ("manifest.json", "report.html", "README.md"):
        content = (release.path / name).read_text()
        assert "SECRET" not in content and str(project.directory) not in content
    assert "not redacted: title, user" in (release.path / "report.html").read_text()
    samples = (project.store / release.manifest["samples"]).read_text()
    assert '"signals":{"user":"email@example.com"}' in samples
    assert "casino SECRET" in samples and "@mail.ru" not in samples


def test_step_that_keeps_nothing_fails_with_the_counts_per_rule(project):
    with pytest.raises(DataError, match=r"(?s)`gopher_quality` keeps none of the 7 .*2 words\n.*quality: 7 min_words"):
        project.build_release(steps=[BLOCKLIST, "gopher_quality", "redact"])
    assert not (project.store / "releases").exists()
    with pytest.raises(DataError, match=r"1 a, 8 b.* keeps no document"):
        project.build_release(where={"a": "text_bytes > 1", "b": "false"})


def test_step_that_keeps_only_held_out_documents_fails(project):
    project.write_shard("a.jsonl", ["casino"])
    with pytest.raises(DataError, match="keeps none of the 1 documents of train"):
        project.build_release(source={"uri": {"train": "raw/a.jsonl", "test": "raw/b.jsonl"}}, steps=[BLOCKLIST])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"steps": ["gopher_qualty"]}, "line 6: steps.0: `gopher_qualty` is not a step. Did you mean `gopher_quality`"),
        ({"steps": [{"gopher_quality": {"min_word": 5}}]}, "min_word: unknown key. Did you mean `min_words`"),
        ({"steps": [{"gopher_quality": None, "min_words": 5}]}, "indent its settings"),
        ({"steps": {"c4": None}}, "must be a list"),
        ({"steps": ["c4", "c4"]}, "an earlier step is named `c4` too"),
        ({"steps": [{"c4": {"name": "where"}}]}, "a reason in counts.dropped"),
        ({"steps": [{"c4": {"name": "Extra", "action": "tag"}}]}, "already a column `Extra`"),
        ({"steps": [{"c4": {"action": "tag"}}], "schema": {"fields": {"c4": "int"}}}, "already a column `c4`"),
        ({"steps": [{"c4": {"action": "tag"}}], "scorers": {"c4": "a:b"}}, "scorers.c4: there is already a column"),
        ({"steps": [{"redact": {"action": "tag"}}]}, "action: unknown key"),
        ({"steps": [{"blocklist": {"words": "missing.txt"}}]}, r"steps.blocklist: .*missing\.txt"),
        ({"steps": [{"blocklist": {"words": "https://a.invalid/w?sig=SECRET"}}]}, "(?!.*SECRET).*URL with a query"),
        ({"steps": ["c4"], "where": {"clean": "c4.reason IS NULL"}}, "where.clean: "),
        ({"where": {"a": "text_bytes", "b": "random() > 0"}}, "(?s)where.a: has the type.*where.b: cannot use"),
        ({"steps": ["c4"], "where": "c4.sentence_count > 1"}, "a filter with `action: tag`"),
        ({"steps": [{"language": {"action": "tag"}}], "where": "language = 'en'"}, "compare one of language.language"),
        ({"steps": [{"c4": {"action": "tag"}}], "where": "c4.reason != 'x'"}, "Use IS DISTINCT FROM"),
        ({"where": {"a": "true", "'b')": None}}, "contains a comma"),
        ({"publish": {"provenance": True}, "scorers": {"provenance": "a:b"}}, "already a column `provenance`"),
    ],
)
def test_invalid_setting_is_refused_at_plan_time(project, values, message):
    with pytest.raises(UsageError, match=message):
        project.build_release(**values)
    assert not project.store.exists()


def test_later_where_rule_sees_only_the_rows_that_passed(project):
    project.write_shard("c.jsonl", [{"text": value, "year": value} for value in ("2020", "unknown", "1999")])
    where = {"numeric": "year ~ '[0-9]+'", "recent": "year::INT > 2000"}
    release = project.build_release(source="raw/c.jsonl", schema={"fields": {"year": "string"}}, where=where)
    assert release.manifest["dropped_by_rule"] == {"where": {"numeric": 1, "recent": 1}}


def test_provenance_names_the_shard_and_line_and_follows_a_rename(project):
    project.write_shard("nested/c.parquet", [{"text": "casino"}, {"text": "last"}])
    values = {"steps": [BLOCKLIST], "publish": {"provenance": True}}
    first = project.build_release(**values)
    locations = {row["text"]: tuple(row["provenance"].values()) for row in first.read_rows()}
    assert [locations[text] for text in ("spam", "x", "last")] == [
        ("a.jsonl", 4),
        ("b.jsonl", 5),
        ("nested/c.parquet", 2),
    ]
    (project.raw_directory / "a.jsonl").rename(project.raw_directory / "a0.jsonl")
    second = project.build_release(**values)
    assert second.version != first.version and second.read_rows()[0]["provenance"]["uri"] == "a0.jsonl"
    assert project.build_release(**values, source="ra*").read_rows()[0]["provenance"]["uri"] == "raw/a0.jsonl"


@settings(max_examples=8)
@given(st.lists(st.sampled_from(["a", "b\r\nc", "casino", "\x00", "e\u0301", "é"]), max_size=30), st.integers(1, 3))
def test_result_does_not_depend_on_batches_or_threads(tmp_path_factory, texts, thread_count):
    (project := Project(tmp_path_factory.mktemp("batches"))).write_shard("a.jsonl", ["a", *texts])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDMILL_THREADS", str(thread_count))
        patch.setattr("shardmill.stages.parts.BLOCK_BYTES", 20)
        patch.setattr("shardmill.stages.parts.MAX_PART_RECORDS", 9)
        patch.setattr("shardmill.stages.curate.BATCH_BYTES", 2)
        release = project.build_release(steps=["normalize", BLOCKLIST], dedup="exact")
    results = {"a": "a", "b\r\nc": "b\nc", "e\u0301": "é", "é": "é"}
    assert release.read_texts() == list(dict.fromkeys(results[text] for text in ["a", *texts] if text in results))
    assert release.counts["dropped"].get("filter", 0) == texts.count("casino")
    assert release.counts["dropped"].get("empty", 0) == texts.count("\x00")
