"""What a run omits from train, because its subset does not need it."""

from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from shardmill.sources.source import Source

if TYPE_CHECKING:
    from shardmill.config.corpus import Corpus

type Method = Literal["head", "row_groups"]


class PartialRead(msgspec.Struct):
    method: Method
    unread_count: int
    #: Only if they can change `provenance.uri`.
    unread_uris: list[str]
    #: For `row_groups`: of each row group.
    probability: float | None = None
    #: For `head` in a dry run: a run may need more shards than the plan has.
    is_lower_bound: bool = False

    @classmethod
    def from_unread_shards(cls, method: Method, shards: list[Source], corpus: Corpus) -> Self:
        affects_provenance = corpus.publish.provenance and len(corpus.source.patterns) > 1
        return cls(method, len(shards), [shard.uri for shard in shards] if affects_provenance else [])

    def export_summary(self) -> dict[str, Any]:
        """Return the manifest's `partial_read`."""
        return {"method": self.method, "unread_shards": self.unread_count, "probability": self.probability}
