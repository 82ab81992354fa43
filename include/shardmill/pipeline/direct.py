"""The whole pipeline in one process, without Airflow."""

import time
from contextlib import ExitStack
from pathlib import Path

from shardmill.artifacts.outcomes import OutcomeRecorder
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import load_corpus
from shardmill.dedup.references import pin_references
from shardmill.pipeline.claims import Claim
from shardmill.pipeline.listing import resolve_partition
from shardmill.pipeline.planning import create_plan, find_published_version, open_corpus_store, start_plan
from shardmill.pipeline.resources import configure_libraries
from shardmill.pipeline.runner import StageRunner
from shardmill.release.latest import set_latest
from shardmill.storage.credentials import Credentials


def run_direct(definition: Path | Corpus, partition: str | None = None, trial_records: int | None = None) -> str:
    """Return the release's location. A trial leaves LATEST unchanged.

    `definition` is a corpus file, or a corpus whose scorers and transforms are in the working directory.
    """
    configure_libraries()
    planned_time, credentials = time.time(), Credentials()
    corpus = definition if isinstance(definition, Corpus) else load_corpus(definition)
    directory = Path.cwd() if isinstance(definition, Corpus) else definition.absolute().parent

    def build_version(claim: Claim | None) -> tuple[str, str]:
        """Return the partition's path and the version."""
        while True:
            context = create_plan(corpus, directory, partition, credentials, trial_records=trial_records)
            plan, runner = context.plan, StageRunner(context)
            if version := find_published_version(context):
                return plan.partition_path, version
            start_plan(context)
            with recorder._replace(plan_id=plan.id).record_failure():
                if claim:  # A run that started at the same time as this one may have claimed its partition later.
                    runner.get_result("select")
                    claim.wait_for_earlier_runs()
                    if pin_references(corpus, plan.partition, store, credentials) != plan.references:
                        log.info("dedup.against: a release has changed, so the run continues with a new plan.")
                        continue
                return plan.partition_path, runner.get_result("publish")

    partition, store, claim = resolve_partition(corpus, partition), open_corpus_store(corpus, credentials), None
    recorder = OutcomeRecorder(store, corpus.name, partition, bool(trial_records))
    with ExitStack() as stack:
        if corpus.dedup.uses_earlier and not trial_records:
            claim = Claim(store, corpus.name, partition)
            stack.enter_context(claim.hold_lease())
            claim.wait_for_earlier_runs()
        partition_path, version = build_version(claim)
        if not trial_records:
            set_latest(store.get_substore(partition_path), version, planned_time)
    recorder.clear_outcomes(planned_time)
    return store.get_uri(f"{partition_path}/{version}")
