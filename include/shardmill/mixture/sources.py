"""A mixture's sources as its plan has them."""

import re

import msgspec

from shardmill.common.errors import UsageError
from shardmill.release.manifest import Manifest
from shardmill.release.references import Reference
from shardmill.tokenization.files import TokenizerInfo


class PinnedRelease(msgspec.Struct):
    #: An index into the plan's references.
    reference: int
    #: The manifest's totals.
    splits: dict[str, dict[str, int]]
    #: Why its ids cannot be copied. Empty if they can.
    tokenizer_difference: str


class MixSource(msgspec.Struct):
    name: str
    #: Its share of the mixture.
    token_count: int
    max_repeats: int
    releases: list[PinnedRelease] = []
    #: In a trial, the documents of train that are read.
    max_documents: int | None = None

    @property
    def is_copied(self) -> bool:
        return not any(release.tokenizer_difference for release in self.releases)

    def list_references(self, plan_references: list[Reference]) -> list[Reference]:
        return [plan_references[release.reference] for release in self.releases]

    def sum_train_totals(self, key: str) -> int:
        """`key` is one of a split's totals in the manifest."""
        return sum(release.splits.get("train", {}).get(key, 0) for release in self.releases)

    def get_split_name(self, split: str) -> str:
        """`datasets` allows only word characters in a split's name."""
        return split if split == "train" else re.sub(r"\W", "_", f"{split}_{self.name}")


def find_tokenizer_difference(manifest: Manifest, tokenizer: TokenizerInfo, library: str) -> str:
    """Return why the ids of a release may differ from those that `tokenizer` gives, or an empty string."""
    if not (other := manifest["tokenizer"]):
        return "not tokenized"
    # The oldest releases of format 1 lack `bos_id` and `special_tokens`.
    # A change to Encoder that gives other ids needs a key in the manifest, and a comparison here.
    comparisons = {
        "tokenizer": other["sha256"] == tokenizer.sha256,
        "eos": other["eos_id"] == tokenizer.eos_id,
        "bos": other.get("bos_id") == tokenizer.bos_id,
        "special_tokens": other.get("special_tokens", "escape") == tokenizer.special_tokens,
        "tokenizers version": other.get("library") == library,
    }
    return next((f"other {name}" for name, is_equal in comparisons.items() if not is_equal), "")


def check_split_names(sources: list[MixSource]) -> None:
    """Letter case does not distinguish directories on every file system."""
    owners: dict[str, tuple[str, str]] = {}
    for source in sources:
        for split in {split for release in source.releases for split in release.splits} - {"train"}:
            name = source.get_split_name(split)
            if (owner := owners.setdefault(name.lower(), (source.name, split))) != (source.name, split):
                raise UsageError(
                    f"mix.sources: {owner[1]} of {owner[0]} and {split} of {source.name} would both become the split "
                    f"{name}. Rename one of these sources."
                )
