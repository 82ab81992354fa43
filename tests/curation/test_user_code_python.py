"""The key `python`: a function in another environment."""

import ast
import json
import venv
from pathlib import Path

import pytest

from shardmill.common.errors import SourceChangedError, UsageError
from shardmill.curation.user_code import worker_script
from tests.support.servers import TOOLS
from tests.support.steps import get_edited_texts, load_step, process_texts
from tests.support.user_code import load_transform

CLASSIFIER_SOURCE = """
from transformers import pipeline

classifier = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")

def score_sentiment(texts):
    assert "spam" not in texts
    results = classifier(texts, truncation=True)
    return [result["score"] if result["label"] == "POSITIVE" else 1 - result["score"] for result in results]
"""


def create_environment(directory, version):
    """The environment has the module `installed_cleaning`, and the distribution `library` at `version`."""
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/*/site-packages")
    (site_packages / "installed_cleaning.py").write_text("import sys\ndef clean(texts): return [sys.prefix]")
    (site_packages / "library.dist-info").mkdir()
    (metadata_file := site_packages / "library.dist-info/METADATA").write_text(f"Name: library\nVersion: {version}\n")
    return metadata_file


def load_installed_transform(directory, environment_name):
    settings = {"call": "installed_cleaning:clean", "python": f"{environment_name}/bin/python"}
    return load_step({"transform": settings}, directory)


def test_module_may_be_installed_only_in_the_other_environment(tmp_path):
    create_environment(tmp_path / "env", 1)
    step = load_installed_transform(tmp_path, "env")
    assert get_edited_texts(step, ["a"]) == [str(tmp_path / "env")]
    assert str(tmp_path) not in json.dumps(step.settings.export_settings())


def test_this_environments_modules_are_not_visible(tmp_path, monkeypatch):
    create_environment(tmp_path / "env", 1)
    (tmp_path / "library").mkdir()
    (tmp_path / "library/leaked.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    monkeypatch.syspath_prepend(tmp_path / "library")
    body = "return [str(find_spec(name)) for name in texts]"
    step = load_transform(tmp_path, body, "from importlib.util import find_spec", python="env/bin/python")
    assert get_edited_texts(step, ["leaked", "pyarrow", "shardmill"]) == ["None"] * 3


def test_fingerprint_depends_on_package_versions_and_not_on_the_path(tmp_path):
    for name, version in {"a": 1, "b": 1, "c": 2}.items():
        create_environment(tmp_path / name, version)
    first, moved, upgraded = (load_installed_transform(tmp_path, name).fingerprint for name in "abc")
    assert first == moved != upgraded


def test_upgrade_during_a_run_requires_a_new_plan(tmp_path):
    metadata_file = create_environment(tmp_path / "env", 1)
    step = load_installed_transform(tmp_path, "env")
    load_transform(tmp_path / "env", "pass")  # Another corpus's function stops the idle worker.
    metadata_file.write_text("Name: library\nVersion: 2\n")
    with pytest.raises(SourceChangedError):
        process_texts(step, ["a"])


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("missing/bin/python", "does not exist"),
        (".", "cannot be run"),
        ("cleaning.py", "cannot be run"),
        ("/bin/sh", "is not a working Python interpreter"),
        ("/bin/echo", "is not Python 3.9 or later"),
    ],
)
def test_wrong_interpreter_is_rejected(tmp_path, python, cause):
    with pytest.raises(UsageError, match=f"python: .* {cause}"):
        load_transform(tmp_path, "pass", python=python)


def test_worker_script_has_the_syntax_of_python_3_9():
    assert ast.parse(Path(worker_script.__file__).read_text(), feature_version=(3, 9)).body


@pytest.mark.slow
def test_transformers_classifier_scores_only_the_documents_that_steps_keep(project):
    texts = ["A wonderful, moving film.", "A dull and clumsy mess.", "spam", "I loved every minute of it."]
    project.write_shard("a.jsonl", texts)
    (project.directory / "sentiment.py").write_text(CLASSIFIER_SOURCE)
    (project.directory / "cleaning.py").write_text(
        "def clean(texts): return [None if t == 'spam' else t for t in texts]"
    )
    release = project.build_release(
        steps=[{"transform": "cleaning:clean"}],
        scorers={"sentiment": {"call": "sentiment:score_sentiment", "python": str(TOOLS / "readers/bin/python")}},
        where="sentiment > 0.9",
    )
    assert release.read_texts() == [texts[0], texts[3]]
    assert str(TOOLS) not in json.dumps(release.manifest)
