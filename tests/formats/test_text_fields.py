"""`schema.text` as a path or a list, and `schema.template`."""

import json

import pytest

import shardmill
from shardmill.common.errors import DataError, UsageError
from shardmill.validation.inference import infer_corpus_file


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nested_text_is_read_and_never_goes_to_extra(project, name):
    path = project.write_shard(name, [{"doc": {"body": "one", "lang": "en"}}, {"doc": {"body": "two", "lang": "fr"}}])
    rows = project.build_release(schema={"text": "doc.body"}).read_rows()
    assert rows == [
        {"text": "one", "extra": '{"doc":{"lang":"en"}}'},
        {"text": "two", "extra": '{"doc":{"lang":"fr"}}'},
    ]
    assert [record["text"] for record in shardmill.read(path, text="doc.body")] == ["one", "two"]
    settings, release = project.build_inferred()
    assert settings["schema"] == {"text": "doc.body", "fields": {"doc": {"lang": "string"}}}
    assert release.read_rows()[0] == {"text": "one", "doc": {"lang": "en"}, "extra": None}


def test_literal_name_with_a_dot_takes_precedence(project):
    project.write_shard("a.jsonl", [{"doc.body": "literal", "doc": {"body": "nested"}}, {"doc": {"body": "b"}}])
    rows = project.build_release(schema={"text": "doc.body"}).read_rows()
    assert rows == [{"text": "literal", "extra": '{"doc":{"body":"nested"}}'}, {"text": "b", "extra": None}]


def test_text_is_removed_from_a_json_field_that_contains_it(project):
    project.write_shard("a.json", json.dumps({"doc": {"body": "a"}}, indent=2).encode())
    release = project.build_release(schema={"text": "doc.body", "fields": {"doc": "json"}})
    assert release.read_rows() == [{"text": "a", "doc": "{}", "extra": None}]


def test_first_alternative_with_text_is_used(project):
    records = [{"text": "a", "content": "x"}, {"text": None, "content": "b"}, {"text": " ", "doc": {"body": "c"}}]
    project.write_shard("a.jsonl", [*records, {"text": ""}, {"id": 1}, {"text": 5, "content": "x"}])
    release = project.build_release(schema={"text": ["text", "content", "doc.body"], "max_bad": "50%"})
    assert release.read_rows() == [{"text": text, "extra": None} for text in "abc"]
    assert release.counts["dropped"] == {"empty": 1}
    assert [(record["line"], record["detail"]) for record in release.read_quarantine()] == [
        (5, "`text or content or doc.body` is absent or null"),
        (6, "`text` is an int, not a string"),
    ]


def test_init_proposes_alternatives_but_not_metadata(project):
    project.write_shard("a.jsonl", [{"text": "one two", "url": "https://example.org/a"}] * 5 + [{"url": "https://b"}])
    project.write_shard("b.jsonl", [{"content": "three four", "url": "u"}] * 200)
    project.write_shard("a2.jsonl", [{"text": "one two", "url": "u"}] * 200)
    assert "text:\n  - text\n  - content\n  fields" in infer_corpus_file(str(project.raw_directory))


def test_template_joins_fields_and_keeps_only_declared_ones(project):
    records = [
        {"title": "T", "year": 2020, "doc": {"body": ["a", "b"]}, "id": 1},
        {"title": "", "year": "", "doc": {"body": " "}},
        {"year": 1, "doc": {"body": "no title"}},
    ]
    path = project.write_shard("a.jsonl", records)
    project.write_shard("b.txt", b"plain\n")
    template = "{{{title}}} {year}\n\n{doc.body}"
    release = project.build_release(schema={"template": template, "fields": {"title": "string?"}, "max_bad": "50%"})
    assert release.read_rows() == [
        {"text": "{T} 2020\n\na\n\nb", "title": "T", "extra": '{"id":1}'},
        {"text": "plain", "title": None, "extra": None},
    ]
    assert release.counts["dropped"] == {"empty": 1}
    assert [record["detail"] for record in release.read_quarantine()] == ["`title` is absent or null"]
    assert next(shardmill.read(path, template=template))["text"] == "{T} 2020\n\na\n\nb"


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("schema", [{"template": "{title} {bdy}"}, {"text": "body.bdy"}, {"text": ["x", "bdy"]}])
def test_misspelled_field_fails_the_plan(project, name, schema):
    project.write_shard(name, [{"title": "t", "body": "b"}] * 2)
    with pytest.raises(DataError, match=r"(?s)bdy`. Its fields are: body, title.*Nothing was downloaded"):
        project.build_release(schema=schema)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"template": r"{a}\n{b}"}, "only between double quotes"),
        ({"template": "{a"}, "unmatched brace"),
        ({"template": "{a!r}"}, "other than a field name"),
        ({"template": "title"}, "names no field"),
        ({"template": "{a}", "text": "b"}, "replaces `text`"),
        ({"text": []}, "text"),
        ({"encoding": "ansi-x"}, "not a Python text codec"),
        ({"encoding": "base64"}, "not a Python text codec"),
    ],
)
def test_invalid_settings_are_refused_by_a_run_and_by_read(project, schema, message):
    for call in (lambda: project.build_release(schema=schema), lambda: shardmill.read("raw", **schema)):
        with pytest.raises(UsageError, match=message):
            call()
