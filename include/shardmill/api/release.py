"""Opening a release and reading it as documents or datasets."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from shardmill.common.locations import make_absolute
from shardmill.release.lookup import locate_release, require_release
from shardmill.release.manifest import ManifestFile
from shardmill.release.reader import ReleaseReader
from shardmill.storage import ObjectStore, open_store

if TYPE_CHECKING:
    import datasets

    from shardmill.train.dataset import Objective
    from shardmill.train.texts import TextDataset
    from shardmill.train.tokens import TokenDataset


class Release(ReleaseReader):
    def __reduce__(self) -> tuple[Any, ...]:
        """The receiving process authenticates separately, so no credential is pickled."""
        return open_release, (self.location,)

    def documents(self, split: str = "train") -> Iterator[dict[str, Any]]:
        """Stream a split's documents in order: `text`, the declared fields, scores, and `extra` as JSON text."""
        return _iterate_documents(self, self.list_files("text", split))

    def dataset(self, split: str = "train") -> datasets.IterableDataset:
        """Return the documents as a stream that `datasets` can shuffle and shard by file. Nothing is cached."""
        from datasets import Features, IterableDataset, NamedSplit

        from shardmill.formats.parquet import open_parquet

        files = self.list_files("text", split)
        with self.store.open_file(files[0]["path"]) as stream:
            features = Features.from_arrow_schema(open_parquet(stream).schema_arrow)
        arguments = {"release": self, "files": files}
        return IterableDataset.from_generator(_iterate_documents, features, arguments, NamedSplit(split))

    def tokens(self, split: str = "train", seq_len: int = 1024, *, objective: Objective | None = None) -> TokenDataset:
        """Return memory-mapped windows of the ids. `objective` defaults to masked if the tokenizer has a mask token."""
        from shardmill.train.tokens import TokenDataset

        return TokenDataset(self, split, seq_len, objective)

    def texts(
        self,
        split: str = "train",
        tokenizer: Any = None,
        max_length: int = 512,
        *,
        objective: Objective | None = None,
        padding: Literal["longest", "max_length"] = "longest",
    ) -> TextDataset:
        """Return one example per document, tokenized on access.

        `tokenizer` is a fast tokenizer of transformers, a Hub name or a directory; by default, the release's own.
        """
        from shardmill.train.texts import TextDataset

        return TextDataset(self, split, tokenizer, max_length, objective, padding)

    def tokenizer(self) -> Any:
        """Return the release's tokenizer as a `transformers.PreTrainedTokenizerFast`."""
        from shardmill.train.tokenizer import PublishedTokenizer

        return PublishedTokenizer(self).convert_to_transformers(self.escapes_special_tokens)


def _iterate_documents(release: Release, files: list[ManifestFile]) -> Iterator[dict[str, Any]]:
    for file in files:
        with release.store.open_file(file["path"]) as stream:
            for table in release.read_tables(file, stream):
                yield from table.to_pylist()


def find_release(store: ObjectStore, version: str | None = None) -> Release | None:
    located = locate_release(store, version)
    return Release(*located) if located else None


def open_release(location: str | os.PathLike[str], version: str | None = None) -> Release:
    """Open a version directory, or `version` (by default LATEST) of a partition directory, in any store."""
    return Release(*require_release(open_store(make_absolute(location)), version))
