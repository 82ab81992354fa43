"""A release's manifest. docs/releases.md describes its fields."""

import json
from typing import Any

import msgspec

from shardmill.common.errors import CorruptFileError, UsageError
from shardmill.common.units import format_count
from shardmill.formats.records import join_member
from shardmill.release.manifest_schema import ManifestSchema
from shardmill.storage import ObjectStore

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
Manifest = dict[str, Any]
#: A manifest's entry for a data file or tokenizer file. Each has `path`, `bytes` and `sha256`.
ManifestFile = dict[str, Any]


def read_manifest(release: ObjectStore) -> Manifest | None:
    """Return None if the directory has no manifest, and so is not a release."""
    data = release.read_bytes(MANIFEST_NAME)
    return None if data is None else parse_manifest(data, release.get_uri(MANIFEST_NAME))


def parse_manifest(data: bytes, uri: str) -> Manifest:
    try:
        manifest = json.loads(data)
        # Checked first, because a newer format may have none of the other keys.
        if manifest["format"] > FORMAT_VERSION:
            raise UsageError(
                f"{uri}: has format {manifest['format']}, which is newer than the supported format {FORMAT_VERSION}. "
                "Upgrade shardmill."
            )
        msgspec.convert(manifest, ManifestSchema)
        paths = [file["path"] for file in list_manifest_files(manifest)]
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise CorruptFileError(f"{uri}: is corrupt, or not a shardmill manifest ({cause}).") from None
    if any(path.startswith("/") or ".." in path.split("/") for path in paths):
        raise CorruptFileError(f"{uri}: lists a file outside the release.")
    return manifest


def list_manifest_files(manifest: Manifest) -> list[ManifestFile]:
    return [*manifest["files"], *(manifest["tokenizer"]["files"] if manifest["tokenizer"] else [])]


def list_steps(manifest: Manifest) -> list[tuple[str, str, dict[str, Any]]]:
    """Return each step's name, type and settings. The oldest manifests have no steps."""
    pairs = zip(manifest.get("steps", []), manifest["settings"].get("steps", []), strict=True)
    return [(step["name"], step["type"], entry[step["type"]]) for step, entry in pairs]


def count_tokens(manifest: Manifest) -> int:
    return sum(split["tokens"] for split in manifest["splits"].values())


def describe_inputs(manifest: Manifest) -> str:
    if mix := manifest.get("mix"):
        return format_count(sum(len(source["versions"]) for source in mix.values()), "release")
    suffix = f" ({describe_partial_read(summary)})" if (summary := manifest.get("partial_read")) else ""
    if groups := [source["files"]["count"] for source in manifest["sources"] if "files" in source]:
        return format_count(sum(groups) + len(manifest["sources"]) - len(groups), "file") + suffix
    return format_count(len(manifest["sources"]), "shard") + suffix


def describe_partial_read(summary: dict[str, Any]) -> str:
    """`summary` is a manifest's `partial_read`."""
    if summary["probability"]:
        return f"only a random {100 * summary['probability']:.3g}% of train's row groups"
    return f"{summary['unread_shards']:,} more not read, as the subset is a head"


def get_source_title(source: dict[str, Any]) -> str:
    """`source` is an entry of `sources`. Several groups of files may have the same `uri`."""
    if files := source.get("files"):
        return f"{join_member(source['uri'], files['first'])} to {files['last']}"
    return source["uri"]


def read_latest_version(store: ObjectStore, partition_directory: str = "") -> str:
    """Return an empty string if LATEST does not exist."""
    return (store.get_substore(partition_directory).read_bytes("LATEST") or b"").decode(errors="replace").strip()
