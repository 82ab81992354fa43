"""An invalid corpus file still identifies its corpus."""

import pytest

from shardmill_airflow.corpora import find_corpora


@pytest.fixture(autouse=True)
def corpora_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CORPORA", str(tmp_path))


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("name: web\nstore: out\nsorce: raw", "sorce: unknown key"),
        ("name: web\nstroe: out\nsource: raw", "stroe: unknown key"),
        ("nmae: web\nstore: 'out' # here\nsource: raw", "nmae: unknown key"),
        ("name: web\r\nsource: *.jsonl\r\nstore: out\r\n", "not valid YAML"),
        ("name:\xa0web\rsource: raw\rstore: out\r", "not valid YAML"),
        ('{"name": "web", "store": "out", "source": "raw", "dedup": "exakt"}', "exakt"),
    ],
)
def test_invalid_file_keeps_its_name_and_store(tmp_path, text, expected_error):
    (tmp_path / "other.yaml").write_text(text)
    ((dag_id, (identity, error)),) = find_corpora().rejected.items()
    assert (dag_id, identity.store) == ("shardmill_web", str(tmp_path / "out"))
    assert expected_error in error


def test_file_without_a_name_is_identified_by_its_stem(tmp_path):
    (tmp_path / "books.yaml").write_text("sorce: raw\nstore:")
    assert find_corpora().rejected["shardmill_books"].identity.store is None


def test_invalid_copy_does_not_replace_a_valid_corpus(tmp_path):
    (tmp_path / "web.yaml").write_text("name: web\nsource: raw")
    (tmp_path / "copy.yaml").write_text("name: web\nsorce: raw")
    valid, errors, rejected = find_corpora()
    assert (list(valid), len(errors), rejected) == (["shardmill_web"], 1, {})
