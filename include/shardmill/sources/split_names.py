"""Inference of splits from file and directory names."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from shardmill.common.locations import get_common_prefix, get_scheme

#: Longer lists of files are proposed as globs.
MAX_LISTED_FILES = 3
_SPLIT_WORDS = {
    "train": "train(ing)?",
    "validation": "dev|val|valid|validate|validation|evals?|evaluation|h[eo]ldout",
    "test": "tests?|testing|devtest",
}
_SPLIT_WORD = re.compile(
    f"(?:{'|'.join(f'(?P<{split}>{words})' for split, words in _SPLIT_WORDS.items())})(?:set|data|split)?", re.I
)
#: A quick test that most names fail.
_SPLIT_STEM = re.compile("train|dev|val|out|test")
#: Words end at anything but a letter, and at a change of case as in `wikiTest`.
_WORD = re.compile(r"(?i:h[eo]ld[-_ ]?out)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _find_split_words(name: str) -> Iterator[tuple[str, int]]:
    """Yield the split that each word of `name` denotes, and the word's end index."""
    for word in _WORD.finditer(name):
        if match := _SPLIT_WORD.fullmatch(re.sub("[-_ ]", "", word[0])):
            yield str(match.lastgroup), word.end()


def get_named_splits(name: str) -> frozenset[str]:
    """Return a subset of train, validation and test."""
    if not _SPLIT_STEM.search(name.lower()):
        return frozenset()
    return frozenset(split for split, _ in _find_split_words(name))


def get_distinct_names(uri_groups: Sequence[Collection[str]]) -> dict[str, str]:
    """Return the suffix of each URI that may name its split. `uri_groups` has the URIs of each pattern.

    It starts below the directory that all files share, and not above the last one that its pattern's files share.
    """
    root_length = len(get_common_prefix(uri for uris in uri_groups for uri in uris))
    names: dict[str, str] = {}
    for uris in uri_groups:
        start = max(root_length, get_common_prefix(uris).rstrip("/").rfind("/") + 1)
        names |= {uri: uri[start:] for uri in uris}
    return names


def classify_files(names: dict[str, str]) -> dict[str, frozenset[str]]:
    """Return the splits that each file's name mentions, by URI. Empty if all names mention the same."""
    splits_by_uri = {uri: get_named_splits(name) for uri, name in names.items()}
    return splits_by_uri if len(set(splits_by_uri.values())) > 1 else {}


class SplitProposal(NamedTuple):
    #: By split.
    held_out_patterns: dict[str, list[str]]
    #: The files whose names mention both train and a held-out split, as `train/dev.to.jsonl` does.
    ambiguous_names: list[str]
    has_training_files: bool


def propose_splits(names: dict[str, str], ignored_uris: Collection[str] = ()) -> SplitProposal:
    """Propose patterns for the files with held-out `names`, except `ignored_uris`."""
    splits_by_uri = classify_files(names)
    common_splits = frozenset.intersection(*splits_by_uri.values()) if splits_by_uri else frozenset()
    files_by_glob: dict[tuple[str, str], list[str]] = {}
    ambiguous_names = []
    for uri, splits in splits_by_uri.items():
        name = names[uri]
        words = [word for word in _find_split_words(name) if word[0] != "train"]
        if not words or uri in ignored_uris:
            continue
        if "train" in splits - common_splits:
            ambiguous_names.append(name)
            continue
        split, end = min(words, key=lambda word: word[0] in common_splits)
        remainder, suffix = name[end:], PurePosixPath(name).suffix
        wildcard = "**/*" if remainder.startswith("/") else "*/**/*" if "/" in remainder else "*"
        # With the character after the word, the glob for `val-0.jsonl` does not match `values.jsonl`.
        glob = uri.removesuffix(remainder) + remainder[:1] + wildcard + suffix
        can_be_globbed = len(remainder) > len(suffix) and get_scheme(uri) != "http"
        files_by_glob.setdefault((split, glob if can_be_globbed else uri), []).append(uri)
    patterns: dict[str, list[str]] = {}
    for (split, glob), files in files_by_glob.items():
        patterns.setdefault(split, []).extend(files if len(files) <= MAX_LISTED_FILES else [glob])
    return SplitProposal(patterns, ambiguous_names, sum(map(len, files_by_glob.values())) < len(names))
