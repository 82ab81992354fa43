"""Builds a release's manifest from the results of the earlier stages."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from shardmill.artifacts.layout import RELEASES, VERSION_PATTERN
from shardmill.artifacts.outcomes import RunOwner
from shardmill.artifacts.records import DedupSummary, MiniShardText, MixTotals, Selection, StepCounts
from shardmill.common.locations import strip_directories
from shardmill.config.corpus import Corpus
from shardmill.config.steps import StepEntry
from shardmill.curation.step import StepList
from shardmill.formats.records import join_member
from shardmill.release.manifest import FORMAT_VERSION, Manifest, ManifestFile
from shardmill.release.relative_paths import RelativePaths
from shardmill.release.samples import EMPTY_RULE
from shardmill.sources import Source
from shardmill.stages.plan import Plan, get_library_version
from shardmill.validation.results import ValidatedShard
from shardmill.validation.suite import ExpectationResult

_NUMBERS = re.compile(r"[-+\d.e, \[\]]+|distinct values: ([\d,]+ (missing|unexpected)(, )?)+")


def build_manifest(
    plan: Plan,
    steps: StepList,
    version: str,
    shards: Sequence[ValidatedShard],
    selection: Selection,
    texts: list[MiniShardText],
    files: list[ManifestFile],
    owner: RunOwner | None,
) -> Manifest:
    corpus, tokenizer, parts = plan.corpus, plan.tokenizer, [part for shard in shards for part in shard.parts]
    step_counts = selection.step_counts
    emptied = {name: step.dropped.get(EMPTY_RULE, 0) for name, step in step_counts.items()}
    by_rule = {name: _omit_zeros(step.dropped | {EMPTY_RULE: 0}) for name, step in step_counts.items()}
    dropped = {
        "empty": sum(part.empty_count for part in parts) + sum(emptied.values()),
        "drift": sum(shard.document_count for shard in shards if shard.is_excluded),
        "filter": sum(sum(rules.values()) for rules in by_rule.values()),
        **selection.dropped_counts,
    }
    reasons = sum((shard.invalid_counts for shard in shards), Counter[str]())
    read_counts = [shard.record_count for shard in shards]
    if corpus.mix:
        read_counts = [dropped["held_out"], *(group.rows.document_count for group in selection.groups)]
    counts = {
        "read": sum(read_counts),
        "published": sum(file["documents"] for file in files if file["format"] == "text"),
        "quarantined": reasons.total(),
    }
    assert counts["read"] == counts["published"] + counts["quarantined"] + sum(dropped.values()), (counts, dropped)
    splits: dict[str, Counter[str]] = {}
    for item, text in zip(selection.items, texts, strict=True):
        totals = splits.setdefault(item.split, Counter())
        totals.update(documents=item.document_count, text_bytes=text.text_bytes, tokens=0)
    for file in files:
        splits[file["split"]]["tokens"] += file["tokens"] if file["format"] == "megatron" else 0
    paths = RelativePaths(corpus.source.patterns, [shard.source.uri for shard in shards])
    named_shards = [(paths.convert_uri(shard.source.uri), shard) for shard in shards]
    drift = [(uri, change) for uri, shard in named_shards for change in shard.drift]
    skipped_members = dict.fromkeys(
        (uri, *member) for uri, shard in named_shards for part in shard.parts for member in part.skipped_members
    )
    return {
        "format": FORMAT_VERSION,
        "name": corpus.name,
        "partition": plan.partition,
        "version": version,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "trial": plan.trial_records,
        "partial_read": plan.partial_read and plan.partial_read.export_summary(),
        "run": owner._asdict() if owner else None,
        "counts": {**counts, "dropped": _omit_zeros(dropped)},
        "dropped_by_rule": _omit_zeros(by_rule | {"where": _omit_zeros(selection.where_counts)}),
        "edited_by_step": _omit_zeros({name: step.edited_count for name, step in step_counts.items()}),
        "emptied_by_step": _omit_zeros(emptied),
        "steps": [_describe_step(entry, step.fingerprint, step_counts[entry.name]) for entry, step in steps],
        "samples": selection.samples and selection.samples.path,
        "quarantined_by_reason": dict(reasons),
        "duplicates": selection.duplicate_count,
        "dedup": _describe_dedup(plan, selection.dedup) if selection.dedup else None,
        "mix": _describe_mix(plan, selection.mix) or None,
        "repaired": sum(part.repaired_count for part in parts),
        "splits": {name: dict(totals) for name, totals in splits.items()},
        "drift": [
            {"source": uri, **change._asdict(), "field": field}
            for (uri, change), field in zip(drift, steps.redact_texts([item.field for _, item in drift]), strict=True)
        ],
        "expectations": [
            _summarize_expectation(results, bool(corpus.steps))
            for results in zip(*(shard.results for shard in shards), strict=True)
        ],
        "sources": [
            {
                **shard.describe_quarantine(uri),
                "bytes": shard.download.bytes,
                "sha256": shard.download.sha256,
                "split": shard.source.split,
                "published": selection.statistics["shards"].get(str(index), [0, 0])[1],
                "duplicates": selection.statistics["shards"].get(str(index), [0])[-1],
                "excluded": shard.is_excluded,
                **_describe_group(plan.sources[index]),
            }
            for index, (uri, shard) in enumerate(named_shards)
        ],
        "skipped": [{"uri": paths.convert_uri(file.uri), "reason": file.reason} for file in plan.skipped]
        + [{"uri": join_member(uri, name), "reason": reason} for uri, name, reason in skipped_members],
        "tokenizer": tokenizer
        and {
            "name": strip_directories(tokenizer.name),
            "sha256": tokenizer.sha256,
            "eos": tokenizer.eos,
            "eos_id": tokenizer.eos_id,
            "bos": tokenizer.bos,
            "bos_id": tokenizer.bos_id,
            "special_tokens": tokenizer.special_tokens,
            "vocab_size": tokenizer.vocab_size,
            "dtype": tokenizer.dtype,
            "library": get_library_version(plan.stage_versions),
            "files": [
                {"path": f"tokenizer/{name}", "bytes": file.bytes, "sha256": file.sha256}
                for name, file in plan.tokenizer_files.items()
            ],
        },
        "scorers": plan.scorer_fingerprints,
        "settings": _export_settings(corpus, paths),
        "files": files,
    }


def _omit_zeros[T](values: dict[str, T]) -> dict[str, T]:
    return {name: value for name, value in values.items() if value}


def _describe_group(source: Source) -> dict[str, Any]:
    if not source.files:
        return {"row_groups": source.row_groups.indexes} if source.row_groups else {}
    first, last = (source.files[index].uri.removeprefix(source.uri) for index in (0, -1))
    return {"files": {"count": len(source.files), "first": first, "last": last}}


def _describe_dedup(plan: Plan, summary: DedupSummary) -> dict[str, Any]:
    settings = plan.corpus.dedup
    description = {
        "method": settings.method,
        "against": [
            {"name": item.name, "partition": item.partition, "version": item.version} for item in plan.references
        ],
        "matched_against": summary.reference_match_count,
        "cluster_sizes": {str(size): count for size, count in summary.cluster_sizes},
    }
    if not settings.bands:
        return description
    bands = dict(zip(("bands", "band_size"), settings.bands, strict=True))
    return description | {"threshold": settings.threshold, **bands, "truncated_buckets": summary.truncated_bucket_count}


def _describe_mix(plan: Plan, totals_by_name: dict[str, MixTotals]) -> dict[str, Any]:
    description = {}
    for source in plan.mixture:
        assert plan.corpus.mix
        totals = totals_by_name.get(source.name, MixTotals(0, 0, 0))
        references = source.list_references(plan.references)
        description[source.name] = {
            "versions": [reference.version for reference in references],
            "releases": [reference.title for reference in references],
            "weight": plan.corpus.mix.sources[source.name].weight,
            "tokens": totals.token_count,
            "documents": totals.document_count,
            "repeats": (totals.document_count + totals.held_out_count) / max(source.sum_train_totals("documents"), 1),
            "held_out": totals.held_out_count,
        }
    return description


def _describe_step(entry: StepEntry, fingerprint: str, counts: StepCounts) -> dict[str, Any]:
    identity = {"name": entry.name, "type": entry.type, "fingerprint": fingerprint}
    return identity | counts.resources | _omit_zeros({"counters": counts.counters})


def _export_settings(corpus: Corpus, paths: RelativePaths) -> dict[str, Any]:
    """Return the settings that describe the data, with no absolute local path."""
    settings = corpus.model_dump(exclude={"store", "conn_id", "schedule"})
    if corpus.mix:
        locations = {
            name: list(map(_export_release_location, item.release)) for name, item in corpus.mix.sources.items()
        }
        settings["mix"] = corpus.mix.export_settings(locations)
    else:
        settings["source"] = corpus.source.export_settings(paths.convert_uri)
    settings["steps"] = [{entry.type: entry.settings.export_settings()} for entry in corpus.steps]
    settings["scorers"] = {name: scorer.export_settings() for name, scorer in corpus.scorers.items()}
    settings["dedup"] = corpus.dedup.export_settings(list(map(_export_release_location, corpus.dedup.against)))
    if corpus.tokenize:
        settings["tokenize"]["tokenizer"] = strip_directories(corpus.tokenize.tokenizer)
    return settings


def _export_release_location(location: str) -> str:
    """A local path keeps what follows its store."""
    match = re.fullmatch(rf"/(?:.*/)?{RELEASES}/([^/]+/[^/]+(/{VERSION_PATTERN})?)", location)
    return match[1] if match else strip_directories(location)


def _summarize_expectation(results: Sequence[ExpectationResult], has_steps: bool) -> dict[str, Any]:
    """`results` are those of all shards. Only an expectation whose severity is not critical can have failed."""
    has_counts = results[0].checked is not None
    observed = dict.fromkeys(result.observed for result in results if result.observed)
    # Expectations see the records before the steps do, so an observed string may be one that a step removed.
    observed_values = [value for value in observed if not has_steps or _NUMBERS.fullmatch(value)]
    return {
        "title": results[0].title,
        "success": all(result.success for result in results),
        "severity": results[0].severity,
        "shards": len(results),
        "failed_shards": sum(not result.success for result in results),
        "checked": sum(result.checked or 0 for result in results) if has_counts else None,
        "unexpected": sum(result.unexpected or 0 for result in results) if has_counts else None,
        "observed": observed_values[:5],
    }
