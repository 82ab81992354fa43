"""The files and directories that wildcards and directory listings skip, and the reason for each."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

import msgspec

from shardmill.common.errors import format_names
from shardmill.common.locations import get_common_prefix
from shardmill.common.progress import log

BACKUP, PARTIAL_DOWNLOAD, DOCUMENTATION, EXCLUDED = "backup", "partial download", "documentation", "source.exclude"
MAX_LOGGED_NAMES = 1000

_DIRECTORY_RULES = {
    "hidden": r"\..*",
    "metadata": r"__MACOSX|__pycache__|_delta_log|_spark_metadata",
    "temporary": r"_temporary",
}
#: Separate from the directory rules: a directory named `license` may contain shards.
_FILE_RULES = {
    "hidden": r"\..*",
    BACKUP: (
        r".*~|#.*#|~\$.*|.*\.(bak|bkp?|backup)([^a-z].*)?|.*\.(rej|save|sw[op])"
        r"|.*(\.|\.\w+[_-])(bak|backup|old|orig)[\d._-]*(gz|zst|xz|bz2)?"
    ),
    PARTIAL_DOWNLOAD: (
        r".*\.(part|partial|filepart|(cr|op)?download|incomplete|inprogress|te?mp|gstmp|aria2|!qb|!ut|_copying_)"
    ),
    "checksum list": r"(.*[._ -])?((md5|sha-?\d+)(sums?)?|checksums?)(\.(txt|json|[ct]sv|asc|sig|gpg))?|.*\.(crc|sfv)",
    DOCUMENTATION: r"(README|LICEN[CS]E)([._-]\w\w)?(\.(md|txt|rst))?",
    "metadata": (
        r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*_\$folder\$|Thumbs\.db|desktop\.ini"
        r"|.*:Zone\.Identifier|dataset_(infos?|dict)\.json|.*\.(ya?ml|lock)"
    ),
    "cache": r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",
}
#: For files and for directories: the reasons, and one pattern with a named group for each.
_COMPILED_RULES = [
    (
        list(rules),
        re.compile("|".join(f"(?P<_{index}>{rule})" for index, rule in enumerate(rules.values())), re.I | re.S),
    )
    for rules in (_FILE_RULES, _DIRECTORY_RULES)
]
_MARKUP_SUFFIXES = {".md", ".rst"}


class SkippedFile(msgspec.Struct, frozen=True, order=True):
    """`uri` ends with a slash for a directory."""

    uri: str
    reason: str


def get_skip_reason(name: str, is_directory: bool) -> str | None:
    reasons, pattern = _COMPILED_RULES[is_directory]
    return reasons[int(str(match.lastgroup)[1:])] if (match := pattern.fullmatch(name)) else None


def find_documentation_shards(skipped: Collection[SkippedFile], shard_uris: Collection[str]) -> set[SkippedFile]:
    """Return the README and LICENSE files that are data, because most shards have the same markup format."""
    candidates = [file for file in skipped if file.reason == DOCUMENTATION]
    counts = Counter(map(_get_suffix, shard_uris) if candidates else ())
    suffixes = {suffix for suffix in _MARKUP_SUFFIXES if 2 * counts[suffix] > len(shard_uris)}
    return {file for file in candidates if _get_suffix(file.uri) in suffixes}


def find_empty_parts(skipped: Collection[SkippedFile], empty_uris: Iterable[str]) -> set[SkippedFile]:
    """Spark writes a file of zero bytes for an empty partition. Its marker shows that the job was complete."""
    return {
        SkippedFile(uri, "empty partition")
        for uri in empty_uris
        if (match := re.fullmatch(r"(.*/)part-\d+[^/]*", uri))
        and SkippedFile(f"{match[1]}_SUCCESS", "metadata") in skipped
    }


def _get_suffix(uri: str) -> str:
    return PurePosixPath(uri).suffix.lower()


def describe_skipped(skipped: Iterable[SkippedFile]) -> dict[str, str]:
    """Return a log line for each reason."""
    uris_by_reason = defaultdict(list)
    for file in skipped:
        uris_by_reason[file.reason].append(file.uri)
    lines = {}
    for reason, uris in sorted(uris_by_reason.items()):
        root = get_common_prefix(uri.rstrip("/") for uri in uris)
        names = format_names((uri.removeprefix(root) for uri in uris), MAX_LOGGED_NAMES)
        lines[reason] = f"skipped in {root} ({reason}): {names}"
    return lines


def log_skipped(skipped: Iterable[SkippedFile]) -> None:
    for reason, line in describe_skipped(skipped).items():
        # These two may contain records that no shard has.
        log.log(logging.WARNING if reason in (BACKUP, PARTIAL_DOWNLOAD) else logging.INFO, "%s", line)
