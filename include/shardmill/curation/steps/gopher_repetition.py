"""Gopher's rules against repeated paragraphs, lines and n-grams."""

import numpy as np
import pyarrow as pa

from shardmill.config.steps.quality import GopherRepetitionSettings
from shardmill.curation.kernels.repetition_signals import measure_ngrams, measure_segments
from shardmill.curation.kernels.token_lexicon import load_lexicon
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.rules import Rule, SignalGroup, filter_texts
from shardmill.curation.step import Step


class GopherRepetitionStep(Step[GopherRepetitionSettings]):
    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        names = list(self.settings.signal_types)
        rules = [Rule(f"max_{name}", signal=name, maximum=getattr(self.settings, f"max_{name}")) for name in names]
        # A null maximum becomes NaN, which no signal is over.
        limits = np.array([rule.maximum if self.settings.action == "drop" else None for rule in rules[4:]], np.float64)
        groups = [
            SignalGroup(names[:4], measure_segments),
            SignalGroup(names[4:], measure_ngrams, (load_lexicon(), limits)),
        ]
        return filter_texts(batch["text"], groups, rules, self.settings)
