import hashlib
import json
import re
from html.parser import HTMLParser

import pytest

import shardmill
from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.release.manifest import FORMAT_VERSION
from tests.support.data import PILE_FIELDS, get_tokenizer_directory, make_pile_records, make_writable
from tests.support.project import Project, run_reader_script

RECORDS = make_pile_records(200)
HTML_PAYLOAD = "<script>alert(1)</script><img src=x onerror=alert(2)>"
NEWER_FORMAT_MESSAGE = (
    f"manifest.json: has format {FORMAT_VERSION + 1}, which is newer than the supported format {FORMAT_VERSION}. "
    "Upgrade shardmill."
)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_manifest_lists_every_file_and_source_with_its_hash(project):
    shard = project.write_shard("a.jsonl.zst", RECORDS)
    release = project.build_release(tokenize=get_tokenizer_directory(), splits={"validation": "10%", "never": 1e-9})
    manifest = release.manifest
    listed_hashes = {file["path"]: file["sha256"] for file in manifest["files"] + manifest["tokenizer"]["files"]}
    actual_hashes = {
        str(path.relative_to(release.path)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in release.path.glob("*/**/*.*")
    }
    assert listed_hashes == actual_hashes
    assert manifest["sources"][0]["sha256"] == hashlib.sha256(shard.read_bytes()).hexdigest()
    assert list(manifest["splits"]) == ["train", "validation"]
    token_bytes = sum(path.stat().st_size for path in release.path.rglob("*.bin"))
    assert sum(file["tokens"] for file in manifest["files"]) == token_bytes // 2


def test_report_is_self_contained_and_escapes_data(project):
    records = [*RECORDS, {"text": "a", "meta": {"pile_set_name": HTML_PAYLOAD}, HTML_PAYLOAD: 1}]
    project.write_shard("<b onclick=x>.jsonl", records)
    expectation = {
        "type": "expect_column_most_common_value_to_be_in_set",
        "column": "meta.pile_set_name",
        "value_set": ["Web", HTML_PAYLOAD],
    }
    release = project.build_release(
        schema={**PILE_FIELDS, "expectations": [expectation]},
        where=f"meta.pile_set_name not in ('Books', '{HTML_PAYLOAD}')",
        subset={"method": "top", "by": "text_bytes", "documents": 50},
    )
    page = ParsedPage(release.path / "report.html")
    assert not page.tags & {"script", "img", "link", "iframe", "a"}
    assert not page.attributes & {"src", "href", "onclick", "onerror"}
    threshold = min(len(text.encode()) for text in release.read_texts())
    for expected_text in (
        HTML_PAYLOAD,
        "not matching where",
        "outside the subset",
        "Composition by meta.pile_set_name",
        f"kept, is {threshold}.",
        ".jsonl, line ",
    ):
        assert expected_text in page.text


def test_load_dataset_never_serves_another_release_from_its_cache(project):
    """Users copy releases to directories of the same name."""
    copies = []
    for index in range(2):
        project.write_shard("a.jsonl", [f"text {index}"])
        (project.directory / f"copy{index}").mkdir()
        copies.append(project.build_release().path.rename(project.directory / f"copy{index}/data"))
    code = """
import datasets, json, sys
print(json.dumps([datasets.load_dataset(path)["train"][0] for path in sys.argv[1:]]))
"""
    assert [row["text"] for row in run_reader_script(code, *copies)] == ["text 0", "text 1"]


def test_release_opens_by_version_or_latest_and_streams_its_documents(project):
    project.write_shard("a.jsonl", RECORDS)
    old_release = project.build_release(subset={"method": "head", "documents": 5})
    new_release = project.build_release(schema=PILE_FIELDS, publish={"shard_size": "5kB"})
    release = shardmill.open_release(new_release.path.parent)
    assert list(release.documents("train")) == list(release.dataset("train")) == new_release.read_rows()
    assert release.dataset("train").num_shards == len(new_release.manifest["files"]) > 1
    assert list(shardmill.open_release(old_release.path).documents("train")) == old_release.read_rows()
    with pytest.raises(UsageError, match="Its splits are train"):
        release.documents("test")


def test_corrupt_text_file_raises_corrupt_file_error(project):
    project.write_shard("a.jsonl", RECORDS)
    release = project.build_release()
    file = release.path / "text/train/00000.parquet"
    data = bytearray(file.read_bytes())
    data[500] ^= 1
    make_writable(file).write_bytes(data)
    with pytest.raises(CorruptFileError):
        list(shardmill.open_release(release.path).documents("train"))


@pytest.fixture(scope="module", params=["known_layout", "unknown_layout"])
def newer_format_release(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("newer_format"))
    project.write_shard("a.jsonl", RECORDS)
    release = project.build_release()
    fields = release.manifest if request.param == "known_layout" else {"files": "index.parquet", "splits": None}
    make_writable(release.path / "manifest.json").write_text(json.dumps({**fields, "format": FORMAT_VERSION + 1}))
    return release


def test_open_release_rejects_a_newer_format(newer_format_release):
    path = newer_format_release.path
    for arguments in ([path], [path.parent], [path.parent, path.name]):
        with pytest.raises(UsageError, match=re.escape(f"{path}/{NEWER_FORMAT_MESSAGE}")):
            shardmill.open_release(*arguments)


@pytest.mark.parametrize("command", ["show", "verify", "head"])
def test_command_rejects_a_newer_format(project, newer_format_release, command):
    path = newer_format_release.path
    for location in (path, path.parent):
        process = project.run_command(command, location, expected_status=2)
        assert f"{path}/{NEWER_FORMAT_MESSAGE}" in process.stderr
        assert "Traceback" not in process.stderr and not process.stdout


def test_load_dataset_on_a_partition_reads_only_the_latest_version(project):
    project.write_shard("a.jsonl", RECORDS)
    code = "import datasets, sys; print(len(datasets.load_dataset(sys.argv[1])['train']))"
    for document_count in (10, 4):
        release = project.build_release(subset={"documents": document_count})
        assert run_reader_script(code, release.path.parent) == document_count
