"""`shardmill verify`."""

from shardmill.cli.options import ReleaseArgument


def verify_files(location: ReleaseArgument) -> None:
    """Check every file of a release against its manifest."""
    from shardmill.api.release import open_release
    from shardmill.release.manifest import list_manifest_files
    from shardmill.release.verify import require_valid_release

    release = open_release(location)
    require_valid_release(release.store, release.manifest)
    print(f"{release.location}: all {len(list_manifest_files(release.manifest)):,} files match the manifest.")
