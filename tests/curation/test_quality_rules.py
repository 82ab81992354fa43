from itertools import product

import pyarrow as pa
import pytest
from pydantic import ValidationError

from shardmill.config.steps import StepEntry
from tests.support.quality import compute_signals
from tests.support.steps import get_drop_reasons, get_edited_texts, load_step, process_texts

STEP_TYPES = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
WORDS = ["".join(letters) for letters in product("bdfgklprs", "aeiou", "lmr", "aou")]
LINES = [
    f"{' '.join(WORDS[start : start + 5])} of {WORDS[start + 5]} with {WORDS[start + 6]}." for start in range(0, 70, 7)
]
PROSE = "\n".join(LINES)


def interleave_phrase(word_count, repeat_count):
    phrase = " ".join(WORDS[-word_count:])
    return PROSE + "".join(f" {phrase} {word}" for word in WORDS[100 : 100 + repeat_count])


@pytest.mark.parametrize(
    ("step_type", "rule", "text"),
    [
        ("gopher_repetition", "max_duplicate_paragraph_fraction", PROSE + "\n\nHome" * 2),
        ("gopher_repetition", "max_duplicate_paragraph_character_fraction", "\n\n".join([*"abc", PROSE, PROSE])),
        ("gopher_repetition", "max_duplicate_line_fraction", PROSE + "\nHome" * 6),
        ("gopher_repetition", "max_duplicate_line_character_fraction", "\n".join([*LINES, *LINES[:3]])),
        ("gopher_repetition", "max_top_2gram_fraction", interleave_phrase(2, 20)),
        ("gopher_repetition", "max_top_3gram_fraction", interleave_phrase(3, 10)),
        ("gopher_repetition", "max_duplicate_5gram_fraction", PROSE + " " + " ".join(LINES[:4])),
        ("gopher_quality", "min_words", LINES[0]),
        ("gopher_quality", "max_words", "the word " * 50_001),
        ("gopher_quality", "min_mean_word_length", PROSE + " a" * 100),
        ("gopher_quality", "max_mean_word_length", PROSE + " " + "x" * 1000),
        ("gopher_quality", "max_hash_ratio", PROSE + " #tag" * 15),
        ("gopher_quality", "max_ellipsis_ratio", PROSE + " so… so..." * 8),
        ("gopher_quality", "max_bullet_line_fraction", "\n".join(f" • {line}" for line in LINES)),
        ("gopher_quality", "max_ellipsis_line_fraction", PROSE.replace(".\n", "...\n", 4)),
        ("gopher_quality", "min_alphabetic_token_fraction", PROSE + " 2024" * 20),
        ("gopher_quality", "min_stop_words", PROSE.replace("with", "With")),
        ("c4", "lorem_ipsum", PROSE + "\nLorem Ipsum fills this line."),
        ("c4", "curly_bracket", PROSE + "\nA set is written {1, 2}."),
        ("c4", "min_sentences", "\n".join(LINES[:4])),
        ("fineweb", "min_punctuated_line_fraction", PROSE.replace(".", "", 9)),
        ("fineweb", "max_short_line_fraction", "\n".join([PROSE, *WORDS[:21]])),
        ("fineweb", "max_duplicate_line_character_fraction", f"{PROSE}\n{LINES[0]}"),
        ("fineweb", "max_newline_ratio", PROSE.replace("\n", "\n" * 4)),
    ],
    ids=lambda value: value[:45],
)
def test_rule_is_named_after_its_key_and_null_turns_it_off(step_type, rule, text):
    assert get_drop_reasons(load_step(step_type), [PROSE, text]) == [None, rule]
    assert get_drop_reasons(load_step({step_type: {rule: None}}), [text]) != [rule]


def test_value_equal_to_a_threshold_passes():
    limits = [{"min_words": "90", "max_words": "90"}, {"min_words": "91"}, {"max_words": "89"}]
    reasons = [get_drop_reasons(load_step({"gopher_quality": limit}), [PROSE])[0] for limit in limits]
    assert reasons == [None, "min_words", "max_words"]


def test_zero_is_a_threshold():
    step = load_step({"gopher_quality": {"max_hash_ratio": "0", "min_words": "0"}})
    assert get_drop_reasons(step, [LINES[0], LINES[0] + " #1"]) == [None, "max_hash_ratio"]


