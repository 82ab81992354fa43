"""Reads the entries of a blocklist."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.common.errors import UsageError
from shardmill.curation.lists.records import read_records
from shardmill.curation.step_files import StepEnvironment, StepFile
from shardmill.formats.detection import get_format_from_name

_FORMAT_HINT = "Save it as a .txt file with one entry per line, and no header or quotes."
#: An entry may be `c#` or `#hashtag`, but no domain has a `#`.
_COMMENT_PATTERN, _DOMAIN_COMMENT_PATTERN = r"(^|\s)#+(\s.*)?$", r"(^|\s)#.*"
#: As in `we are # 1`, which would block much more without its end.
_NUMBER_SIGN_PATTERN = r"^[^#]*[^#\s] # \d"
_NUMBER_SIGN_ERROR = (
    "may end in a comment or in a number. Put two spaces before a comment, or the entry in a YAML list."
)
#: A first entry that shows another format, whose lines would silently match nothing.
_OTHER_FORMATS = {
    r"(?i)<(!doctype|html|\?xml).*": "HTML or XML",
    r'[\[{]|[\[{]\s*["\'].*': "JSON",
    r".*\t.*": "a table with several columns",
}


class EntryBlock(NamedTuple):
    entries: pa.StringArray
    #: Precedes a number of `line_numbers` in an error message.
    location: str
    line_numbers: Sequence[int] | np.ndarray

    def make_error(self, index: int, message: str) -> UsageError:
        entry = self.entries[index].as_py()
        return UsageError(f"{self.location} {self.line_numbers[index]:,}: {entry[:80]!r} {message}")

    def reject_entries(self, mask: pa.BooleanArray | np.ndarray, message: str) -> None:
        if len(indexes := np.flatnonzero(mask)):
            raise self.make_error(indexes[0], message)


def make_inline_block(rule: str, entries: list[str]) -> EntryBlock:
    return EntryBlock(pa.array(entries, pa.string()), f"`{rule}`, entry", range(1, len(entries) + 1))


def _detect_other_format(entries: list[str]) -> str | None:
    """`entries` are the first of a file."""
    for pattern, name in _OTHER_FORMATS.items():
        if re.fullmatch(pattern, entries[0]):
            return name
    if all(re.fullmatch(r"""(["']).*\1,?|- .*|.*\w,""", entry) for entry in entries):
        return "a list with quotes, commas or bullets"
    return "a comma-separated list" if len(entries) == 1 and entries[0].count(",") > 1 else None


def read_entry_blocks(environment: StepEnvironment, file: StepFile) -> Iterator[EntryBlock]:
    """Yield at least one entry, without comments and surrounding white space."""
    uri, has_entries = file.source.uri, False
    if get_format_from_name(uri) in ("csv", "json", "parquet"):
        raise UsageError(f"{uri}: a list cannot be CSV, JSON or Parquet. {_FORMAT_HINT}")
    for records in read_records(environment, file, "line"):
        lines = pa.array(records.values, pa.string())
        if pc.match_substring(lines, "#").true_count:
            if file.key != "domains":
                is_ambiguous = pc.match_substring_regex(lines, _NUMBER_SIGN_PATTERN)
                EntryBlock(lines, f"{uri}, line", records.line_numbers).reject_entries(is_ambiguous, _NUMBER_SIGN_ERROR)
            pattern = _DOMAIN_COMMENT_PATTERN if file.key == "domains" else _COMMENT_PATTERN
            lines = pc.replace_substring_regex(pc.utf8_trim_whitespace(lines), pattern, "")
        lines = pc.utf8_trim_whitespace(lines)
        if not len(indexes := np.flatnonzero(pc.binary_length(lines))):
            continue
        block = EntryBlock(lines.take(indexes), f"{uri}, line", np.asarray(records.line_numbers)[indexes])
        # A hosts file has tabs, and the domains' own syntax rejects the other formats.
        if not has_entries and file.key != "domains" and (name := _detect_other_format(block.entries[:20].to_pylist())):
            raise block.make_error(0, f"looks like {name}. {_FORMAT_HINT}")
        has_entries = True
        yield block
    if not has_entries:
        raise UsageError(f"{uri}: has no entries, so it would block nothing. Add some, or remove it.")
