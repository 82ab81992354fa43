"""C4's rules, which remove lines and drop documents."""

import sys

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.config.steps.quality import C4Settings
from shardmill.curation.kernels.c4_documents import edit_documents
from shardmill.curation.kernels.c4_lines import OUTCOME_NAMES, LineRules
from shardmill.curation.kernels.text_scan import create_text_batch
from shardmill.curation.kernels.utf8 import make_string_array
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.rules import Rule, apply_rules
from shardmill.curation.step import Step


def _list_rules(settings: C4Settings) -> list[Rule]:
    return [
        Rule("lorem_ipsum", signal="lorem_ipsum_line_count", maximum=0 if settings.lorem_ipsum else None),
        Rule("curly_bracket", signal="curly_bracket_line_count", maximum=0 if settings.curly_bracket else None),
        Rule("min_sentences", signal="sentence_count", minimum=settings.min_sentences),
    ]


def _create_line_rules(settings: C4Settings) -> LineRules:
    return LineRules(**settings.model_dump(include=set(LineRules._fields)))._replace(
        max_word_length=settings.max_word_length or sys.maxsize, min_words_per_line=settings.min_words_per_line or 0
    )


class C4Step(Step[C4Settings]):
    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        settings, texts = self.settings, batch["text"].chunk(0)
        is_dropping = settings.action == "drop"
        edited = edit_documents(create_text_batch(texts), _create_line_rules(settings), skip_dropped=is_dropping)
        line_counts = dict(zip(OUTCOME_NAMES, edited.line_counts.T, strict=True))
        signals = {f"{name}_line_count": line_counts.pop(name) for name in ("lorem_ipsum", "curly_bracket", "kept")}
        signals |= {"removed_line_count": sum(line_counts.values()), "sentence_count": edited.sentence_counts}
        output = apply_rules(_list_rules(settings), signals, settings)
        if not is_dropping:
            return output
        is_kept = pc.is_null(output.drop_reasons).to_numpy(zero_copy_only=False)
        is_edited = pc.not_equal(make_string_array(edited.data, edited.offsets, is_kept), texts).fill_null(False)
        return output._replace(
            edited_text=make_string_array(edited.data, edited.offsets, is_edited.to_numpy(zero_copy_only=False)),
            counters={f"lines_removed_by_{name}": int(counts.sum()) for name, counts in line_counts.items()},
        )
