"""Preparing texts for display, and reading ranges of documents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import open_release
from shardmill.release.pages import read_documents
from shardmill_airflow.catalog.texts import prepare_text
from tests.support.data import make_pile_records

TEXTS = st.lists(st.sampled_from(["a", "数", " ", "\n", ".", "192.0.2.1", "word " * 100])).map("".join)


@given(TEXTS, st.none() | TEXTS, st.booleans(), st.booleans())
def test_prefix_and_segments_are_the_text(text, other, is_whole, is_redacted):
    display = prepare_text(text, is_whole, other, is_redacted)
    shown = display.prefix + "".join(piece for piece, _ in display.segments)
    assert shown == text or (display.is_truncated and shown[1:] in text)


@pytest.mark.parametrize("word_count", [1000, 10_000])
def test_collapsed_pair_starts_shortly_before_its_first_difference(word_count):
    words = [f"word{index}" for index in range(word_count)]
    before, after = " ".join(words), " ".join(words[:-4] + words[-2:])
    old, new = prepare_text(before, False, after), prepare_text(after, False, before)
    assert [piece.strip() for piece, is_marked in old.segments if is_marked] == [" ".join(words[-4:-2])]
    assert old.prefix == new.prefix and 50 < len(old.segments[0][0]) < 120


def test_any_range_of_documents_spans_row_groups_and_files(project):
    project.write_shard("a.jsonl", make_pile_records(3000, max_words=800))
    built = project.build_release(publish={"shard_size": "3MB"})
    release, rows = open_release(built.path), built.read_rows()
    assert len(release.list_files("text", "train")) > 1
    for start in range(0, 3100, 190):
        assert list(read_documents(release, "train", start, start + 200)) == rows[start : start + 200]
