"""A release records no directory above its sources."""

import pytest

from shardmill.release.relative_paths import RelativePaths
from tests.support.data import encode_jsonl, get_tokenizer_directory
from tests.support.project import Project

KEY = "0123456789abcdef" * 2


def test_no_release_file_contains_a_local_directory_name(tmp_path):
    project = Project(tmp_path / "private-name")
    project.write_shard("train/a.jsonl", encode_jsonl([{"text": "a", "undeclared": 1}] * 200) + b"oops\n")
    for name in ("val.jsonl", "train/a.jsonl~", "train/old.jsonl"):
        project.write_shard(name, ["b"])
    (project.directory / "tokenizer").symlink_to(get_tokenizer_directory())
    (project.directory / "scores.py").write_text("def count(texts):\n    return list(map(len, texts))\n")
    (project.directory / "model.bin").touch()
    release = project.build_release(
        source={
            "uri": {"train": "raw/train", "validation": "raw/val.jsonl"},
            "exclude": f"{project.raw_directory}/train/old*",
        },
        scorers={"length": {"call": "scores:count", "files": ["model.bin"]}},
        tokenize="./tokenizer",
        publish={"formats": ["nanotron", "jsonl"]},
    )
    assert [source["uri"] for source in release.manifest["sources"]] == ["train/a.jsonl", "val.jsonl"]
    assert release.manifest["drift"][0]["source"] == "val.jsonl"
    assert [path for path in release.path.rglob("*") if path.is_file() and b"private-name" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["/home/me/*.jsonl"], {"/home/me/a.jsonl": "a.jsonl"}),
        (["/home/me/a.jsonl"], {"/home/me/a.jsonl": "a.jsonl"}),
        (["/home/me/{partition}"], {"/home/me/2024/a.jsonl": "2024/a.jsonl"}),
        (["/home/me/a/x", "/mnt/b/x"], {"/home/me/a/x/0.txt": "a/x/0.txt", "/mnt/b/x/0.txt": "b/x/0.txt"}),
        (["/home/me/raw", "az://sets/raw"], {"/home/me/raw/a": "a", "az://sets/raw/a": "az://sets/raw/a"}),
        (["demo://stdlib"], {"/home/me/data/demo/python/00.jsonl.zst": "00.jsonl.zst"}),
        ([f"/store/quarantine/{KEY}"], {f"/store/quarantine/{KEY}/0.jsonl": f"quarantine/{KEY}/0.jsonl"}),
    ],
)
def test_path_starts_at_the_root_of_its_pattern(patterns, expected):
    paths = RelativePaths(patterns, expected)
    assert {uri: paths.convert_uri(uri) for uri in expected} == expected
