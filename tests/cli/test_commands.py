"""The `shardmill` command, run as a subprocess."""

import json
import os
import pty
import subprocess
from functools import partial

import pytest
import yaml

from shardmill.pipeline.direct import run_direct
from tests.support.data import PILE_FIELDS, encode_jsonl, get_tokenizer_directory, make_pile_records, make_writable
from tests.support.project import COMMAND, BuiltRelease

RECORDS = make_pile_records(200)


def test_run_prints_only_the_location_and_leaves_no_temporary_file(project):
    project.write_shard("a.jsonl", encode_jsonl(RECORDS) + b"oops\n")
    temporary, scratch = project.directory / "tmp", project.directory / "scratch"
    temporary.mkdir()
    initial_mtime = temporary.stat().st_mtime_ns
    corpus = project.write_corpus_file(tokenize=get_tokenizer_directory())
    result = project.run_command(
        "run", corpus, "--direct", env={"TMPDIR": str(temporary), "SHARDMILL_SCRATCH": str(scratch)}
    )
    assert BuiltRelease(result.stdout.removesuffix("\n")).counts["published"] == 200
    assert f"1 of a.jsonl, in {project.store}/quarantine/" in result.stderr
    assert temporary.stat().st_mtime_ns == initial_mtime
    assert list(scratch.iterdir()) == []


def test_run_draws_progress_bars_on_a_terminal(project):
    project.write_shard("a.jsonl", RECORDS)
    controller, terminal = pty.openpty()
    command = [COMMAND, "run", project.write_corpus_file(), "--direct"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"}):
        os.close(terminal)  # Otherwise the read would block forever if the command failed.
        screen = b""
        while b"/report.html" not in screen:
            screen += os.read(controller, 65536)
    os.close(controller)
    assert "━" in screen.decode(errors="replace")


def test_partition_is_substituted_into_the_pattern_and_the_release_path(project):
    project.write_shard("2024-10/a.jsonl", RECORDS)
    corpus = project.write_corpus_file(source={"uri": "raw/{partition}/*.jsonl"})
    run_corpus = partial(project.run_command, "run", corpus, "--direct")
    assert "/releases/test/2024-10/" in run_corpus("--partition", "2024-10").stdout
    assert "--partition" in run_corpus(expected_status=2).stderr
    assert "not a partition name" in run_corpus("--partition", "..", expected_status=2).stderr
    assert "2024-11 does not exist" in run_corpus("--partition", "2024-11", expected_status=1).stderr


def test_show_head_and_verify_accept_a_release(project):
    project.write_shard("a.jsonl", RECORDS)
    release = project.build_release(schema=PILE_FIELDS, tokenize=get_tokenizer_directory())
    partition = release.path.parent
    assert "200 documents" in project.run_command("show", partition).stdout
    lines = project.run_command("head", partition, "-n", 2).stdout.splitlines()
    assert list(map(json.loads, lines)) == release.read_rows()[:2]
    project.run_command("verify", partition)

    tokens = release.path / "megatron/train/00000.bin"
    make_writable(tokens).write_bytes(tokens.read_bytes()[::-1])
    (release.path / "megatron/train/00000.idx").unlink()
    (release.path / "text/train/stray.parquet").touch()
    message = project.run_command("verify", release.path, expected_status=1).stderr
    assert all(cause in message for cause in ("00000.bin: its SHA-256", "00000.idx: missing", "stray.parquet: not in"))


def test_head_shows_records_with_any_fields(project):
    result = project.run_command("head", project.write_shard("a.jsonl.zst", [{"content": "é"}] * 20), "-n", 2)
    assert result.stdout == '{"content":"é"}\n' * 2


def test_init_prints_a_runnable_corpus_file(project):
    records = [
        {"content": record["text"], "id": index, "w": index or 0.5, "meta": {"set": "a", "tags": [1]}}
        for index, record in enumerate(RECORDS)
    ]
    project.write_shard("train/0.jsonl.zst", records)
    project.write_shard("val.parquet", [{**records[0], "note": "x"}])
    project.corpus_file.write_text(project.run_command("init", "raw").stdout)
    fields = {"id": "int", "w": "float", "meta": {"set": "string", "tags": "json"}, "note": "string?"}
    assert yaml.safe_load(project.corpus_file.read_text())["schema"] == {"text": "content", "fields": fields}
    release = BuiltRelease(run_direct(project.corpus_file))
    assert (len(release.read_texts("train")), len(release.read_texts("validation"))) == (200, 1)


def test_init_lists_alternative_text_fields_and_rejects_a_shard_without_one(project):
    for index in range(40):
        project.write_shard(f"{index:02}.jsonl", [{"content" if index == 22 else "text": "some words", "id": "a"}])
    assert "text:\n  - text\n  - content\n" in project.run_command("init", "raw").stdout
    project.write_shard("23.jsonl", [{"id": "a"}])
    message = project.run_command("init", "raw", expected_status=1).stderr
    assert "different text fields" in message and "`content` in 22.jsonl; `id` in 23.jsonl" in message


def test_init_accepts_plain_text_mixed_with_records(project):
    project.write_shard("a.jsonl", [{"content": "a", "id": 1}])
    project.write_shard("b.txt", b"a much longer line\n")
    project.corpus_file.write_text(project.run_command("init", "raw").stdout)
    assert "are valid" in project.run_command("check", project.corpus_file).stdout


def test_errors_in_keys_and_in_conditions_are_listed_together(project):
    expectation = {"type": "expect_column_values_to_be_null", "column": "nope", "severity": "Warning"}
    corpus = project.write_corpus_file(dedupe="exact", where="qq > 1", schema={"expectations": [expectation]})
    lines = project.run_command("check", corpus, expected_status=2).stderr.splitlines()
    assert [cause in line for cause, line in zip(["dedupe", "qq", "`nope`"], lines, strict=True)] == [True] * 3


def test_check_lists_size_drift_and_every_invalid_shard_and_writes_nothing(project):
    project.write_shard("a.jsonl.zst", RECORDS)
    project.write_shard("b.parquet", [{**RECORDS[0], "filter_reason": "x"}])
    corpus = project.write_corpus_file(schema=PILE_FIELDS)
    listing = project.run_command("check", corpus).stdout
    assert "2 shards" in listing and "b.parquet: added filter_reason" in listing
    project.write_shard("c.jsonl", b"<html></html>")
    project.write_shard("d.parquet", b"PAR1\0\0\0")
    message = project.run_command("check", corpus, expected_status=1).stderr
    assert "c.jsonl: this is an HTML page" in message and "d.parquet: the file is truncated" in message
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "missing.yaml"], 2, "cannot read the corpus file"),
        (["check", "corpus.yaml"], 1, "AZURE_STORAGE_CONNECTION_STRING"),
        (["show", "raw"], 1, "is not a release"),
        (["head", "missing"], 1, "matches nothing"),
        (["head", "raw", "-n", "many"], 2, "cannot be parsed"),
    ],
)
def test_error_prints_a_message_and_sets_the_exit_status(project, arguments, status, cause):
    project.write_shard("a.jsonl", RECORDS)
    project.write_corpus_file(store="az://container/store")
    message = project.run_command(*arguments, expected_status=status).stderr
    assert cause in message and "Traceback" not in message


@pytest.mark.parametrize("command", ["check", "run"])
def test_invalid_memory_limit_is_named_at_planning(project, command):
    project.write_shard("a.jsonl", ["text"])
    result = project.run_command(
        command, project.write_corpus_file(), env={"SHARDMILL_MEMORY": "1,5GB"}, expected_status=2
    )
    assert "SHARDMILL_MEMORY: " in result.stderr
