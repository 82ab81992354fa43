"""FineWeb's rules against lists and boilerplate."""

import pyarrow as pa

from shardmill.config.steps.quality import FineWebSettings
from shardmill.curation.kernels.fineweb_signals import measure_lines, measure_newlines
from shardmill.curation.kernels.token_lexicon import load_lexicon
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.rules import Rule, SignalGroup, filter_texts
from shardmill.curation.step import Step


def _list_rules(settings: FineWebSettings) -> list[Rule]:
    return [
        Rule(
            "min_punctuated_line_fraction",
            signal="punctuated_line_fraction",
            minimum=settings.min_punctuated_line_fraction,
        ),
        Rule("max_short_line_fraction", signal="short_line_fraction", maximum=settings.max_short_line_fraction),
        Rule(
            "max_duplicate_line_character_fraction",
            signal="duplicate_line_character_fraction",
            maximum=settings.max_duplicate_line_character_fraction,
        ),
        Rule("max_newline_ratio", signal="newline_ratio", maximum=settings.max_newline_ratio),
    ]


class FineWebStep(Step[FineWebSettings]):
    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        names = list(self.settings.signal_types)
        groups = [
            SignalGroup(names[:3], measure_lines, (self.settings.short_line_length,)),
            SignalGroup(names[3:], measure_newlines, (load_lexicon(),)),
        ]
        return filter_texts(batch["text"], groups, _list_rules(self.settings), self.settings)
