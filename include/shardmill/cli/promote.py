"""`shardmill promote`."""

from typing import Annotated

import typer

from shardmill.common.errors import ServiceError, UsageError


def promote_release(
    location: Annotated[str, typer.Argument(metavar="RELEASE", help="A version directory.")],
    force: Annotated[bool, typer.Option("--force", help="Promote a trial.")] = False,
) -> None:
    """Verify a release, and point its partition's LATEST at it. Later runs do not undo this rollback."""
    from shardmill.api.release import open_release
    from shardmill.release.latest import promote_version
    from shardmill.release.manifest import read_latest_version
    from shardmill.release.trials import is_trial
    from shardmill.release.verify import require_valid_release

    release = open_release(location)
    if not (partition := release.open_partition()):
        raise UsageError(
            f"{release.location}: is outside a store, so it has no LATEST. "
            f"Pass STORE/releases/{release.name}/{release.partition}/{release.version}."
        )
    if is_trial(release.manifest, partition) and not force:
        raise UsageError(f"{release.location}: is a trial, built from part of the data. To promote it, add --force.")
    require_valid_release(release.store, release.manifest)
    previous_version = read_latest_version(partition)
    record = promote_version(partition, release.version)
    if record.version != release.version:
        raise ServiceError(
            f"{partition.get_uri()}: a concurrent run or promotion has set LATEST to {record.version}. "
            "To replace that version, promote again."
        )
    history = "as before" if previous_version == release.version else f"and was {previous_version or 'not set'}"
    print(f"{partition.get_uri()}: LATEST is {release.version}, {history}.")
    if record.rolled_back:
        print(f"It stays until a run publishes a version other than {' or '.join(record.rolled_back)}.")
    print("No asset event is emitted: trigger the DAGs and mixtures that follow this corpus yourself.")
