"""A partition's LATEST, which names the version of the run that was planned last, or a promoted version.

`.planned` is the commit record: an atomic update of it decides between concurrent runs and promotions.
`.huggingface.yaml` and LATEST are derived from it, each in an atomic update that reads the record again. A delayed
writer therefore cannot restore an older version, and any writer completes the writes of one that crashed.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from shardmill.common.errors import CorruptFileError
from shardmill.common.progress import log
from shardmill.release.manifest import MANIFEST_NAME, read_latest_version, read_manifest
from shardmill.release.trials import unmark_trial
from shardmill.storage import ObjectStore

_RECORD_PATH = ".planned"


class LatestRecord(NamedTuple):
    #: Of the run that was planned last. A promotion does not change it.
    planned_time: float
    version: str
    #: The versions that promotions have replaced, starting with the one that a run published.
    rolled_back: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        return f"{self.planned_time} {' '.join([self.version, *self.rolled_back])}\n".encode()


def set_latest(partition: ObjectStore, version: str, planned_time: float) -> bool:
    """Return whether LATEST changed. `planned_time` is when the run read its settings and listed its sources."""
    previous_version = read_latest_version(partition)

    def choose_record(current: LatestRecord) -> LatestRecord:
        # A time in the future comes from a machine with clock skew.
        is_newer = planned_time < current.planned_time <= time.time()
        if (is_newer or version in current.rolled_back) and _has_release(partition, current.version):
            return current if is_newer else current._replace(planned_time=planned_time)
        return LatestRecord(planned_time, version)

    unmark_trial(partition, version)
    record = _update_record(partition, choose_record)
    if record.version == version:
        log.info("publish: LATEST is %s%s", version, ", as before" if previous_version == version else "")
        return previous_version != version
    if version in record.rolled_back:
        message = "publish: LATEST stays %s, because %s was rolled back. To undo that: shardmill promote %s"
        log.warning(message, record.version, version, partition.get_uri(version))
    else:
        cause = "which was promoted" if record.rolled_back else "from a run that was planned after this one"
        log.info("publish: LATEST stays %s, %s", record.version, cause)
    return False


def promote_version(partition: ObjectStore, version: str) -> LatestRecord:
    """Return the resulting record, which has another version if a concurrent writer came later."""

    def choose_record(current: LatestRecord) -> LatestRecord:
        replaced = list(filter(None, [*current.rolled_back, current.version]))
        # Promoting the version that a run published last ends the rollback.
        rolled_back = () if replaced[:1] == [version] else tuple(name for name in replaced if name != version)
        return LatestRecord(current.planned_time, version, rolled_back)

    return _update_record(partition, choose_record)


def is_up_to_date(partition: ObjectStore, version: str | None) -> bool:
    """Return whether a run that publishes `version` would leave LATEST unchanged."""
    if version == (latest_version := read_latest_version(partition)):
        return True
    record = read_record(partition)
    return (
        version in record.rolled_back and record.version == latest_version and _has_release(partition, record.version)
    )


def read_record(partition: ObjectStore) -> LatestRecord:
    """A record that holds only a time refers to the version in LATEST."""
    with suppress(ValueError):
        seconds, *versions = (partition.read_bytes(_RECORD_PATH) or b"").decode(errors="replace").split()
        version, *rolled_back = versions or [read_latest_version(partition)]
        return LatestRecord(float(seconds), version, tuple(rolled_back))
    return LatestRecord(0, read_latest_version(partition))


def _has_release(partition: ObjectStore, version: str) -> bool:
    return version.isalnum() and bool(partition.stat_file(f"{version}/{MANIFEST_NAME}"))


def _update_record(partition: ObjectStore, choose_record: Callable[[LatestRecord], LatestRecord]) -> LatestRecord:
    """Return the record that LATEST was derived from."""
    records = []

    def render_latest() -> bytes:
        records.append(read_record(partition))
        return f"{records[-1].version}\n".encode()

    partition.update_file(_RECORD_PATH, lambda: choose_record(read_record(partition)).to_bytes())
    # Without this, `load_dataset` on the partition's directory would concatenate all of its versions.
    partition.update_derived_file(".huggingface.yaml", lambda: _render_header(partition))
    partition.update_derived_file("LATEST", render_latest)
    return records[-1]


def _render_header(partition: ObjectStore) -> bytes | None:
    from shardmill.release.card import render_card_header

    version = read_record(partition).version
    with suppress(CorruptFileError):
        if manifest := read_manifest(partition.get_substore(version)):
            return render_card_header(manifest, f"{version}/").encode()
    return None
