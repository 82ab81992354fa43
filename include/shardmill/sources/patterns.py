"""Matching of a path, directory or glob against any listable tree."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import NamedTuple, Protocol

from shardmill.sources.skip_rules import get_skip_reason
from shardmill.storage import FileInfo


class Tree(Protocol):
    def stat_file(self, path: str) -> FileInfo | None: ...
    def list_children(self, directory: str) -> list[FileInfo | str]: ...


class Match(NamedTuple):
    #: A file, or the path of a skipped directory.
    entry: FileInfo | str
    skip_reason: str | None = None


class CachedTree:
    """Lists each directory of `tree` once."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.listings: dict[str, list[FileInfo | str]] = {}

    def stat_file(self, path: str) -> FileInfo | None:
        return self._tree.stat_file(path)

    def list_children(self, directory: str) -> list[FileInfo | str]:
        if directory not in self.listings:
            self.listings[directory] = self._tree.list_children(directory)
        return self.listings[directory]


def get_name(child: FileInfo | str) -> str:
    return (child.path if isinstance(child, FileInfo) else child).rpartition("/")[2]


def match_pattern(tree: Tree, pattern: str, directory: str = "") -> Iterator[Match]:
    """Yield the files below `directory` that `pattern` matches. A directory matches its files recursively.

    Each path segment is tried as a literal name first, then with literal brackets, then as a glob.
    """
    segment, _, subpattern = pattern.partition("/")
    if not pattern:
        yield from _match_children(tree, tree.list_children(directory), "")
    elif segment == "**":
        yield from match_pattern(tree, subpattern, directory)
        if subpattern:
            yield from _match_children(tree, tree.list_children(directory), pattern)
    elif not re.search(r"[*?[]", segment):
        path = f"{directory}/{segment}".strip("/")
        entry = None if subpattern else tree.stat_file(path)
        yield from [Match(entry)] if entry else match_pattern(tree, subpattern, path)
    else:
        children = tree.list_children(directory)
        for glob in (re.sub(r"([*?[])", r"[\1]", segment), segment.replace("[", "[[]"), segment):
            if matches := [child for child in children if fnmatchcase(get_name(child), glob)]:
                break
        yield from _match_children(tree, matches, subpattern)


def _match_children(tree: Tree, children: list[FileInfo | str], subpattern: str) -> Iterator[Match]:
    for child in children:
        reason = get_skip_reason(get_name(child), isinstance(child, str))
        if isinstance(child, str) and not reason:
            yield from match_pattern(tree, subpattern, child)
        elif isinstance(child, str) or not subpattern:
            yield Match(child, reason)


def matches_any_glob(uri: str, globs: Sequence[str]) -> bool:
    """A glob may match all of `uri`, its trailing segments, or one of its ancestor directories."""
    return bool(globs and _compile_globs(tuple(globs)).match(f"/{uri}"))


@lru_cache(64)
def _compile_globs(globs: tuple[str, ...]) -> re.Pattern[str]:
    stripped = [glob.removeprefix("./").strip("/") for glob in globs]
    variants = {variant for glob in stripped for variant in (glob, glob.replace("[", "[[]"))}
    return re.compile("|".join(translate(f"*/{variant}{suffix}") for variant in variants for suffix in ("", "/*")))
