"""An opened plan. A stage's function requests each of these attributes that it needs by a parameter of that name."""

import secrets
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill.artifacts.cache import SHARED_STORE_HINT, ArtifactCache, load_json
from shardmill.artifacts.layout import get_live_marker_path, get_plan_path
from shardmill.artifacts.outcomes import RunOwner
from shardmill.common.errors import StalePlanError, format_names
from shardmill.common.hashing import compute_digest
from shardmill.curation.step_files import StepEnvironment
from shardmill.pipeline.graph import get_stage_versions
from shardmill.release.references import ReferenceReleases
from shardmill.sources import SourceResolver
from shardmill.stages.plan import Plan
from shardmill.storage import ObjectStore
from shardmill.storage.credentials import Credentials

if TYPE_CHECKING:
    from shardmill.curation.processor import DocumentProcessor, ProcessorRunner
    from shardmill.curation.step import StepList
    from shardmill.curation.user_code.scorer import Scorer
    from shardmill.mixture.counting import FileCounter
    from shardmill.tokenization.encoder import Encoder


class PlanContext:
    def __init__(self, store: ObjectStore, plan: Plan, credentials: Credentials, urls: Iterable[str]) -> None:
        """`urls` are the corpus file's, with the secrets that `plan` omits."""
        self.store, self.plan, self.corpus = store, plan, plan.corpus
        self.cache = ArtifactCache(store, plan.stage_versions)
        urls = [url.replace("{partition}", plan.partition) for url in urls]
        self.sources = SourceResolver(credentials, self.corpus.source.conn_id, urls)
        self.references = ReferenceReleases(plan.references, credentials, self.corpus.conn_id)
        self._credentials = credentials
        #: By file name. Only the process that made the plan has them.
        self.tokenizer_contents: dict[str, bytes] = {}
        #: The DAG run that executes the plan, if any.
        self.owner: RunOwner | None = None
        #: The plans that found this one's shards. They keep its artifacts from `gc` until it is stored.
        self.search_plan_ids: list[str] = []

    def mark_live(self) -> None:
        """Tell `gc` that a run still needs this plan's artifacts. On S3, only new content gives a new ETag."""
        self.cache.store.write_bytes(get_live_marker_path(self.plan.id), secrets.token_bytes(8))

    @cached_property
    def encoder(self) -> Encoder:
        from shardmill.tokenization.encoder import Encoder

        assert self.plan.tokenizer
        content, file = self.tokenizer_contents.get("tokenizer.json"), self.plan.tokenizer_files["tokenizer.json"]
        return Encoder(content or self.cache.read_verified(file), self.plan.tokenizer)

    def load_encoder(self) -> Encoder:
        """For a stage that may not need it."""
        return self.encoder

    @cached_property
    def file_counter(self) -> FileCounter | None:
        from shardmill.mixture.counting import FileCounter

        tokenizer = self.plan.tokenizer
        return FileCounter(self.cache, self.references, tokenizer, self.load_encoder) if tokenizer else None

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        from shardmill.curation.user_code.scorer import Scorer

        directory, fingerprints = Path(self.plan.directory), self.plan.scorer_fingerprints
        return {name: Scorer(item, fingerprints[name], name, directory) for name, item in self.corpus.scorers.items()}

    @cached_property
    def steps(self) -> StepList:
        from shardmill.curation.step import create_steps

        environment = StepEnvironment(self.corpus, Path(self.plan.directory), self._credentials)
        return create_steps(self.corpus.steps, self.plan.step_inputs, environment)

    @cached_property
    def processors(self) -> ProcessorRunner:
        from shardmill.curation.processor import ProcessorRunner
        from shardmill.curation.token_counter import TOKEN_COUNTER, TokenCounter

        processors: dict[str, DocumentProcessor] = {**self.scorers}
        if self.corpus.tokenize and self.plan.tokenizer and "tokens" in self.corpus.measurements:
            fingerprint = compute_digest(self.plan.tokenizer.identity, self.plan.stage_versions["tokenize"])
            processors[TOKEN_COUNTER] = TokenCounter(self.corpus.tokenize, fingerprint, self.load_encoder)
        return ProcessorRunner(self.cache, processors)


def open_plan(
    store: ObjectStore, plan_id: str, credentials: Credentials, get_urls: Callable[[], Iterable[str]] = list
) -> PlanContext:
    """Raise unless this process has the stage versions that the plan was made with."""
    plan, location = load_json(store, get_plan_path(plan_id), Plan), store.get_uri(get_plan_path(plan_id))
    if plan is None:
        raise StalePlanError(f"{location}: is missing, or from another version of shardmill. {SHARED_STORE_HINT}")
    urls = get_urls() if any(source.fingerprint for source in plan.sources) else ()
    context = PlanContext(store, plan, credentials, urls)
    if changed := {name for name, _ in get_stage_versions(context.corpus).items() ^ plan.stage_versions.items()}:
        raise StalePlanError(
            f"{location}: this worker's version of the stage {format_names(changed)}, or of its library, is not the "
            "planned one. Deploy the same version on all workers, and start a new run."
        )
    context.mark_live()
    return context
