import json

import pytest

from shardmill.common.errors import DataError
from tests.support.data import make_texts
from tests.support.project import run_reader_script

FIELDS = {"url": "string", "token_count": "int", "date": "string?"}


@pytest.fixture(autouse=True)
def fineweb_shards(project):
    """Three shards, of which the last has one more column."""
    for shard_index in range(3):
        rows = [
            {"text": text, "url": f"https://example.org/{shard_index}", "token_count": 3, "date": "2024"}
            for text in make_texts(10, shard_index)
        ]
        project.write_shard(
            f"{shard_index}.parquet", [{**row, "filter_reason": "spam"} for row in rows] if shard_index == 2 else rows
        )


@pytest.mark.parametrize("fields", [FIELDS, {}], ids=["declared", "undeclared"])
def test_extra_column_is_kept_and_reported(project, fields, caplog):
    release = project.build_release(schema={"fields": fields}, publish={"shard_size": "2kB"})
    assert release.manifest["drift"] == [{"source": "2.parquet", "field": "filter_reason", "change": "added"}]
    assert "2.parquet: added filter_reason" in caplog.text
    assert "filter_reason" in (release.path / "report.html").read_text()
    code = "import datasets, json, sys; print(json.dumps(datasets.load_dataset(sys.argv[1])['train'][:]['extra']))"
    extras = run_reader_script(code, release.path)
    assert [json.loads(extra or "{}").get("filter_reason") for extra in extras] == [None] * 20 + ["spam"] * 10


def test_exclude_drops_the_shard_and_counts_its_records(project):
    release = project.build_release(schema={"fields": FIELDS, "on_drift": "exclude"})
    assert release.counts == {"read": 30, "published": 20, "quarantined": 0, "dropped": {"drift": 10}}
    assert release.read_texts() == make_texts(10, 0) + make_texts(10, 1)


def test_fail_stops_the_run_before_any_shard_is_read(project):
    with pytest.raises(DataError, match=r"2\.parquet: its fields drift \(added filter_reason\)"):
        project.build_release(schema={"fields": FIELDS, "on_drift": "fail"})
    assert not project.store.exists()


def test_fail_detects_drift_that_starts_late_in_a_shard(project):
    (project.raw_directory / "2.parquet").unlink()
    record = {"text": "a" * 100, "url": "u", "token_count": 1}
    project.write_shard("2.jsonl", [record] * 2000 + [{**record, "late": 1}])
    with pytest.raises(DataError, match="added late"):
        project.build_release(schema={"fields": FIELDS, "on_drift": "fail"})


def test_missing_optional_field_is_null_and_does_not_fail_the_run(project):
    project.write_shard("2.parquet", [{"text": "a", "url": "u", "token_count": 1}])
    release = project.build_release(schema={"fields": FIELDS, "on_drift": "fail"})
    assert release.read_rows()[-1] == {"text": "a", "url": "u", "token_count": 1, "date": None, "extra": None}
    assert [(drift["field"], drift["change"]) for drift in release.manifest["drift"]] == [("date", "missing")]


def write_shards(project, fields_by_name, document_count=10):
    """Replaces the shards. Each letter of a shard's string is a field."""
    for path in project.raw_directory.iterdir():
        path.unlink()
    for index, (name, fields) in enumerate(fields_by_name.items()):
        texts = make_texts(document_count, index)
        project.write_shard(name, [{"text": text, **dict.fromkeys(fields, 1)} for text in texts])


def list_drift(release):
    return [tuple(drift.values()) for drift in release.manifest["drift"]]


@pytest.mark.parametrize("name", ["a.jsonl", "z.jsonl"])
@pytest.mark.parametrize(
    ("old_count", "fields", "expected"),
    [(1, "un", [("n", "added")]), (2, "un", [("n", "added")]), (2, "n", [("n", "added"), ("u", "missing")])],
)
def test_differing_shard_is_named_and_excluded_wherever_it_sorts(project, name, old_count, fields, expected):
    write_shards(project, {**{f"m{index}.jsonl": "u" for index in range(old_count)}, name: fields})
    release = project.build_release(schema={"on_drift": "exclude"})
    assert list_drift(release) == [(name, *change) for change in expected]
    assert release.read_texts() == [text for index in range(old_count) for text in make_texts(10, index)]
    assert release.counts["dropped"] == {"drift": 10}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_fail_and_check_name_the_new_shard_that_sorts_first(project, suffix):
    write_shards(project, {f"a.{suffix}": "un", f"b.{suffix}": "u", f"c.{suffix}": "u"})
    with pytest.raises(DataError, match=rf"a\.{suffix}: its fields drift \(added n\)") as error:
        project.build_release(schema={"on_drift": "fail"})
    assert f"b.{suffix}" not in str(error.value)
    lines = project.run_command("check", project.write_corpus_file()).stdout.splitlines()
    assert [line for line in lines if line.startswith("drift in")] == [
        f"drift in {project.raw_directory}/a.{suffix}: added n"
    ]


def test_drift_does_not_depend_on_earlier_releases(project):
    write_shards(project, {"b.jsonl": "u"})
    project.build_release()
    write_shards(project, {"b.jsonl": "u", "a.jsonl": "un", "c.jsonl": "un"})
    release, fresh = project.build_release(), project.build_release(store="other")
    assert release.version == fresh.version
    assert list_drift(release) == list_drift(fresh) == [("b.jsonl", "n", "missing")]


def test_held_out_shards_do_not_outnumber_train(project):
    write_shards(project, {"train.jsonl": "u", "val.jsonl": "", "test.jsonl": ""})
    uris = {"train": "raw/train.jsonl", "validation": "raw/val.jsonl", "test": "raw/test.jsonl"}
    release = project.build_release(source={"uri": uris})
    assert sorted(list_drift(release)) == [("test.jsonl", "u", "missing"), ("val.jsonl", "u", "missing")]


def test_exclude_fails_instead_of_keeping_only_a_small_shard(project):
    write_shards(project, {"a.jsonl": "u"})
    project.write_shard("b.jsonl", ["no fields"])
    with pytest.raises(DataError, match=r"a\.jsonl: .* would drop 10 of the 11 documents of train \(added u"):
        project.build_release(schema={"on_drift": "exclude"})
    assert project.build_release(schema={"on_drift": "exclude", "fields": {"u": "int?"}}).counts["published"] == 11
