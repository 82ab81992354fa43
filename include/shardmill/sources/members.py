"""Selects the members of an archive by the rules that apply to the files of a directory."""

import glob
import re
from collections import Counter
from collections.abc import Iterable

from shardmill.common.errors import DataError, format_names
from shardmill.common.locations import find_secrets
from shardmill.formats.detection import get_format_from_name
from shardmill.formats.records import MEMBER_SEPARATOR, join_member
from shardmill.formats.shard import MemberSelector
from shardmill.sources.patterns import matches_any_glob
from shardmill.sources.skip_rules import EXCLUDED, SkippedFile, get_skip_reason
from shardmill.sources.source import MemberFilter, Source
from shardmill.sources.split_names import get_named_splits

MAX_LISTED_SKIPPED_MEMBERS = 1000
_TABLE_METADATA = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
_SAVED_SHARD = re.compile(r"(.*/|)data-\d{5}-of-(\d{5})\.arrow")


def split_member_pattern(location: str) -> tuple[str, str]:
    """Divide `data.zip::train/*` into the archive's location and the pattern, which is empty without `::`."""
    for match in re.finditer(MEMBER_SEPARATOR, location):
        archive, pattern = location[: match.start()], location[match.end() :]
        if get_format_from_name(archive) == "archive":
            # A URL's query, which may be a signature, stays at its end.
            query = "".join(pattern.partition("?")[1:]) if re.match("https?://", location, re.I) else ""
            return archive + query, pattern.removesuffix(query).removeprefix("./").strip("/")
    return location, ""


def may_be_archive(source: Source) -> bool:
    """Only such a shard's cache key depends on the rules for members. A URL with a query cannot be renamed."""
    return bool(source.fingerprint) or get_format_from_name(source.uri) in ("archive", "")


def select_member_globs(archive_uri: str, globs: list[str]) -> tuple[str, ...]:
    """Return what applies to the member names of one archive. A glob that matches the archive matches them all."""

    def convert_glob(item: str) -> str:
        archive, member = split_member_pattern(item)
        if matches_any_glob(archive_uri, [archive]):
            return member or "*"
        return item.replace(MEMBER_SEPARATOR, "/")  # It may name an archive within this one.

    # What remains of a URL names another file, and may have a secret.
    return tuple(item for item in map(convert_glob, globs) if "://" not in item and not find_secrets(item))


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """As in a directory, a name matches literally too, and a directory matches everything below it."""
    path = pattern.replace(MEMBER_SEPARATOR, "/")
    globs = (item + suffix for item in (glob.escape(path), path) for suffix in ("", "/**"))
    return re.compile("|".join(glob.translate(item, recursive=True, include_hidden=True) for item in globs))


