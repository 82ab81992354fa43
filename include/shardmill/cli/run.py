"""`shardmill run`."""

from collections.abc import Callable
from typing import Annotated

import typer

from shardmill.cli.options import CorpusArgument, PartitionOption, load_corpus_file, require_pipeline
from shardmill.common.errors import StalePlanError, UsageError
from shardmill.common.pandas_import import defer_pandas_import
from shardmill.common.progress import log
from shardmill.common.units import parse_record_count
from shardmill.validation import gx

#: A run starts again with a new plan if a source changes or an artifact is corrupt.
MAX_PLAN_ATTEMPTS = 3


def retry_stale_plans[T](build_release: Callable[[], T]) -> T:
    for _ in range(MAX_PLAN_ATTEMPTS - 1):
        try:
            return build_release()
        except StalePlanError as error:
            log.warning("%s\nStarting again with a new plan.", error)
    return build_release()


def run_corpus(
    corpus: CorpusArgument,
    partition: PartitionOption = None,
    direct: Annotated[bool, typer.Option("--direct", help="Run the same stages without Airflow.")] = False,
    trial: Annotated[
        str | None,
        typer.Option(metavar="N", help="Build from about N records, without Airflow, and leave LATEST alone."),
    ] = None,
) -> None:
    """Build a release through the corpus's Airflow DAG, and print its location."""
    require_pipeline()
    if (trial_records := None if trial is None else parse_record_count(trial)) == 0:
        raise UsageError("--trial: the number of records must be at least 1.")
    gx.start_worker()
    if load_corpus_file(corpus).mix:
        gx.stop_worker()
    from shardmill.api.release import Release, open_release
    from shardmill.cli.show import format_summary

    def build_release() -> Release:
        if direct or trial_records:
            from shardmill.pipeline.direct import run_direct

            defer_pandas_import()
            return open_release(run_direct(corpus, partition, trial_records))
        from shardmill_airflow.local.run import run_dag

        return run_dag(corpus, partition)

    release = retry_stale_plans(build_release)
    log.info("\n%s\n", format_summary(release))
    print(release.location)
