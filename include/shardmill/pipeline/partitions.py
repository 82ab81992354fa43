"""Maps a schedule's ticks to partitions, and finds those that need a run. All times are UTC."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from croniter import croniter

from shardmill.common.errors import PartitionMissingError
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.config.sections import ScheduleSettings
from shardmill.release.latest import is_up_to_date
from shardmill.storage.credentials import Credentials

#: Ends the search when a format has fewer partitions than `lookback`.
MAX_TICKS = 20_000


def get_partition(schedule: ScheduleSettings, tick: datetime) -> str:
    return tick.astimezone(UTC).strftime(schedule.partition or "all")


def list_earlier_partitions(schedule: ScheduleSettings, tick: datetime) -> list[str]:
    """Return the `lookback` partitions before that of `tick`, oldest first. Many ticks may share one partition."""
    tick = datetime.fromtimestamp(tick.timestamp(), UTC)
    partitions = {get_partition(schedule, tick): None}
    for _ in range(MAX_TICKS):
        if len(partitions) > schedule.lookback:
            break
        midnight = tick.replace(hour=0, minute=0, second=0, microsecond=0)
        is_constant_all_day = get_partition(schedule, midnight) == get_partition(schedule, tick)
        tick = croniter(schedule.cron, midnight if is_constant_all_day else tick).get_prev(datetime)
        partitions[get_partition(schedule, tick)] = None
    return list(partitions)[:0:-1]


def find_outdated_partitions(
    corpus: Corpus, directory: Path, partitions: Iterable[str], credentials: Credentials
) -> Iterator[str]:
    """Yield the partitions that exist, and whose LATEST is not what a run would publish now."""
    from shardmill.pipeline.planning import create_plan, find_published_version
    from shardmill.sources import SourceResolver

    # Most partitions may be missing. A shared resolver lists their parent on the Hub only once.
    sources = SourceResolver(credentials, corpus.source.conn_id)
    is_earlier_outdated = False
    for partition in partitions:
        try:
            context = create_plan(corpus, directory, partition, credentials, sources, is_dry_run=True)
        except PartitionMissingError:
            log.info("%s: does not exist", partition)
            continue
        releases = context.store.get_substore(context.plan.partition_path)
        if is_up_to_date(releases, find_published_version(context)) and not is_earlier_outdated:
            log.info("%s: up to date", partition)
        else:
            log.info("%s: new or changed", partition)
            is_earlier_outdated = corpus.dedup.uses_earlier
            yield partition
