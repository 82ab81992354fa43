"""`shardmill check`."""

from typing import TYPE_CHECKING

from shardmill.cli.options import CorpusArgument, PartitionOption, load_corpus_file, require_pipeline

if TYPE_CHECKING:
    from shardmill.pipeline.context import PlanContext


def check_corpus(corpus: CorpusArgument, partition: PartitionOption = None) -> None:
    """Check the corpus file, the credentials and the schema of the shards that a run reads, without downloading."""
    require_pipeline()
    from shardmill.common.errors import merge_errors
    from shardmill.pipeline.checks import check_settings
    from shardmill.pipeline.planning import check_plan_size, create_plan, find_published_version
    from shardmill.release.mix_table import format_table
    from shardmill.storage.credentials import Credentials
    from shardmill.validation.drift import describe_drift
    from shardmill.validation.probe import probe_shards

    context = create_plan(load_corpus_file(corpus), corpus.absolute().parent, partition, Credentials(), is_dry_run=True)
    if context.corpus.mix:
        table, shortages = _estimate_mixture(context)
        print(*format_table(table), sep="\n")
    else:
        print(check_plan_size(context))
    version = find_published_version(context)
    print(f"store: {context.store.get_uri()}" + (f", which already has this release, {version}" if version else ""))
    if tokenizer := context.plan.tokenizer:
        print(
            f"tokenizer: {tokenizer.name}, {f'BOS {tokenizer.bos}' if tokenizer.bos else 'no BOS'}, EOS {tokenizer.eos}"
        )
    check_settings(context)
    if context.corpus.mix:
        print("\n".join(shortages) or "The settings, the credentials and the manifest of every source are valid.")
        return
    results = probe_shards(context.sources, context.plan.sources, context.corpus.schema_)
    for result in results:
        if result.drift:
            print(f"drift in {result.source.uri}: {describe_drift(result.drift)}")
    if errors := [result.error for result in results if result.error]:
        raise merge_errors(errors, f"{len(errors):,} of {len(results):,} shards would fail the run.")
    shards = "these shards" if context.plan.partial_read else "every shard"
    print(f"The settings, the credentials and the start of {shards} are valid.")


def _estimate_mixture(context: PlanContext) -> tuple[list[list[str]], list[str]]:
    """Return the table, and a message for each source that seems too small. `~` marks an estimate."""
    from shardmill.mixture.sizes import describe_shortage
    from shardmill.release.mix_table import format_repeats
    from shardmill.stages.mix import list_files

    plan, mix = context.plan, context.corpus.mix
    assert mix and context.file_counter
    estimates = list_files(plan, context.file_counter).token_estimates
    rows = [["source", "weight", "share", "tokens", "available", "repeats", "max_repeats", "releases", "ids"]]
    for source in plan.mixture:
        mark, repeats = "" if source.is_copied else "~", source.token_count / estimates[source.name]
        differences = ", ".join(
            dict.fromkeys(release.tokenizer_difference for release in source.releases if release.tokenizer_difference)
        )
        weight, share = f"{mix.sources[source.name].weight:g}", f"{source.token_count / mix.tokens:.1%}"
        counts = f"{source.token_count:,}", f"{mark}{estimates[source.name]:,}", mark + format_repeats(repeats)
        ids = "copied" if source.is_copied else f"re-tokenized ({differences})"
        rows.append([source.name, weight, share, *counts, f"{source.max_repeats:,}", f"{len(source.releases):,}", ids])
    shortages = (describe_shortage(source, estimates[source.name], " by estimate") for source in plan.mixture)
    return rows, list(filter(None, shortages))
