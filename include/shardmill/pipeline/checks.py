"""The checks of a plan that need no stage."""

from itertools import compress

from shardmill.artifacts import layout
from shardmill.common.concurrency import map_small_requests
from shardmill.common.errors import CorruptFileError, UsageErrorCollector, merge_errors
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.mixture.sizes import check_manifest_sizes
from shardmill.pipeline.context import PlanContext
from shardmill.sources.source import Source, sample_evenly
from shardmill.stages.download import make_download_key

#: Of more shards than this, an evenly spaced sample is probed. Of a bundle, the first shard is.
MAX_PROBED_SHARDS = 200


def check_settings(context: PlanContext) -> None:
    """Load the tokenizer, the scorers and the steps, and check the conditions and a mixture's sizes."""
    with UsageErrorCollector() as errors:
        with errors.collect_errors():
            is_copied = context.plan.mixture and all(source.is_copied for source in context.plan.mixture)
            _ = context.plan.tokenizer and not is_copied and context.encoder
        with errors.collect_errors():
            check_manifest_sizes(context.plan.mixture)
        for scorer in context.scorers.values():
            with errors.collect_errors():
                scorer.load_function()
        for index, entry in enumerate(context.corpus.steps):
            with errors.collect_errors(f"steps.{entry.name}: "):
                context.steps.load_steps(slice(index, index + 1))
        check_conditions(context.corpus, errors)


def check_conditions(corpus: Corpus, errors: UsageErrorCollector) -> None:
    """Check `where` and `schema.expectations`."""
    if corpus.mix:
        return
    from shardmill.validation.suite import ExpectationSuite

    if corpus.where:
        from shardmill.selection.where import create_conditions

        for condition in create_conditions(corpus):
            with errors.collect_errors():
                condition.check_expression(corpus)
    with errors.collect_errors():
        ExpectationSuite(corpus.schema_).check_expectations()


def probe_new_shards(context: PlanContext) -> None:
    from shardmill.validation.probe import probe_shards

    def is_new(item: Source) -> bool:
        key = make_download_key(item, context.plan.id, context.cache)
        return not context.store.stat_file(layout.get_download_record_path(key.digest))

    items, schema = sample_evenly(context.plan.items, MAX_PROBED_SHARDS), context.corpus.schema_
    new_items = list(compress(items, map_small_requests(is_new, items, context.store.account)))
    if new_items and not schema.fields and schema.on_drift == "fail":  # Drift is relative to the other shards.
        new_items = items
    new_shards = [item.shards[0] if item.shards else item for item in new_items]
    errors = [result.error for result in probe_shards(context.sources, new_shards, schema) if result.error]
    # A corrupt or unreachable shard fails only its own task. Any other error probably comes from a wrong setting.
    if any(not (isinstance(error, CorruptFileError) or error.retryable) for error in errors):
        raise merge_errors(errors, "Nothing was downloaded or published.")
    for error in errors:
        log.warning("%s", error)
