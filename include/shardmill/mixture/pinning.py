"""Resolves the locations of a mixture's sources to versions of releases."""

import re
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import NotFoundError, PartitionMissingError, UsageError, UsageErrorCollector, format_names
from shardmill.common.progress import log
from shardmill.config.corpus import Corpus
from shardmill.mixture.sources import MixSource, PinnedRelease, check_split_names, find_tokenizer_difference
from shardmill.release.lookup import locate_release, require_release
from shardmill.release.manifest import Manifest
from shardmill.release.references import Reference, is_published_by
from shardmill.storage import ObjectStore, open_root, open_store
from shardmill.storage.credentials import Credentials
from shardmill.tokenization.files import TokenizerInfo

type LocatedRelease = tuple[ObjectStore, Manifest]


def _match_directories(root: ObjectStore, pattern: str) -> list[str]:
    """A segment is a wildcard only where no directory has it as its name."""
    paths = [""]
    for segment in pattern.split("/"):
        matches: list[str] = []
        for path in paths:
            if not re.search(r"[*?[]", segment) or root.has_directory(f"{path}/{segment}".lstrip("/")):
                matches.append(f"{path}/{segment}".lstrip("/"))
            else:
                children = (child for child in root.list_children(path) if isinstance(child, str))
                matches += sorted(child for child in children if fnmatchcase(child.rpartition("/")[2], segment))
        paths = matches
    return paths


class MixturePinner:
    def __init__(self, corpus: Corpus, partition: str, store: ObjectStore, credentials: Credentials) -> None:
        self._corpus, self._partition, self._store, self._credentials = corpus, partition, store, credentials
        self.references: list[Reference] = []

    def pin_sources(self, tokenizer: TokenizerInfo, library: str) -> list[MixSource]:
        """Also fills `references`. `library` is the one that would encode with `tokenizer`."""
        mix = self._corpus.mix
        assert mix
        sources = [MixSource(name, share, mix.sources[name].max_repeats) for name, share in mix.token_shares.items()]
        with UsageErrorCollector() as errors:
            for source in sources:
                with errors.collect_errors(f"mix.sources.{source.name}.release: "):
                    for reference, manifest in self._list_releases(mix.sources[source.name].release):
                        difference = find_tokenizer_difference(manifest, tokenizer, library)
                        source.releases.append(PinnedRelease(len(self.references), manifest["splits"], difference))
                        self.references.append(reference)
                        if manifest.get("trial"):
                            log.warning("mix.sources.%s: %s is a trial on a few records.", source.name, reference.title)
                    if source.token_count and not source.sum_train_totals("documents"):
                        splits = {split for release in source.releases for split in release.splits}
                        raise UsageError(f"has no train split, only {format_names(splits)}. Give it the weight 0.")
                if mix.sources[source.name].weight and not source.token_count:
                    log.warning("mix.sources.%s: its share of mix.tokens is less than one token.", source.name)
        check_split_names(sources)
        if repeated := [title for title, count in Counter(item.title for item in self.references).items() if count > 1]:
            log.warning("mix: several sources have %s. `max_repeats` limits each on its own.", format_names(repeated))
        return sources

    def _list_releases(self, locations: list[str]) -> Iterator[tuple[Reference, Manifest]]:
        """Yield each release once."""
        titles, versions = set[str](), dict[tuple[str, str, str], str]()
        for release, manifest in (pair for location in locations for pair in self._resolve_location(location)):
            reference = Reference.from_release(release, manifest)
            partition = reference.location.rpartition("/")[0], reference.name, reference.partition
            if (version := versions.setdefault(partition, reference.version)) != reference.version:
                raise UsageError(
                    f"includes both {version} and {reference.version} of {partition[0]}, so their documents would "
                    "repeat. Name that directory for its LATEST, or one version."
                )
            if reference.title not in titles:
                titles.add(reference.title)
                yield reference, manifest

    def _resolve_location(self, template: str) -> Iterator[LocatedRelease]:
        location, corpus = template.replace("{partition}", self._partition), self._corpus
        root, pattern = open_root(location, self._credentials, corpus.conn_id)
        try:
            if (paths := _match_directories(root, pattern)) != [pattern]:
                yield from self._locate_matches(location, root, paths)
                return
            release, manifest = require_release(directory := root.get_substore(pattern))
        except NotFoundError as error:
            parent = template.partition("{partition}")[0].rpartition("/")[0]
            if "{partition}" in template and open_store(parent, self._credentials, corpus.conn_id).has_directory(""):
                raise PartitionMissingError(f"The partition {self._partition} does not exist. {error}") from None
            raise UsageError(str(error)) from None
        if release is not directory and is_published_by(manifest, self._store, corpus.name, self._partition):
            raise UsageError(f"{location} is this mixture's own output. Name a version directory, or another corpus.")
        yield release, manifest

    def _locate_matches(self, location: str, root: ObjectStore, paths: list[str]) -> Iterator[LocatedRelease]:
        """A wildcard never stands for a mixture's name. Two mixtures would otherwise include each other."""
        skipped, is_found = [], False
        results = map_requests(lambda path: locate_release(root.get_substore(path)), paths)
        for path, result in zip(paths, results, strict=True):
            if not result:
                skipped += [root.get_uri(path)] if root.has_directory(path) else []
            elif result[1].get("mix") and result[1]["name"] not in location.split("/"):
                log.info("mix: %s is a mixture, which a pattern includes only by name.", root.get_uri(path))
            elif not is_published_by(result[1], self._store, self._corpus.name, result[1]["partition"]):
                is_found = True
                yield result
        if not is_found:
            hint = f" These have neither manifest.json nor LATEST: {format_names(skipped, 5)}." if skipped else ""
            raise NotFoundError(f"{location}: matches no release. A pattern is like STORE/releases/NAME/*.{hint}")
        if skipped:
            log.warning("mix: these have no LATEST yet, and are left out: %s", format_names(skipped))
