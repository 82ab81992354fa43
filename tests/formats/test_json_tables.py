"""A JSON object that contains a table is rejected with its layout, and never read as one document."""

import json

import pandas as pd
import pytest

import shardmill
from shardmill.common.errors import DataError
from shardmill.validation.inference import infer_corpus_file

FRAME = pd.DataFrame({"text": ["a", "b"], "id": [1, 2]})
TABLES = {
    "wrapped": ({"version": "1.1", "data": FRAME.to_dict("records")}, "records under `data`"),
    "splits": ({"train": FRAME.to_dict("records"), "test": FRAME.to_dict("records")}, "records under `test, train`"),
    "columns": (FRAME.to_dict("list"), "a column under each key"),
    "columns and a legend": ({"text": list("abc"), "id": [1, 2, 3], "labels": ["x", "y"]}, "a column under each key"),
    "nested": ({"took": 1, "hits": {"hits": FRAME.to_dict("records")}}, "records under `hits`, inside `hits`"),
    "one column": ({"text": ["a", "b"]}, "a column under each key"),
    "other columns": ({"content": ["a", "b"], "id": [1, 2]}, "a column under each key"),
    "pandas columns": (json.loads(FRAME.to_json()), "a column under each key"),
    "pandas one column": ({"text": {"0": "a", "1": "b"}}, "a column under each key"),
    "pandas index": (json.loads(FRAME.to_json(orient="index")), "a key for each record"),
    "pandas split": (json.loads(FRAME.to_json(orient="split")), "rows under `data`"),
    "pandas table": (json.loads(FRAME.to_json(orient="table")), "records under `data`"),
    "texts by id": ({f"id{index}": "a" for index in range(100)}, "a key for each record"),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", TABLES)
def test_run_read_and_init_report_the_table_layout(project, name, indent):
    table, layout = TABLES[name]
    path = project.write_shard("a.json", json.dumps(table, indent=indent).encode() + b"\n\n")
    readers = (project.build_release, lambda: list(shardmill.read(path)), lambda: infer_corpus_file(str(path)))
    for read_file in readers:
        with pytest.raises(DataError, match=f"contains a table, with .*{layout}.*jq -c"):
            read_file()


@pytest.mark.parametrize("indent", [None, 2])
def test_layout_of_an_oversized_table_is_reported(project, monkeypatch, indent):
    for module in ("lines", "jsonl"):
        monkeypatch.setattr(f"shardmill.formats.{module}.MAX_RECORD_BYTES", 1_500_000)
    path = project.write_shard("a.json", json.dumps({"data": [{"text": "a" * 100}] * 30_000}, indent=indent).encode())
    with pytest.raises(DataError, match="records under `data`"):
        list(shardmill.read(path))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"text": "a", "comments": [{"text": "b"}, {"text": "c"}]}', ["a"]),
        ('{"title": "t", "url": "u", "text": ["a", "b"], "authors": ["x", "y"]}', ["a\n\nb"]),
        ('[{"text": ["a", "b"], "id": [1, 2]}]', ["a\n\nb"]),
        ('{"text": ["a", "b"]}\n\n{"text": ["c", "d"]}', ["a\n\nb", "c\n\nd"]),
    ],
)
def test_documents_with_lists_are_not_tables(project, content, expected):
    project.write_shard("a.json", content.encode())
    assert project.build_release().read_texts() == expected
