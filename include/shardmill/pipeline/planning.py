"""Creates a plan: lists the shards, and freezes the settings, the stage versions, the tokenizer and all code."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill.artifacts import layout
from shardmill.common.errors import UsageErrorCollector
from shardmill.common.hashing import compute_digest
from shardmill.common.locations import make_absolute, redact_secrets
from shardmill.common.progress import log
from shardmill.common.units import format_count
from shardmill.config.corpus import Corpus
from shardmill.config.environment import get_default_store, get_memory_limit
from shardmill.curation.step_files import StepEnvironment
from shardmill.curation.user_code.code_files import compute_scorer_fingerprint
from shardmill.dedup.references import pin_references
from shardmill.mixture.pinning import MixturePinner
from shardmill.mixture.sources import MixSource
from shardmill.pipeline.checks import check_conditions, check_settings, probe_new_shards
from shardmill.pipeline.context import PlanContext
from shardmill.pipeline.graph import get_stage_versions
from shardmill.pipeline.head_search import HeadSearch, is_prefix_sufficient
from shardmill.pipeline.listing import check_download_size, group_whole_files, list_shards, resolve_partition
from shardmill.pipeline.plan_sources import assign_sources, store_plan
from shardmill.pipeline.row_group_draw import assign_row_groups
from shardmill.pipeline.trial import limit_mixture, limit_shards, relax_corpus
from shardmill.release.manifest import describe_partial_read
from shardmill.release.references import Reference
from shardmill.release.verify import is_release_intact
from shardmill.sources import SourceResolver
from shardmill.sources.skip_rules import log_skipped
from shardmill.stages.plan import Plan, get_library_version
from shardmill.storage import ObjectStore, StoredFile, open_store
from shardmill.storage.credentials import Credentials
from shardmill.tokenization.files import TokenizerInfo, resolve_tokenizer

if TYPE_CHECKING:
    from shardmill.curation.step import Step


def open_corpus_store(corpus: Corpus, credentials: Credentials) -> ObjectStore:
    return open_store(make_absolute(corpus.store or get_default_store()), credentials, corpus.conn_id)


def _compute_recipe_digest(
    corpus: Corpus,
    tokenizer: TokenizerInfo | None,
    references: list[Reference],
    mixture: list[MixSource],
    *fingerprints: object,
) -> str:
    """Code and files count by their content. Defaults are omitted, so that a new key changes no existing version."""
    locations = {"source", "store", "conn_id", "schedule", "steps", "scorers", "tokenize", "splits"}
    settings = corpus.model_dump(exclude=locations | {"mix", "shuffle"}, exclude_defaults=True)
    if corpus.shuffle_seed is not None:
        settings["shuffle"] = corpus.shuffle_seed
    if corpus.mix:
        titles = {item.name: [reference.title for reference in item.list_references(references)] for item in mixture}
        settings["mix"] = corpus.mix.export_settings(titles)
    if corpus.dedup.against:
        settings["dedup"] = corpus.dedup.export_settings([reference.title for reference in references])
    # Only Nanotron's files hold a Hub tokenizer's name.
    name = tokenizer.hub_name if tokenizer and "nanotron" in corpus.publish.formats else None
    hashes: list[object] | None = [tokenizer.sha256, tokenizer.config_sha256, name] if tokenizer else None
    # `Release.texts` reads `bos` from the manifest, so an explicit value counts even where the ids are equal.
    if hashes and tokenizer and corpus.tokenize and (tokenizer.bos or corpus.tokenize.bos != "auto"):
        hashes += [tokenizer.bos_id, corpus.tokenize.bos == "auto"]
    return compute_digest(settings, corpus.hash_splits, hashes, *fingerprints)


def _resolve_steps(corpus: Corpus, environment: StepEnvironment, errors: UsageErrorCollector) -> list[Step]:
    from shardmill.curation.step import get_step_class

    steps = []
    for entry in corpus.steps:
        with errors.collect_errors(f"steps.{entry.name}: "):
            step_class = get_step_class(entry)
            inputs = step_class.resolve_inputs(entry.name, entry.settings, environment)
            steps.append(step_class(entry.name, entry.settings, inputs, environment))
    return steps


def create_plan(
    corpus: Corpus,
    directory: Path,
    partition: str | None,
    credentials: Credentials,
    sources: SourceResolver | None = None,
    trial_records: int | None = None,
    is_dry_run: bool = False,
) -> PlanContext:
    """Return what a run would do now, without storing it. `directory` is the corpus file's.

    For a `head` subset, this reads shards to find out how many are needed, unless `is_dry_run`.
    """
    get_memory_limit()  # An invalid SHARDMILL_MEMORY or SHARDMILL_THREADS fails the plan, and not a later task.
    corpus = relax_corpus(corpus) if trial_records else corpus
    partition, store = resolve_partition(corpus, partition), open_corpus_store(corpus, credentials)
    sources = sources or SourceResolver(credentials, corpus.source.conn_id)
    tokenize, tokenizer, contents, scorers = corpus.tokenize, None, dict[str, bytes](), {}
    stage_versions, mixture = get_stage_versions(corpus), list[MixSource]()
    with UsageErrorCollector() as errors:
        # First, so that a missing partition costs no request for the tokenizer.
        with errors.collect_errors():
            shards, skipped = list_shards(corpus, directory, partition, sources, store)
        if tokenize:
            with errors.collect_errors():
                tokenizer, contents = resolve_tokenizer(
                    tokenize.tokenizer, **tokenize.model_dump(exclude={"tokenizer"})
                )
        for name, scorer in corpus.scorers.items():
            with errors.collect_errors():
                scorers[name] = compute_scorer_fingerprint(name, scorer, directory)
        with errors.collect_errors("dedup.against: "):
            references = pin_references(corpus, partition, store, credentials)
        if corpus.mix and tokenizer:
            pinner = MixturePinner(corpus, partition, store, credentials)
            mixture = pinner.pin_sources(tokenizer, get_library_version(stage_versions))
            references = pinner.references
        environment = StepEnvironment(corpus, directory, credentials)
        steps = _resolve_steps(corpus, environment, errors) if corpus.steps else []
        if errors.messages:  # `check_settings` will not be reached.
            check_conditions(corpus, errors)
    log_skipped(skipped)
    if trial_records and mixture:
        mixture = limit_mixture(mixture, trial_records)
    elif trial_records:
        shards = list(limit_shards(shards, corpus, trial_records))
    settings = corpus.model_dump()
    if not corpus.mix:
        settings["source"] = corpus.source.export_settings(redact_secrets)
    optional_parts = filter(None, ([step.fingerprint for step in steps], trial_records))
    recipe_digest = _compute_recipe_digest(
        corpus, tokenizer, references, mixture, scorers, stage_versions, *optional_parts
    )
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    tokenizer_key = layout.ArtifactKey("tokenizers", compute_digest(hashes))
    plan = Plan(
        inputs=[tokenizer_key.digest, *(reference.digest for reference in references)],
        partition_path=layout.get_release_path(corpus.name, partition),
        id="",
        partition=partition,
        settings=settings,
        recipe_digest=recipe_digest,
        stage_versions=stage_versions,
        directory=str(directory),
        sources=[],
        skipped=skipped,
        tokenizer=tokenizer,
        tokenizer_files={
            name: StoredFile(tokenizer_key.get_path(name), len(contents[name]), hashes[name]) for name in hashes
        },
        scorer_fingerprints=scorers,
        step_inputs={step.name: step.inputs for step in steps},
        references=references,
        mixture=mixture,
        trial_records=trial_records,
    )
    template = PlanContext(store, plan, credentials, corpus.source.patterns)
    template.tokenizer_contents = contents
    if is_prefix_sufficient(corpus):
        return HeadSearch(template, shards).create_plan(is_dry_run)
    if corpus.subset and corpus.subset.draws_row_groups:
        return assign_row_groups(template, shards, is_dry_run)
    return assign_sources(template, group_whole_files(shards, corpus))


def find_published_version(context: PlanContext) -> str | None:
    """Return the version that this plan has published, if that release is still intact."""
    version = (context.store.read_bytes(layout.get_published_version_path(context.plan.id)) or b"").decode()
    release = context.store.get_substore(f"{context.plan.partition_path}/{version}")
    return version if version and is_release_intact(release) else None


def check_plan_size(context: PlanContext) -> str:
    """Return a summary of what the plan reads. Raise if its download exceeds source.max_bytes."""
    summary = check_download_size(context.corpus, context.plan.sources, context.sources, context.store)
    if not (partial_read := context.plan.partial_read):
        return summary
    if partial_read.is_lower_bound:
        return f"{summary} (and as many of {partial_read.unread_count:,} more as the head needs)"
    return f"{summary} ({describe_partial_read(partial_read.export_summary())})"


def start_plan(context: PlanContext) -> None:
    """Run the checks that take under a minute, and store the plan for the stages."""
    plan, store = context.plan, context.cache.store
    if plan.mixture:
        token_count = sum(source.token_count for source in plan.mixture)
        size_summary = f"{token_count:,} tokens from {format_count(len(plan.references), 'release')}"
    elif plan.trial_records:
        max_records = max(len(source.files) or source.max_records for source in plan.sources)
        size_summary = f"a trial on {format_count(len(plan.sources), 'shard')}, up to {max_records:,} records each"
    else:
        size_summary = check_plan_size(context)
    check_settings(context)
    if plan.sources and not plan.sources[0].row_groups:  # A probe would fetch the footers once more.
        probe_new_shards(context)
    store_plan(context)
    for plan_id in context.search_plan_ids:
        store.delete_file(layout.get_live_marker_path(plan_id))
    log.info("plan: %s", size_summary)
