"""Compares each source's tokens with its share."""

from collections.abc import Iterable, Mapping

from shardmill.artifacts.records import MixTotals
from shardmill.common.errors import UsageError
from shardmill.common.progress import log
from shardmill.config.mixture import MAX_REPEATS
from shardmill.mixture.sources import MixSource

#: A source that exceeds its share by more than this fraction gets a warning.
MAX_EXCESS = 0.05


def describe_shortage(source: MixSource, token_count: int, qualifier: str = "") -> str:
    """`token_count` is that of its train. Empty if it suffices."""
    if source.token_count <= source.max_repeats * token_count:
        return ""
    repeats, fix = -(-source.token_count // max(token_count, 1)), "Lower its weight or mix.tokens"
    if token_count and repeats <= MAX_REPEATS:
        fix = f"Raise its max_repeats from {source.max_repeats} to {repeats}, or lower its weight or mix.tokens"
    return (
        f"mix.sources.{source.name}: has {token_count:,} tokens{qualifier}, and its share needs "
        f"{source.token_count:,}. {fix}."
    )


def check_source_sizes(sources: Iterable[MixSource], token_counts: Mapping[str, int], qualifier: str = "") -> None:
    """Checks the sources that `token_counts` has."""
    known = (source for source in sources if source.name in token_counts)
    if messages := [
        message for item in known if (message := describe_shortage(item, token_counts[item.name], qualifier))
    ]:
        raise UsageError("\n".join(messages))


def check_manifest_sizes(sources: list[MixSource]) -> None:
    check_source_sizes(sources, {item.name: item.sum_train_totals("tokens") for item in sources if item.is_copied})


def log_excess(sources: Iterable[MixSource], totals: Mapping[str, MixTotals]) -> None:
    for source in sources:
        if source.token_count and (count := totals[source.name].token_count) > (1 + MAX_EXCESS) * source.token_count:
            cause = f"contributes {count:,} tokens for a share of {source.token_count:,}"
            log.warning("mix.sources.%s: %s, since no document is divided.", source.name, cause)
