"""The checks of a validated shard's results, on its own and against the other shards."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from shardmill.common.errors import DataError, format_names, make_unpublished_error
from shardmill.config.sections import SchemaSettings
from shardmill.formats.detection import ENCODING_HINT
from shardmill.formats.records import join_member
from shardmill.sources.members import check_member_splits
from shardmill.stages.tally import MAX_LISTED_FILES
from shardmill.validation.drift import (
    MAX_EXCLUDED_FRACTION,
    check_required_fields,
    compute_baseline,
    find_drift,
    make_drift_error,
    make_exclusion_error,
    violates_schema,
)
from shardmill.validation.results import ValidatedShard, unbundle_shards
from shardmill.validation.suite import ExpectationResult, ExpectationSuite


def check_shard(shard: ValidatedShard, schema: SchemaSettings, suite: ExpectationSuite, quarantine_uri: str) -> None:
    uri, invalid_counts = shard.source.uri, shard.invalid_counts
    if not shard.record_count:
        raise DataError(f"{uri}: has no records. Replace it, or list it under source.exclude.")
    if shard.is_whole_file:  # `_pool_whole_files` applies the row-wise expectations.
        return _check_results(uri, [item for index, item in enumerate(shard.results) if not suite.is_row_wise(index)])
    if not shard.document_count and invalid_counts and (error := check_required_fields(uri, schema, shard.seen_fields)):
        raise error
    if not shard.results[0].success:
        reason = invalid_counts.most_common(1)[0][0]
        example = next(part.first_errors[reason] for part in shard.parts if reason in part.first_errors)
        hint = "Repair it, raise schema.max_bad, or list it under source.exclude."
        if reason == "not_utf8":
            hint = f"If only these records are corrupt, raise schema.max_bad. If not: {ENCODING_HINT}"
        raise DataError(
            f"{uri}: {invalid_counts.total():,} of its {shard.record_count:,} records are bad, and schema.max_bad "
            f"allows {schema.max_bad * 100:g}%. Most are like {example.rstrip('.')}. "
            f"All are in {quarantine_uri}. {hint}"
        )
    _check_results(uri, shard.results)
    if schema.fields:  # Without declared fields, drift is relative to the other shards.
        _apply_drift_policy(shard, schema, set())


def _check_results(subject: str, results: Iterable[ExpectationResult]) -> None:
    if failures := "; and ".join(f"{result.title}: {result}" for result in results if result.is_blocking):
        raise DataError(f"{subject}: fails {failures}. Change schema.expectations, or list it under source.exclude.")


def _apply_drift_policy(shard: ValidatedShard, schema: SchemaSettings, baseline: set[str]) -> None:
    shard.drift = find_drift(schema, shard.seen_fields, shard.extra_fields, baseline) if shard.document_count else []
    if violates_schema(schema, shard.drift):
        if schema.on_drift == "fail":
            raise make_drift_error(shard.source.uri, shard.drift)
        shard.is_excluded = schema.on_drift == "exclude"


def check_across_shards(items: Iterable[ValidatedShard], schema: SchemaSettings) -> None:
    """Run the checks that need all shards, and update each shard's drift and results."""
    shards, errors = unbundle_shards(items), []
    try:
        _check_archive_splits(shards)
        if files := [shard for shard in shards if shard.is_whole_file]:
            _pool_whole_files(files, schema)
    except DataError as error:
        raise make_unpublished_error([error]) from None
    baseline = compute_baseline([(shard.source.split, shard.extra_fields) for shard in shards if shard.document_count])
    for shard in shards:
        try:
            _apply_drift_policy(shard, schema, baseline)
        except DataError as error:
            errors.append(error)
    if errors:
        raise make_unpublished_error(errors, len(shards) - len(errors))
    if not schema.fields:
        _check_exclusions([shard for shard in shards if shard.source.split == "train"])


def _check_exclusions(shards: list[ValidatedShard]) -> None:
    """The baseline is inferred, so it may match only a few small shards, or none."""
    excluded = [shard for shard in shards if shard.is_excluded]
    excluded_count, total_count = (sum(shard.document_count for shard in group) for group in (excluded, shards))
    if excluded_count > MAX_EXCLUDED_FRACTION * total_count:
        uris, changes = [shard.source.uri for shard in excluded], {item for shard in excluded for item in shard.drift}
        raise make_unpublished_error([make_exclusion_error(uris, list(changes), excluded_count, total_count)])


def _check_archive_splits(shards: list[ValidatedShard]) -> None:
    """Compare the names of members across shards. The plan has checked the names of the other shards."""
    names: dict[str, dict[frozenset[str], str]] = defaultdict(dict)
    for shard in shards:
        for splits, member in shard.parts[-1].member_splits or [([], "")]:
            names[shard.source.split].setdefault(frozenset(splits), join_member(shard.source.uri, member))
    for split, names_by_splits in names.items():
        check_member_splits("source.uri", split, names_by_splits)


def _pool_whole_files(files: list[ValidatedShard], schema: SchemaSettings) -> None:
    """Apply the row-wise expectations to the shards whose documents are whole files, taken together."""
    pooled = ExpectationSuite(schema).pool_results([shard.results for shard in files])
    if not pooled[0].success:
        errors = ((shard.source.uri, *error) for shard in files for part in shard.parts for error in part.file_errors)
        lines = [f"{join_member(uri, member)}: {detail}" for uri, member, detail in islice(errors, MAX_LISTED_FILES)]
        raise DataError(
            f"{pooled[0].unexpected:,} of the {pooled[0].checked:,} files that are one document each are bad, and "
            f"schema.max_bad allows {schema.max_bad * 100:g}%. Raise it to quarantine them, or list them under "
            f"source.exclude. If a file is text in another encoding: {ENCODING_HINT}\n" + "\n".join(lines)
        )
    blocking = [index for index, result in pooled.items() if result.is_blocking]
    uris = [shard.source.uri for shard in files if any(not shard.results[index].success for index in blocking)]
    _check_results(format_names(uris, MAX_LISTED_FILES), pooled.values())
    for shard in files:
        for index, result in pooled.items():
            shard.results[index].success |= result.success
