"""The thresholds of the Gopher, C4 and FineWeb filters. A value equal to its threshold passes."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from shardmill.common.units import parse_count
from shardmill.config.setting_errors import SettingError
from shardmill.config.settings import Count, Fraction, wrap_in_list
from shardmill.config.steps.base import FilterSettings


def _convert_null_to_false(value: Any) -> Any:
    return False if value is None else value


MinimumCount = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(parse_count, json_schema_input_type=int | str)]
#: Unlike a fraction, it may be over 1.
Ratio = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Switch = Annotated[bool, BeforeValidator(_convert_null_to_false, json_schema_input_type=bool | None)]
#: Each word takes a pass over the text.
StopWords = Annotated[
    list[str], Field(max_length=1000), BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str])
]


class GopherRepetitionSettings(FilterSettings):
    """Rae et al. 2021, table A1."""

    signal_types = dict.fromkeys(
        [
            "duplicate_paragraph_fraction",
            "duplicate_paragraph_character_fraction",
            "duplicate_line_fraction",
            "duplicate_line_character_fraction",
            *(f"top_{size}gram_fraction" for size in range(2, 5)),
            *(f"duplicate_{size}gram_fraction" for size in range(5, 11)),
        ],
        "float",
    )

    max_duplicate_paragraph_fraction: Fraction | None = 0.3
    max_duplicate_paragraph_character_fraction: Fraction | None = 0.2
    max_duplicate_line_fraction: Fraction | None = 0.3
    max_duplicate_line_character_fraction: Fraction | None = 0.2
    max_top_2gram_fraction: Fraction | None = 0.2
    max_top_3gram_fraction: Fraction | None = 0.18
    max_top_4gram_fraction: Fraction | None = 0.16
    max_duplicate_5gram_fraction: Fraction | None = 0.15
    max_duplicate_6gram_fraction: Fraction | None = 0.14
    max_duplicate_7gram_fraction: Fraction | None = 0.13
    max_duplicate_8gram_fraction: Fraction | None = 0.12
    max_duplicate_9gram_fraction: Fraction | None = 0.11
    max_duplicate_10gram_fraction: Fraction | None = 0.1


class GopherQualitySettings(FilterSettings):
    """Rae et al. 2021."""

    signal_types = {
        "word_count": "int",
        "mean_word_length": "float",
        "hash_ratio": "float",
        "ellipsis_ratio": "float",
        "bullet_line_fraction": "float",
        "ellipsis_line_fraction": "float",
        "alphabetic_token_fraction": "float",
        "stop_word_count": "int",
    }

    min_words: MinimumCount | None = 50
    max_words: Count | None = 100_000
    min_mean_word_length: Ratio | None = 3.0
    max_mean_word_length: Ratio | None = 10.0
    max_hash_ratio: Ratio | None = 0.1
    max_ellipsis_ratio: Ratio | None = 0.1
    max_bullet_line_fraction: Fraction | None = 0.9
    max_ellipsis_line_fraction: Fraction | None = 0.3
    min_alphabetic_token_fraction: Fraction | None = 0.8
    min_stop_words: MinimumCount | None = 2
    stop_words: StopWords = ["the", "be", "to", "of", "and", "that", "have", "with"]

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name in ("words", "mean_word_length"):
            minimum, maximum = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if minimum is not None and maximum is not None and minimum > maximum:
                raise ValueError(
                    f"min_{name} ({minimum}) is over max_{name} ({maximum}), so no document would pass. "
                    "Change one, or set it to null."
                )
        return self

    @model_validator(mode="after")
    def _check_stop_words(self) -> Self:
        for word in self.stop_words:
            if not re.fullmatch(r"[^\s,]+", word):
                raise SettingError(f"{word!r} is not one word. Write a list, as in [der, die, und].", "stop_words")
        if (word_count := len(set(self.stop_words))) < (self.min_stop_words or 0):
            raise ValueError(
                f"min_stop_words ({self.min_stop_words}) is over the number of distinct stop_words ({word_count}), "
                "so no document would pass. Add words, or lower min_stop_words."
            )
        return self


class C4Settings(FilterSettings):
    """Raffel et al. 2020."""

    signal_types = {
        "lorem_ipsum_line_count": "int",
        "curly_bracket_line_count": "int",
        "kept_line_count": "int",
        "removed_line_count": "int",
        "sentence_count": "int",
    }

    remove_citations: Switch = True
    # These rules remove a line.
    max_word_length: Count | None = 1000
    terminal_punctuation: Switch = True
    min_words_per_line: MinimumCount | None = 3
    javascript: Switch = True
    policy: Switch = True
    # These rules drop the document.
    lorem_ipsum: Switch = True
    curly_bracket: Switch = True
    min_sentences: MinimumCount | None = 5


class FineWebSettings(FilterSettings):
    """Penedo et al. 2024."""

    signal_types = dict.fromkeys(
        ["punctuated_line_fraction", "short_line_fraction", "duplicate_line_character_fraction", "newline_ratio"],
        "float",
    )

    min_punctuated_line_fraction: Fraction | None = 0.12
    max_short_line_fraction: Fraction | None = 0.67
    max_duplicate_line_character_fraction: Fraction | None = 0.01
    max_newline_ratio: Ratio | None = 0.3
    short_line_length: Count = 30
