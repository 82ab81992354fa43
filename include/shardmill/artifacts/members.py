"""The names of a part's members: the files of an archive, or of a group of small files."""

from collections.abc import Mapping

import msgspec
import zstandard

from shardmill.artifacts.cache import ArtifactCache
from shardmill.artifacts.records import Part


def encode_member_names(names: Mapping[int, str]) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(names))


def load_member_names(cache: ArtifactCache, part: Part) -> dict[int, str]:
    if not part.member_names:
        return {}
    return msgspec.msgpack.decode(zstandard.decompress(cache.read_verified(part.member_names)), type=dict[int, str])
