"""Gopher's rules against text that is not prose."""

import pyarrow as pa

from shardmill.config.steps.quality import GopherQualitySettings
from shardmill.curation.kernels.quality_signals import measure_quality
from shardmill.curation.kernels.token_lexicon import load_lexicon
from shardmill.curation.kernels.utf8 import get_string_buffers
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.rules import Rule, SignalGroup, filter_texts
from shardmill.curation.step import Step


def _list_rules(settings: GopherQualitySettings) -> list[Rule]:
    return [
        Rule("min_words", signal="word_count", minimum=settings.min_words),
        Rule("max_words", signal="word_count", maximum=settings.max_words),
        Rule("min_mean_word_length", signal="mean_word_length", minimum=settings.min_mean_word_length),
        Rule("max_mean_word_length", signal="mean_word_length", maximum=settings.max_mean_word_length),
        Rule("max_hash_ratio", signal="hash_ratio", maximum=settings.max_hash_ratio),
        Rule("max_ellipsis_ratio", signal="ellipsis_ratio", maximum=settings.max_ellipsis_ratio),
        Rule("max_bullet_line_fraction", signal="bullet_line_fraction", maximum=settings.max_bullet_line_fraction),
        Rule(
            "max_ellipsis_line_fraction", signal="ellipsis_line_fraction", maximum=settings.max_ellipsis_line_fraction
        ),
        Rule(
            "min_alphabetic_token_fraction",
            signal="alphabetic_token_fraction",
            minimum=settings.min_alphabetic_token_fraction,
        ),
        Rule("min_stop_words", signal="stop_word_count", minimum=settings.min_stop_words),
    ]


class GopherQualityStep(Step[GopherQualitySettings]):
    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        stop_words = get_string_buffers(pa.array(set(self.settings.stop_words), pa.string()))
        group = SignalGroup(list(self.settings.signal_types), measure_quality, (load_lexicon(), *stop_words))
        return filter_texts(batch["text"], [group], _list_rules(self.settings), self.settings)
