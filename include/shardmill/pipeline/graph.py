"""The stages in their order. Each depends on the one before it, and on those that it names."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from operator import attrgetter
from typing import Any

from shardmill.artifacts.stage import Stage
from shardmill.config.corpus import Corpus
from shardmill.config.environment import get_affordable_thread_count, get_tokenizer_thread_count

MAX_DOWNLOADS = 4
#: Parsing holds the GIL, so more concurrent shards gain nothing.
MAX_PARSER_THREADS = 4
PARSER_MEMORY_BYTES = 200_000_000


def _get_parser_count() -> int:
    return min(get_affordable_thread_count(PARSER_MEMORY_BYTES), MAX_PARSER_THREADS)


_PART_INPUTS = {"shards": "validate", "curated": "curate"}
_SELECT_INPUTS = _PART_INPUTS | {"resolution": "dedup_resolve"}


def _declare_measurement(variant: str, inputs: dict[str, str]) -> Iterator[Stage]:
    options: dict[str, Any] = {"variant": variant, "is_prefetch": True}
    options["is_needed"] = lambda corpus: variant in corpus.measurements
    yield Stage("shortlist", 1, "create_shortlist", inputs=inputs, **options)
    yield Stage("measure", 2, "measure_rows", f"shortlist_{variant}", {}, get_tokenizer_thread_count, **options)


def _declare_dedup(variant: str, function: str, mapped_over: str | None = None, **inputs: str) -> Stage:
    is_needed = attrgetter("dedup.is_enabled")
    return Stage("dedup", 1, function, mapped_over, inputs, _get_parser_count, is_needed, variant=variant)


_has_source, _has_steps = attrgetter("source.uri"), attrgetter("steps")
_is_tokenized, _is_reordered = attrgetter("tokenize"), attrgetter("is_reordered")
_ShardStage = partial(Stage, is_needed=_has_source, isolates_errors=True)
_MixStage = partial(Stage, is_needed=attrgetter("mix"), module="mix")
_ShuffleStage = partial(Stage, "shuffle", 1, is_needed=_is_reordered)
_PUBLISH_INPUTS = {"shards": "validate", "selection": "select", "texts": "subset", "tokens": "tokenize"}
STAGES = [
    _ShardStage("download", 1, "download_shard", "plan", {}, lambda: MAX_DOWNLOADS, load="source"),
    _ShardStage("validate", 5, "validate_shard", "plan", {"download": "download"}, _get_parser_count),
    Stage("inventory", 1, "list_parts", inputs={"shards": "validate"}, is_needed=_has_steps),
    Stage("curate", 3, "curate_part", "inventory", {}, _get_parser_count, is_needed=_has_steps),
    *_declare_measurement("scores", _PART_INPUTS),
    _declare_dedup("group", "group_documents", **_PART_INPUTS),
    _declare_dedup("sign", "sign_group", "dedup_group"),
    _declare_dedup("split", "split_keys", groups="dedup_group", signed="dedup_sign"),
    _declare_dedup("compare", "compare_range", "dedup_split", ranges="dedup_split", signed="dedup_sign"),
    _declare_dedup("resolve", "resolve_edges", groups="dedup_group", edges="dedup_compare"),
    *_declare_measurement("pool", _SELECT_INPUTS),
    *_declare_measurement("tokens", _SELECT_INPUTS),
    Stage("select", 7, "select_documents", inputs=_SELECT_INPUTS, is_needed=_has_source),
    _MixStage("mix", 1, "list_files", variant="list"),
    _MixStage("mix", 1, "count_file", "mix_list", {}, get_tokenizer_thread_count, variant="count"),
    _MixStage("select", 1, "select_mixture", inputs={"files": "mix_list"}),
    _ShuffleStage("list_groups", inputs={"selection": "select"}, variant="group"),
    _ShuffleStage("write_group", "shuffle_group", {}, get_tokenizer_thread_count, variant="write"),
    Stage("subset", 3, "write_mini_shard", "select", {"exchanged": "shuffle_write"}, get_tokenizer_thread_count),
    Stage("tokenize", 2, "tokenize_shard", "select", {"text": "subset"}, is_needed=_is_tokenized, library="tokenizers"),
    Stage("publish", 3, "publish_release", inputs=_PUBLISH_INPUTS),
]


def build_pipeline(corpus: Corpus) -> list[Stage]:
    return [stage for stage in STAGES if stage.is_needed(corpus)]


def get_stage_versions(corpus: Corpus) -> dict[str, int | str]:
    return {
        stage.name: f"{stage.version} {stage.library} {version(stage.library)}" if stage.library else stage.version
        for stage in build_pipeline(corpus)
    }
