"""A valid corpus file parses to the intended values; an invalid one is reported with the line and the cause."""

import re

import pytest

from shardmill.common.errors import UsageError
from shardmill.config.corpus_file import load_corpus
from shardmill.config.environment import list_corpus_files

BASE_YAML = "name: a\nsource:\n  uri: raw\n"


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(text):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_corpus(tmp_path / "c.yaml")

    return write_and_load


@pytest.mark.parametrize("literal", ["5%", "5 %", "0.05", ".05", "'5%'", "5e-2", "5.0%"])
def test_fraction_formats_parse_to_the_same_value(load_yaml, literal):
    assert load_yaml(f"{BASE_YAML}splits:\n  validation: {literal}").splits == {"validation": 0.05}


@pytest.mark.parametrize(
    "literal", ["10M", "10m", "10 M", "10_000_000", "10,000,000", "10 000 000", "1e7", "0.01B", "10 million"]
)
def test_count_formats_parse_to_the_same_value(load_yaml, literal):
    assert load_yaml(f"{BASE_YAML}subset:\n  documents: {literal}").subset.documents == 10**7


@pytest.mark.parametrize(
    ("literal", "size"),
    [("2 GB", 2 * 10**9), ("2gb", 2 * 10**9), ("2G", 2 * 10**9), ("1.5GiB", 3 * 2**29), ("0100", 100)],
)
def test_size_units_parse_to_bytes(load_yaml, literal, size):
    assert load_yaml(f"{BASE_YAML}  max_bytes: {literal}").source.max_bytes == size


@pytest.mark.parametrize("name", ["2024", "no", "2024.10", "010", "1e3", "2024-01-01", "null", "true"])
def test_name_is_not_implicitly_typed(load_yaml, name):
    assert load_yaml(f"name: {name}\nsource: {{uri: raw}}").name == name


def test_expectation_arguments_are_typed_but_no_stays_a_string(load_yaml):
    text = (
        "schema:\n  expectations:\n    - {type: t, value_set: [no, en, '1', 2, 1e3, 01], mostly: 99%, strict_min: true}"
    )
    expected = {"type": "t", "value_set": ["no", "en", "1", 2, 1000.0, "01"], "mostly": 0.99, "strict_min": True}
    assert load_yaml(BASE_YAML + text).schema_.expectations == [expected]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + BASE_YAML.replace("\n", "\r\n").encode(),
        BASE_YAML.encode("utf-16"),
        "---\nname:\ta  \nsource:\n    uri: ./raw/   # here\nschema:\nwhere:\n---\n",
        '{"name": "a", "source": {"uri": ["raw"]}}',
    ],
)
def test_encoding_and_syntax_variants_load_the_same_corpus(load_yaml, text):
    assert load_yaml(text) == load_yaml(BASE_YAML)


