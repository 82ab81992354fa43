"""The paragraph that a run's status adds to its note."""

import pytest
from markdown_it import MarkdownIt


@pytest.fixture
def merge_status():
    from shardmill_airflow.run_status import RunStatus, merge_note

    return lambda note, result="built", detail="": merge_note(note, "2024", RunStatus(result, detail))


@pytest.mark.parametrize("detail", ["![a](b.png) <b>c</b>", "a` [b](c) `", "a\n\n# b\n- c", "a\\", "*a*\x00"])
def test_markup_in_an_error_stays_text(merge_status, detail):
    _, paragraph, _ = MarkdownIt().parse(merge_status("", "failed", detail))
    assert [token.type for token in paragraph.children if token.type != "text"] == [
        *("strong_open", "strong_close", "code_inline", "code_inline")
    ]


def test_new_status_replaces_the_old_one_and_keeps_the_text_around_it(merge_status):
    note = "Before. " + merge_status("After `code`.", "failed", "the cause")
    assert merge_status(note) == "shardmill: **built** `2024`\n\nBefore. After `code`."


@pytest.mark.parametrize("length", [0, 900, *range(965, 985), 1000])
def test_note_fits_airflows_column_and_the_users_text_is_never_cut(merge_status, length):
    note = merge_status(merge_status("x" * length, "failed", "y" * 5000), "trial", "z" * 5000)
    assert len(note) <= 1000 and note.count("x") == length and "y" not in note
