import pytest

from tests.support.data import get_tokenizer_directory, make_pile_records
from tests.support.project import Project
from tests.train.support import BERT


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    monkeypatch.setenv("SHARDMILL_CACHE", str(directory))
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return directory


@pytest.fixture(scope="session")
def gpt2_release(tmp_path_factory):
    """Two splits of several files each, in a directory whose name needs shell quoting."""
    project = Project(tmp_path_factory.mktemp("gpt2") / "my project")
    for index in range(3):
        project.write_shard(f"{index}.jsonl", make_pile_records(100, index))
    return project.build_release(
        tokenize={"tokenizer": get_tokenizer_directory()},
        splits={"validation": "20%"},
        publish={"shard_size": 8000, "formats": ["nanotron"]},
    )


@pytest.fixture(scope="session")
def shared_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shared"))
    project.write_shard("a.jsonl", make_pile_records(60))
    return project


@pytest.fixture(scope="session")
def bert_release(shared_project):
    return shared_project.build_release(tokenize={"tokenizer": get_tokenizer_directory(BERT)})


@pytest.fixture(scope="session")
def untokenized_release(shared_project):
    return shared_project.build_release()