def test_relative_paths_resolve_against_the_corpus_file_directory(load_yaml, tmp_path):
    corpus = load_yaml(f"{BASE_YAML}store: out")
    assert (corpus.source.patterns, corpus.store) == ([str(tmp_path / "raw")], str(tmp_path / "out"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nsource:\n\turi: raw", "line 3: .*tab"),
        ("name: a\nsource:\n  uri: *.jsonl", "line 3: .*in quotes"),
        ("name: a\nsource:\n  uri: gs://bucket/a", "line 3: .*unknown scheme"),
        ("name: a\nsource:\n  uri: “raw”", "line 3: .*curly quotes"),
        ("name: a\nsource:\nuri: raw", "line 3: uri: unknown key. It belongs indented under `source:`"),
        ("name:\xa0a\nsource:\n  uri: raw", "line 1: .*non-breaking space"),
        (f"```yaml\n{BASE_YAML}```", "line 1: .*Markdown fence"),
        (BASE_YAML + "  conn_id: hf_" + "a" * 34, "line 4: source.conn_id: must be the name of an Airflow connection"),
        (
            BASE_YAML + "schema: {fields: {ID: int, id: int}}",
            "line 4: schema.fields.id: SQL treats it as equal to `ID`",
        ),
        ("name: a", "source: required"),
        ("name: ../a\nsource: raw", "line 1: name: .*letters"),
        (BASE_YAML + "tokenise: x", "line 4: tokenise: unknown key. Did you mean `tokenize`"),
        (BASE_YAML + "  max_file: 1", "line 4: source.max_file: unknown key. Did you mean `max_files`"),
        (BASE_YAML + "  where: a > 1", "line 4: .*top level"),
        (BASE_YAML + "name: b", "line 4: name: duplicate key"),
        (BASE_YAML + "dedup: exakt", "line 4: .*Did you mean `exact`"),
        (BASE_YAML + "splits:\n  test: 5", "line 5: splits.test: .*write 5%"),
        (BASE_YAML + "splits:\n  test: 0,05", "line 5: .*cannot be parsed"),
        (BASE_YAML + "splits: {train: 80%, test: 5%}", "line 4: .*add up"),
        (BASE_YAML + "subset:\n  documents: 1.000", "line 5: .*ambiguous or not an integer"),
        (BASE_YAML + "subset:\n  documents: 1,5M", "line 5: .*cannot be parsed"),
        (BASE_YAML + "subset:\n  documents: 0", "line 5: .*greater than 0"),
        (BASE_YAML + "subset:\n  documents: 5\n  bytes: 5", "line 4: .*exactly one"),
        (BASE_YAML + "subset:\n  documents: 5\n  by: x", "line 6: .*only for `method: stratified` or `top`"),
        (BASE_YAML + "subset: {tokens: 5}", "line 4: .*needs tokenize.tokenizer"),
        (BASE_YAML + "subset: {documents: 5, method: top, by: text_byte}", "Did you mean `text_bytes`"),
        (
            BASE_YAML + "schema:\n  fields:\n    meta:\n      a: str",
            "line 7: schema.fields.meta.a: .*Did you mean `string`",
        ),
        (BASE_YAML + "schema:\n  fields:\n    extra: string", "line 6: .*column of this name"),
        (BASE_YAML + "where: a\n  b: c", "line 5: not valid YAML"),
        (BASE_YAML + "x: &x [*x]", "refer to themselves"),
        (BASE_YAML + "x: " + "[" * 100_000, "nesting depth"),
        (BASE_YAML.encode() + b"# caf\xe9\n", "line 4: not UTF-8"),
        ("", "0 YAML documents, and needs one"),
        ("name:a", "space after each colon"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_error_is_reported_with_its_line_number(load_yaml, text, message):
    with pytest.raises(UsageError, match=message):
        load_yaml(text)


def test_bundled_files_load_and_set_max_bytes():
    corpora = {file.stem: load_corpus(file) for file in list_corpus_files()}
    assert set(corpora) == {"demo", "pile", "fineweb", "fineweb-edu", "fineweb-recipe", "c4"}
    assert all(
        name == corpus.name and "max_bytes" in corpus.source.model_fields_set for name, corpus in corpora.items()
    )


def test_all_errors_are_reported_in_line_order(load_yaml):
    lines = [
        *("name: a", "source:", "  uri: raw", "  max_file: 1", "  seeed:"),
        *("schema:", "  fields:", "    a: str", "    b: integer", "    extra: int"),
        *("dedup: exakt", "dedup: exakt", "splits: {train: 80%, test: 5%}", "subset: {tokens: 5}", "tokenise: gpt2"),
    ]
    with pytest.raises(UsageError) as exc_info:
        load_yaml("\n".join(lines))
    line_numbers = [int(number) for number in re.findall(r", line (\d+):", str(exc_info.value))]
    assert line_numbers == [4, 5, 8, 9, 10, 12, 12, 13, 14, 15]


@pytest.mark.parametrize("tokenize", [None, "./missing"])
def test_plan_time_errors_are_reported_together(project, tokenize):
    project.write_shard("a.jsonl", ["a"])
    expectations = [{"type": "expect_column_values_to_be_null", "column": name} for name in ("x", "y")]
    with pytest.raises(UsageError, match=r"(?s)where: .*entry 1.*entry 2") as exc_info:
        project.build_release(where="nothing > 1", schema={"expectations": expectations}, tokenize=tokenize)
    assert ("tokenize.tokenizer" in str(exc_info.value)) == bool(tokenize)
