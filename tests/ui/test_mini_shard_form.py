"""What the mini_shard form may read and write."""

import json
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from shardmill.common.errors import UsageError
from tests.support.data import decompress_zstd, encode_jsonl, make_pile_records


@pytest.fixture
def submit_form(project, monkeypatch):
    from shardmill_airflow.operators.mini_shard import MiniShardOperator

    monkeypatch.setenv("SHARDMILL_CORPORA", str(project.directory))

    def submit_form(source, name="mini.jsonl.zst"):
        form = {"source": str(source), "records": 3, "name": name}
        context = {"params": form, "dag": SimpleNamespace(params=form), "dag_run": SimpleNamespace(conf=form)}
        MiniShardOperator(task_id="head").run_task(context)
        return decompress_zstd((project.store / "mini" / name).read_bytes())

    return submit_form


@pytest.mark.parametrize("pattern", ["raw", "raw/", "raw/*/*.jsonl", "raw/**/[ab].jsonl", "raw/{partition}/?.jsonl"])
def test_any_shard_of_a_corpus_is_a_source(project, submit_form, pattern):
    project.write_shard("2024/a.jsonl", make_pile_records(9))
    project.write_corpus_file(source={"uri": pattern, "max_files": 1})
    records = make_pile_records(9, 1)
    assert submit_form(project.write_shard("2024/b.jsonl", records)) == encode_jsonl(records[:3])


def test_corpus_name_resolves_to_its_first_training_shard(project, submit_form):
    project.write_shard("a.jsonl", make_pile_records(9))
    project.write_shard("b.jsonl", make_pile_records(9, 1))
    project.write_corpus_file(source={"uri": {"test": "raw/a.jsonl", "train": "raw/b.jsonl"}})
    assert submit_form("test") == encode_jsonl(make_pile_records(9, 1)[:3])


@pytest.mark.parametrize(
    "source", ["{}/private.jsonl", "{}/raw/../private.jsonl", "{}/raw/excluded.jsonl", "{}/raw/*", "test/../..", "raw"]
)
def test_file_that_no_corpus_lists_is_rejected(project, submit_form, source):
    for name in ("a.jsonl", "excluded.jsonl", "../private.jsonl"):
        project.write_shard(name, make_pile_records(9))
    project.write_corpus_file(source={"uri": "raw", "exclude": "excluded.*"})
    with pytest.raises(UsageError):
        submit_form(source.format(project.directory))
    assert not project.store.exists()


def test_mini_shard_is_replaced_until_a_corpus_reads_it(project, submit_form):
    shards = [project.write_shard(f"{index}.jsonl", make_pile_records(9, index)) for index in range(2)]
    project.write_corpus_file()
    submit_form(shards[0])
    expected = submit_form(shards[1])
    assert expected == encode_jsonl(make_pile_records(9, 1)[:3])
    (project.directory / "small.yaml").write_text("name: small\nsource: store/mini/*.zst\nstore: store\n")

    with pytest.raises(UsageError, match="is a shard of the corpus small"):
        submit_form(shards[0])
    assert decompress_zstd((project.store / "mini/mini.jsonl.zst").read_bytes()) == expected


@pytest.mark.parametrize("source", ["test", "test/2024", "{}/raw/a.jsonl"])
def test_error_in_the_corpus_file_is_reported(project, submit_form, source):
    project.write_shard("a.jsonl", make_pile_records(9))
    project.write_corpus_file(dedupe="exact")
    with pytest.raises(UsageError, match="dedupe: unknown key"):
        submit_form(source.format(project.directory))


@pytest.mark.parametrize(("source", "seed"), [("test", 2), ("{}", 2), ("{}::b/*", 1)])
def test_only_the_archive_members_that_the_corpus_selects_are_copied(project, submit_form, source, seed):
    with ZipFile(archive := project.raw_directory / "data.zip", "w") as writer:
        for index, name in enumerate("abc"):
            writer.writestr(f"{name}/0.jsonl", encode_jsonl(make_pile_records(9, index)))
    project.write_corpus_file(source={"uri": {"test": "raw/data.zip::b/*", "train": "raw/data.zip::c/*"}})
    copied = submit_form(source.format(archive))
    assert list(map(json.loads, copied.splitlines())) == make_pile_records(9, seed)[:3]
    with pytest.raises(UsageError, match="is not a shard"):
        submit_form(f"{archive}::a/*")
