import pytest
from hypothesis import given

from tests.support.quality import TEXT_BATCHES, compute_signals, split_tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('("Stop!"), she said.', '( " Stop ! " ) , she said .'),
        ("It's Ann’s; we'll go, don't wait", "It 's Ann ’s ; we 'll go , do n't wait"),
        ("cannot gonna dont knot", "can not gon na do nt knot"),
        ("Dr. Lee, e.g. in the U.S. or NATO.", "Dr. Lee , e.g. in the U.S. or NATO ."),
        ("well-known red/green a,b 1,000 3-4 x86_64", "well - known red / green a , b 1,000 3 - 4 x86_64"),
        ("$5 10% 5km 3rd +1 C++", "$ 5 10 % 5 km 3rd +1 C++"),
        ("wait...what end.Next file.txt so..", "wait ... what end . Next file.txt so .."),
        ("(https://example.org/a-b/c), me@a-b.example", "( https://example.org/a-b/c ) , me@a-b.example"),
        ("fine :-) sad:(", "fine :-) sad :("),
        ("「你好，世界」。 ภาษาไทย مرحبا، hi😀😀", "「 你好，世界 」 。 ภาษาไทย مرحبا ، hi 😀 😀"),
    ],
)
def test_punctuation_is_split_at_every_block_alignment(text, expected):
    for indent in range(66):
        assert split_tokens(" " * indent + text) == expected.split()


@given(TEXT_BATCHES)
def test_tokens_cover_the_text_and_depend_only_on_their_word(texts):
    for text in texts[:3]:
        tokens = split_tokens(text)
        assert "".join(tokens) == "".join(text.split())
        assert tokens == [token for word in text.split() for token in split_tokens(word)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("One ends here. Two does too! Does three?", 3),
        ('She said "Go home." (He went.)', 2),
        ("Mr. Lee of Acme Inc. paid 3.50 for file.txt today.", 1),
        ("Is it so?! Yes... it is.", 2),
        ("这是 第一句。 这是 第二句。", 2),
    ],
)
def test_sentences_end_at_terminal_punctuation_tokens(line, expected):
    assert compute_signals("c4", [line], terminal_punctuation=False)[0]["sentence_count"] == expected
