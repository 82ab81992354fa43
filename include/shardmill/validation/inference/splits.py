"""Infers `source.uri` and `source.not_held_out` from the names of files and of archive members."""

import re
from typing import Any

from shardmill.common.locations import get_common_prefix
from shardmill.common.progress import log
from shardmill.config.read_options import ReadOptions
from shardmill.formats.detection import get_format_from_name
from shardmill.formats.records import join_member
from shardmill.sources import Listing, Source, SourceResolver, create_reader
from shardmill.sources.split_names import SplitProposal, get_distinct_names, get_named_splits, propose_splits

#: Listing a tar archive reads all of it.
MAX_LISTED_TAR_BYTES = 500_000_000
MAX_LISTED_ARCHIVES = 20


def infer_splits(uri: str, listing: Listing, sources: SourceResolver) -> dict[str, Any]:
    """`uri` has no secret."""
    if splits := _get_saved_splits(listing):
        return {"uri": splits}
    names = get_distinct_names([[shard.uri for shard in listing.shards]])
    proposals = [propose_splits(names)]
    archives = [
        shard
        for shard in listing.shards
        if get_format_from_name(shard.uri) == "archive"
        and (len(names) == 1 or not get_named_splits(names[shard.uri]) - {"train"})
    ]
    is_affordable = sum(shard.size or 0 for shard in archives) <= MAX_LISTED_TAR_BYTES
    proposals += (_propose_member_splits(shard, sources, is_affordable) for shard in archives[:MAX_LISTED_ARCHIVES])
    patterns: dict[str, list[str]] = {"train": [uri]}
    for proposal in proposals:
        for split, items in proposal.held_out_patterns.items():
            patterns.setdefault(split, []).extend(items)
    if not proposals[-1 if len(names) == 1 else 0].has_training_files and len(patterns) > 1:
        del patterns["train"]
    ambiguous_names = [name for proposal in proposals for name in proposal.ambiguous_names]
    if ambiguous_names or patterns.keys() != {"train"}:
        log.warning("The splits are guessed from the files' names. List training files in source.not_held_out.")
    source: dict[str, Any] = {"uri": uri if patterns.keys() == {"train"} else patterns}
    return source | ({"not_held_out": ambiguous_names} if ambiguous_names else {})


def _get_saved_splits(listing: Listing) -> dict[str, str]:
    """Return the directories of a `DatasetDict` by split, if it has all of the shards."""
    directories = dict.fromkeys(shard.uri.rpartition("/")[0] for shard in listing.shards)
    root = get_common_prefix(directories)
    splits = {directory.removeprefix(root): directory for directory in directories}
    is_saved = any(file.uri == f"{root}dataset_dict.json" for file in listing.skipped)
    return splits if is_saved and all(re.fullmatch(r"(?!all$)\w{1,60}", name, re.A) for name in splits) else {}


def _propose_member_splits(archive: Source, sources: SourceResolver, is_affordable: bool) -> SplitProposal:
    with sources.open_shard(archive) as stream:
        reader = create_reader(stream, archive, ReadOptions())
        if reader.format != "zip" and not (reader.format == "tar" and is_affordable):
            log.warning("%s: its members were not listed. A run reports those with held-out names.", archive.uri)
            return SplitProposal({}, [], True)
        members = reader.list_members()
        names = [item.name for item in members if reader.selector.select_member(item.name, bool(item.open_stream))]
    distinct_names = get_distinct_names([names])
    return propose_splits({join_member(archive.uri, name): distinct_names[name] for name in names})
