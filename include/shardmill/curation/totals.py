"""Each step's counts over all parts."""

from collections.abc import Iterable

from shardmill.artifacts.records import CuratedPart, StepCounts
from shardmill.common.errors import ShortageError
from shardmill.common.units import format_counts
from shardmill.config.corpus import Corpus


def sum_step_counts(corpus: Corpus, parts: Iterable[CuratedPart]) -> dict[str, StepCounts]:
    """By step name. A step's rules are ordered by their counts, largest first."""
    totals = {entry.name: StepCounts() for entry in corpus.steps}
    for part in parts:
        for total, counts in zip(totals.values(), part.step_counts, strict=True):
            total.add_counts(counts)
    for total in totals.values():
        total.dropped = dict(sorted(total.dropped.items(), key=lambda item: (-item[1], item[0])))
    return totals


def check_documents_remain(corpus: Corpus, parts: list[CuratedPart], subject: str) -> None:
    """Raise if the steps drop all documents of `parts`."""
    if not parts or any(curated.part.document_count for curated in parts):
        return
    dropped = {name: total.dropped for name, total in sum_step_counts(corpus, parts).items() if total.dropped}
    name, last_counts = list(dropped.items())[-1]
    lines = "".join(f"\n  {step_name}: {format_counts(counts)}" for step_name, counts in dropped.items())
    raise ShortageError(
        f"steps: `{name}` keeps none of the {sum(last_counts.values()):,} {subject} that reach it. Relax its rules, "
        f"or turn one off with null. Dropped, by step and rule:{lines}"
    )