def test_stop_words_of_another_language_count_once_each():
    texts = ["Im Haus und im Garten und für dich", "Imker hundert dafür the of"]
    signals = compute_signals("gopher_quality", texts, stop_words=["und", "im", "für", "und", "der"])
    assert [row["stop_word_count"] for row in signals] == [3, 0]


@pytest.mark.parametrize("disabled", [None, "false"])
@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("max_word_length", f"A long {'é' * 1001} word."),
        ("terminal_punctuation", "This line trails off..."),
        ("min_words_per_line", "Two words."),
        ("javascript", "Enable JavaScript to continue."),
        ("policy", "Read our Privacy Policy."),
    ],
    ids=lambda value: value[:20],
)
def test_c4_removes_and_counts_a_line_unless_its_rule_is_off(rule, line, disabled):
    text = f"{line}\n{PROSE}"
    output = process_texts(load_step("c4"), [text, PROSE])
    assert output.edited_text.to_pylist() == [PROSE, None]
    assert {name: count for name, count in output.counters.items() if count} == {f"lines_removed_by_{rule}": 1}
    value = None if rule.startswith(("min", "max")) else disabled
    assert get_edited_texts(load_step({"c4": {rule: value}}), [text]) == [text]


def test_c4_removes_citations_unless_told_not_to():
    text = f"It is [sic] so[12][citation needed].[edit]\n{PROSE}"
    assert get_edited_texts(load_step("c4"), [text]) == [f"It is [sic] so.\n{PROSE}"]
    step = load_step({"c4": {"remove_citations": False, "terminal_punctuation": False}})
    assert get_edited_texts(step, [text]) == [text]


def test_c4_ignores_a_bracket_or_placeholder_in_a_removed_line():
    assert get_drop_reasons(load_step("c4"), [f"if (ready) {{\nlorem ipsum\n{PROSE}"]) == [None]


@pytest.mark.parametrize("step_type", STEP_TYPES)
def test_tag_computes_every_declared_signal_of_a_failing_text(step_type):
    step = load_step({step_type: {"action": "tag"}})
    table = pa.table(process_texts(step, ["A { bracket.\n" * 9]).signals)
    type_names = {pa.int64(): "int", pa.float64(): "float"}
    assert {field.name: type_names[field.type] for field in table.schema} == step.settings.signal_types
    assert None not in table.to_pylist()[0].values()


@pytest.mark.parametrize("step_type", STEP_TYPES)
def test_long_runs_of_one_fragment_are_processed(step_type):
    """Quadratic time on any of these would take hours."""
    fragments = ["word ", "@", ".", "[", "[1", "\n", "a-", "a.A", "!", ":)", "'", "中", "😀", "use cookie", ". "]
    texts = [f"a b {fragment * 300_000} c." for fragment in fragments]
    signals = compute_signals(step_type, texts, **({"max_word_length": None} if step_type == "c4" else {}))
    assert all(value >= 0 for row in signals for value in row.values())


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"gopher_quality": {"min_words": 200, "max_words": 100}}, r"min_words \(200\) is over max_words \(100\)"),
        ({"gopher_quality": {"stop_words": "der, die"}}, "is not one word"),
        ({"gopher_quality": {"stop_words": ["der", "der"]}}, "number of distinct stop_words"),
        ({"gopher_quality": {"max_hash_ratio": "nan"}}, "finite"),
        ({"fineweb": {"max_short_line_fraction": "67"}}, "67% for a percentage"),
    ],
)
def test_invalid_setting_is_refused(entry, message):
    with pytest.raises(ValidationError, match=message):
        StepEntry.model_validate(entry)


@pytest.mark.parametrize(
    "entry",
    [
        *STEP_TYPES,
        {"c4": {"terminal_punctuation": None, "min_sentences": None}},
        {"fineweb": {"max_short_line_fraction": "100%", "min_punctuated_line_fraction": "0"}},
    ],
)
def test_settings_survive_the_plan(entry):
    parsed = StepEntry.model_validate(entry)
    assert StepEntry.model_validate(parsed.model_dump()).settings.model_dump() == parsed.settings.model_dump()


def test_release_has_the_edited_text_and_where_reads_a_signal(project):
    texts = [f"Menu\n{PROSE}", "\n".join(LINES[:6]), LINES[0]]
    project.write_shard("a.jsonl", [{"text": text} for text in texts])
    steps = ["gopher_repetition", {"gopher_quality": {"action": "tag"}}, "c4", "fineweb"]
    release = project.build_release(steps=steps, where="gopher_quality.word_count > 60")
    assert release.read_texts() == [PROSE]