class ArchiveSelector(MemberSelector):
    def __init__(self, source: Source) -> None:
        self._uri, self._filter = source.uri, source.member_filter or MemberFilter()
        self._patterns = {pattern: _compile_pattern(pattern) for pattern in self._filter.patterns}
        self._claimed_patterns = list(map(_compile_pattern, self._filter.claimed_patterns))
        self._unmatched_patterns = set(self._patterns)
        self._is_filtered = not source.files and bool(source.member_filter or may_be_archive(source))
        self.names_by_splits: dict[frozenset[str], str] = {}
        #: What the names mention of the members that other splits take.
        self._claimed_splits: set[frozenset[str]] = set()
        #: By directory and stated number of files: the Arrow files that `save_to_disk` wrote.
        self._saved_counts = Counter[tuple[str, int]]()
        #: Each `uri` is a member's name.
        self.skipped: list[SkippedFile] = []

    def select_member(self, name: str, is_file: bool) -> bool:
        if not self._is_filtered:
            archive = join_member(self._uri, name).rpartition(MEMBER_SEPARATOR)[0] or self._uri
            raise DataError(
                f"{archive}: this is an archive. Rename it to .tar or .zip, or list it under source.exclude."
            )
        path = name.replace(MEMBER_SEPARATOR, "/")
        self._check_export(path)
        matches = {pattern for pattern, regex in self._patterns.items() if regex.match(path)}
        is_archive = get_format_from_name(name) == "archive"
        if self._patterns and not matches and not (is_archive and MEMBER_SEPARATOR in "".join(self._patterns)):
            return False
        if reason := self._get_skip_reason(path, name in matches) if is_file else "link":
            if len(self.skipped) < MAX_LISTED_SKIPPED_MEMBERS:
                self.skipped.append(SkippedFile(name, reason))
            return False
        self._unmatched_patterns -= matches
        return is_archive or not self._filter.split or self._check_split(name, path)

    def finish_archive(self) -> None:
        if self._unmatched_patterns:
            raise DataError(
                f"{self._uri}: no member matches {format_names(self._unmatched_patterns)}. A pattern starts at the "
                "archive's root and is case-sensitive; `**/NAME` matches at any depth."
            )
        directories = [directory for (directory, expected), count in self._saved_counts.items() if count == expected]
        if len(set(directories)) < len(self._saved_counts):
            raise DataError(
                f"{self._uri}: a `save_to_disk` directory in this archive lacks some Arrow files, or has those of two "
                "calls. Unpack it, so that its state.json can be read."
            )
        for splits, name in self.names_by_splits.items() if self._claimed_splits else ():
            # A word that the other splits' members have too, such as that of their directory, denotes no split.
            if splits - frozenset.intersection(*self._claimed_splits) - {"train"}:
                raise _make_mixing_error(self._uri, self._filter.split, [name])

    def _get_skip_reason(self, path: str, is_named: bool) -> str | None:
        if self._filter.exclude and matches_any_glob(path, self._filter.exclude):
            return EXCLUDED
        *directories, name = path.split("/")
        reasons = [get_skip_reason(item, True) for item in directories if item not in (".", "..")]
        reasons.append("metadata" if name == "state.json" else get_skip_reason(name, False))
        return None if is_named else next(filter(None, reasons), None)

    def _check_export(self, path: str) -> None:
        """In a stream, the files that say which rows are current may come after those rows."""
        if _TABLE_METADATA.search(path):
            raise DataError(
                f"{self._uri}: this archive contains a Delta, Iceberg or Hudi table, whose files also contain deleted "
                "rows. Export its current rows to Parquet."
            )
        if path.endswith(".arrow") and (match := _SAVED_SHARD.fullmatch(path)):
            self._saved_counts[match[1], int(match[2])] += 1

    def _check_split(self, name: str, path: str) -> bool:
        """Return False for a held-out member that another split takes from train."""
        is_accepted = self._filter.not_held_out and matches_any_glob(path, self._filter.not_held_out)
        split, named_splits = self._filter.split, frozenset() if is_accepted else get_named_splits(path)
        if any(regex.match(path) for regex in self._claimed_patterns):
            if split != "train" or not named_splits - {"train"}:
                raise DataError(
                    f"{join_member(self._uri, name)}: source.uri puts it in two splits. Narrow one pattern."
                )
            self._claimed_splits.add(named_splits)
            return False
        if named_splits not in self.names_by_splits:
            self.names_by_splits[named_splits] = name
            check_member_splits(self._uri, split, self.names_by_splits)
        return True


def check_member_splits(subject: str, split: str, names_by_splits: dict[frozenset[str], str]) -> None:
    """`names_by_splits` has an example for each set of splits that the names in `split` mention."""
    if get_named_splits(split) - {"train"}:
        is_mixed = frozenset(["train"]) in names_by_splits
    else:
        is_mixed = any(splits - {"train"} for splits in names_by_splits)
    if is_mixed and len(names_by_splits) > 1:
        raise _make_mixing_error(subject, split, names_by_splits.values())


def _make_mixing_error(subject: str, split: str, names: Iterable[str]) -> DataError:
    return DataError(
        f"{subject}: the split {split} would mix held-out and other members ({format_names(names)}), so a model "
        f"could train on its test set. Give source.uri a pattern per split, as in ARCHIVE{MEMBER_SEPARATOR}**/test*; "
        "`shardmill init` proposes them. If they are all training data, set source.not_held_out to '*'. To skip some, "
        "use source.exclude."
    )
