"""Converts URLs and the entries of a domain list to hosts in one form: lower-case ASCII with no final dot."""

import re
from contextlib import suppress
from ipaddress import IPv6Address
from urllib.parse import unquote

import idna
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.curation.kernels.hashed_lists import MAX_DOMAIN_BYTES
from shardmill.curation.lists.entries import EntryBlock

_DOMAIN_PATTERN = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"
#: As in a browser, a backslash counts as a slash.
_URL_PATTERN = (
    r"^[\s\x00-\x1f]*(?:[A-Za-z][\w+-]*:[/\\]+|//)?(?:[^/\\?#]*@)?"
    r"(?P<host>\[[^\]]*\]|[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:]*$|[^/\\?#:\s]*)"
)
_HOSTS_FILE_ADDRESS = re.compile(r"[\d.]+|[\da-f]*:[\da-f:]+(%\w+)?")
_ENTRY = re.compile(r"(?:[a-z]+://)?(?:\*?\.)?(\[.*\]|[\da-f]*:[\da-f]*:[\da-f:]*|[^/:]+)/?")
#: The common forms of an entry, which need no Python code per entry.
_SIMPLE_ENTRY_PATTERN = rf"^(?:(?:0\.0\.0\.0|127\.0\.0\.1)[ \t]+[a-z0-9_-]+\.|\*?\.)?{_DOMAIN_PATTERN}$"
_SIMPLE_PREFIX_PATTERN = r"^(?:[0-9.]+[ \t]+|\*?\.)"
#: Hosts files define these for the machine itself.
_LOCAL_NAMES = ("localhost.localdomain", "0.0.0.0")


def _encode_host(host: str) -> str:
    """A label that IDNA does not allow stays as it is, so that the labels after it still match."""
    if ":" in host:
        with suppress(ValueError):
            return f"[{IPv6Address(host.strip('[]'))}]"
    labels = re.split("[.\u3002\uff0e\uff61]", unquote(host))
    for index, label in enumerate(labels):
        if not label.isascii() and len(label) <= MAX_DOMAIN_BYTES:
            with suppress(idna.IDNAError):
                # The standard library's codec follows IDNA 2003, which turns ß into ss.
                label = idna.uts46_remap(label, std3_rules=False)
                labels[index] = label if label.isascii() else "xn--" + label.encode("punycode").decode()
    return ".".join(labels).lower().rstrip(".")


def extract_hosts(urls: pa.StringArray) -> pa.StringArray:
    """`urls` may be bare hosts."""
    hosts = pc.ascii_rtrim(pc.ascii_lower(pc.extract_regex(urls, _URL_PATTERN).field("host")), ".")
    needs_encoding = pc.match_substring_regex(hosts, r"[%:[:^ascii:]]")
    encoded_hosts = list(map(_encode_host, hosts.filter(needs_encoding).to_pylist()))
    return pc.replace_with_mask(hosts, needs_encoding, pa.array(encoded_hosts, pa.string()))


def _parse_entry(entry: str) -> list[str] | None:
    """Return None if `entry` is invalid."""
    names = entry.split()
    if len(names) > 1:
        if not _HOSTS_FILE_ADDRESS.fullmatch(names[0]):
            return None
        # A name without a dot would block a top-level domain.
        names = [name for name in names[1:] if "." in name and name not in _LOCAL_NAMES]
    hosts = [_encode_host(match[1]) if (match := _ENTRY.fullmatch(name)) else "" for name in names]
    return hosts if all(re.fullmatch(rf"{_DOMAIN_PATTERN}|\[[\da-f:.]+\]", host) for host in hosts) else None


def parse_domain_entries(block: EntryBlock) -> pa.StringArray:
    entries = pc.ascii_lower(block.entries)
    is_simple = pc.match_substring_regex(entries, _SIMPLE_ENTRY_PATTERN)
    simple_hosts = pc.replace_substring_regex(entries.filter(is_simple), _SIMPLE_PREFIX_PATTERN, "", max_replacements=1)
    other_hosts, indexes = [], np.flatnonzero(pc.invert(is_simple))
    for index, entry in zip(indexes.tolist(), entries.take(indexes).to_pylist(), strict=True):
        if (hosts := _parse_entry(entry)) is None:
            raise block.make_error(
                index, "is not a domain. Write one per line, as `example.com`, with no path or port."
            )
        other_hosts += hosts
    is_local = pc.is_in(simple_hosts, pa.array(_LOCAL_NAMES))
    return pa.concat_arrays([simple_hosts.filter(pc.invert(is_local)), pa.array(other_hosts, pa.string())])
