"""Publish: link or copy the artifacts into a release, and write its manifest last."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.layout import get_live_marker_path, get_published_version_path
from shardmill.artifacts.outcomes import RunOwner
from shardmill.artifacts.records import MiniShardText, Selection, TokenFiles
from shardmill.artifacts.relocation import relocate_outputs
from shardmill.common.concurrency import map_requests, map_small_requests
from shardmill.common.errors import NotFoundError, ServiceError
from shardmill.common.hashing import compute_digest
from shardmill.curation.step import StepList
from shardmill.mixture.counting import FileCounter
from shardmill.mixture.published import read_mixture_samples
from shardmill.release.card import render_card
from shardmill.release.manifest import MANIFEST_NAME
from shardmill.release.report import render_report
from shardmill.release.verify import is_release_intact
from shardmill.selection.published import read_published_samples
from shardmill.stages.manifest import build_manifest
from shardmill.stages.plan import Plan
from shardmill.stages.shard_checks import check_across_shards
from shardmill.storage import ChecksumError, StoredFile
from shardmill.validation.results import ValidatedShard, unbundle_shards

_SUFFIX = re.compile(r"\.(parquet|jsonl\.zst|bin|idx|ds(?:\.\w+)?)$")


def publish_release(
    selection: Selection,
    texts: list[MiniShardText],
    plan: Plan,
    cache: ArtifactCache,
    steps: StepList,
    owner: RunOwner | None,
    file_counter: FileCounter | None,
    shards: Sequence[ValidatedShard] = (),
    tokens: Sequence[TokenFiles] = (),
) -> str:
    """Return the version. An intact release of that version is left untouched."""
    shards = unbundle_shards(shards)
    store, contents = cache.durable_store, [(shard.digest, shard.source.split) for shard in shards]
    version = compute_digest(plan.recipe_digest, plan.partition, contents, *plan.provenance_uris)[:12]
    release = store.get_substore(directory := f"{plan.partition_path}/{version}")
    copies: dict[str, StoredFile] = {}
    if not is_release_intact(release):
        check_across_shards(shards, plan.corpus.schema_)
        files = sorted(_list_files(selection, texts, tokens), key=lambda pair: pair[0]["format"] != "text")
        entries = [entry for entry, _ in files]
        manifest = build_manifest(plan, steps, version, shards, selection, texts, entries, owner)
        copies = {entry["path"]: file for entry, file in files}
        copies |= {f"tokenizer/{name}": file for name, file in plan.tokenizer_files.items()}
        _publish_copies(cache, {f"{directory}/{path}": file for path, file in copies.items()})
        if plan.corpus.mix and file_counter:
            samples = read_mixture_samples(selection.groups, file_counter)
        else:
            samples = list(read_published_samples(selection.items, texts, cache))
        release.publish_bytes("README.md", render_card(manifest).encode())
        release.publish_bytes("report.html", render_report(manifest, selection.statistics, samples).encode())
        release.publish_bytes(MANIFEST_NAME, msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n")
    store.write_bytes(get_published_version_path(plan.id), version.encode())
    store.delete_file(get_live_marker_path(plan.id))
    if store.account:
        relocate_outputs(store, {file.path: f"{directory}/{path}" for path, file in copies.items()}, plan.id)
    return version


def _list_files(
    selection: Selection, texts: list[MiniShardText], tokens: Sequence[TokenFiles]
) -> Iterator[tuple[dict[str, Any], StoredFile]]:
    """Yield each data file's manifest entry and artifact. Of a format's files, the first has the counts."""
    shard_counts: Counter[str] = Counter()
    for index, (shard, text) in enumerate(zip(selection.items, texts, strict=True)):
        for format_name, files in (text.files | (tokens[index].files if tokens else {})).items():
            for file in files:
                has_counts, suffix = file is files[0], _SUFFIX.findall(file.path)[0]
                entry = {
                    "path": f"{format_name}/{shard.split}/{shard_counts[shard.split]:05}.{suffix}",
                    "format": format_name,
                    "split": shard.split,
                    "documents": shard.document_count if has_counts else 0,
                    "tokens": tokens[index].token_count if has_counts and format_name not in text.files else 0,
                    "bytes": file.bytes,
                    "sha256": file.sha256,
                }
                yield entry, file
        shard_counts[shard.split] += 1


def _publish_copies(cache: ArtifactCache, copies: dict[str, StoredFile]) -> None:
    """`copies` maps target paths to artifacts. All corrupt artifacts are removed, so one new plan suffices."""

    def try_copy(target: str) -> bool:
        try:
            if copies[target].path == target:  # A relocated file of a release that is being restored.
                return cache.store.is_intact(copies[target], -math.inf)
            cache.durable_store.publish_copy(copies[target], target)
        except ChecksumError, NotFoundError:
            return False
        return True

    results = (map_small_requests if cache.store.account else map_requests)(try_copy, copies)
    if failed := [target for target, is_copied in zip(copies, results, strict=True) if not is_copied]:
        cache.verify_files(copies[target] for target in failed)
        raise ServiceError(
            f"{cache.store.get_uri(failed[0])}: the copy is missing or differs from its intact source, "
            f"{cache.store.get_uri(copies[failed[0]].path)}. Check the storage, and run again."
        )
