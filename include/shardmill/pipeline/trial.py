"""Trials: on the first records of a few shards, or with the overrides of the DAG's form."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from shardmill.common.errors import UsageError
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.config.mixture import MAX_REPEATS
from shardmill.mixture.sizes import check_manifest_sizes
from shardmill.mixture.sources import MixSource
from shardmill.sources.source import MAX_TRIAL_SHARDS, Source, sample_evenly

#: A few bad records are a large fraction of a small sample.
MIN_TRIAL_MAX_BAD = 0.5
#: A mixture's trial reads this many times the documents that it is estimated to need.
TRIAL_READ_FACTOR, ESTIMATED_BYTES_PER_TOKEN = 3, 4


def apply_overrides(corpus: Corpus, max_files: Any = None, subset_size: Any = None, seed: Any = None) -> Corpus:
    """Return the corpus of a trial. `subset_size` is in the subset's unit, by default documents."""
    settings, unit = corpus.model_dump(), corpus.subset.unit if corpus.subset else "documents"
    if max_files is not None:
        settings["source"] = {**(settings["source"] or {}), "max_files": max_files}
    if subset_size is not None:
        section, key = ("mix", "tokens") if corpus.mix else ("subset", unit)
        settings[section] = {**(settings[section] or {}), key: subset_size}
    if seed is not None:
        (settings["mix"] or settings["subset"] or settings["source"])["seed"] = seed
    try:
        return Corpus.model_validate(settings)
    except ValidationError as error:
        key_path, message = error.errors()[0]["loc"], error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"{'.'.join(map(str, key_path))}: {message}") from None


def relax_corpus(corpus: Corpus) -> Corpus:
    """Return `corpus` without the requirements that only all of its records can meet."""
    if corpus.mix:
        return corpus
    subset = corpus.subset
    if subset and not subset.is_percentage:
        log.info("A trial ignores `subset`, unless its size is a percentage.")
        subset = None
    elif subset and (subset.pool or subset.weights or subset.draws_row_groups):
        log.info("A trial ignores `subset.%s`.", "pool" if subset.pool else "weights" if subset.weights else "draw")
        subset = subset.model_copy(update={"pool": None, "weights": None, "draw": None})
    if corpus.dedup.against:
        log.info("A trial ignores `dedup.against`.")
    expectations = [{**expectation, "severity": "warning"} for expectation in corpus.schema_.expectations]
    max_bad = max(corpus.schema_.max_bad, MIN_TRIAL_MAX_BAD)
    schema = {"expectations": expectations, "max_bad": max_bad, "on_drift": "keep"}
    sections = {"dedup": corpus.dedup.model_copy(update={"against": []}), "subset": subset}
    return corpus.model_copy(update=sections | {"schema_": corpus.schema_.model_copy(update=schema)})


def limit_shards(shards: list[Source], corpus: Corpus, record_count: int) -> Iterator[Source]:
    """Divide `record_count` among evenly spaced shards of the first split. Each other split gets one such share."""
    max_shards = record_count if corpus.schema_.document == "file" else min(MAX_TRIAL_SHARDS, record_count)
    splits = [[shard for shard in shards if shard.split == name] for name in corpus.split_names]
    first_split, *other_splits = filter(None, splits)
    chosen = sample_evenly(first_split, max_shards)
    max_records = -(-record_count // len(chosen))
    chosen_set = {*chosen, *(split[0] for split in other_splits)}
    return (replace(shard, max_records=max_records) for shard in shards if shard in chosen_set)


def limit_mixture(sources: list[MixSource], record_count: int) -> list[MixSource]:
    """Scale all shares alike, to about `record_count` documents in total. Those that are read may repeat."""

    def estimate_documents(source: MixSource) -> float:
        token_count = source.sum_train_totals("tokens" if source.is_copied else "text_bytes")
        factor = 1 if source.is_copied else ESTIMATED_BYTES_PER_TOKEN
        return factor * source.token_count * source.sum_train_totals("documents") / max(token_count, 1)

    check_manifest_sizes(sources)
    scale = min(record_count / sum(map(estimate_documents, sources)), 1)
    return [
        replace(
            source,
            token_count=math.ceil(scale * source.token_count),
            max_repeats=MAX_REPEATS,
            max_documents=math.ceil(TRIAL_READ_FACTOR * max(scale * estimate_documents(source), MAX_TRIAL_SHARDS)),
        )
        for source in sources
    ]
