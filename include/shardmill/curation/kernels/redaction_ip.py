"""Finds public IPv4 and IPv6 addresses: the unicast ones for which `ipaddress` reports `is_global`."""

from ipaddress import ip_network

import numpy as np
from numpy.typing import NDArray

from shardmill.curation.kernels.jit import compile_kernel, compile_subroutine
from shardmill.curation.kernels.redaction import (
    COLON,
    DOT,
    Spans,
    allocate_spans,
    find_byte,
    get_byte,
    is_alphanumeric,
    is_digit,
    is_escape,
    is_letter,
)
from shardmill.curation.kernels.redaction_versions import is_version_number
from shardmill.curation.kernels.utf8 import Bytes, Offsets

IPV4_REPLACEMENT, IPV6_REPLACEMENT = b"192.0.2.1", b"2001:db8::1"
#: An IPv6 network is identified by its first 3 groups.
_PREFIX_GROUP_COUNT = 3


def _encode_networks(networks: str) -> NDArray[np.int64]:
    """Return a row of (first, last, is_public) for each network. `!` marks one that is not public."""
    rows = []
    for name in networks.split():
        network = ip_network(name.removeprefix("!"))
        shift = 0 if network.version == 4 else 128 - 16 * _PREFIX_GROUP_COUNT
        rows.append((int(network[0]) >> shift, int(network[-1]) >> shift, not name.startswith("!")))
    return np.array(rows, np.int64)


# From IANA's registries of special-purpose addresses. The first match decides.
_IPV4_NETWORKS = _encode_networks(
    "!0.0.0.0/8 !10.0.0.0/8 !100.64.0.0/10 !127.0.0.0/8 !169.254.0.0/16 !172.16.0.0/12 192.0.0.9 192.0.0.10 "
    "!192.0.0.0/24 !192.0.2.0/24 !192.168.0.0/16 !198.18.0.0/15 !198.51.100.0/24 !203.0.113.0/24 !224.0.0.0/3 0.0.0.0/0"
)
_IPV6_NETWORKS = _encode_networks(
    "2001:3::/32 2001:4:112::/48 2001:20::/27 !2001::/23 !2001:db8::/32 !2002::/16 !3fff::/20 2000::/3"
)


@compile_subroutine
def _is_public(address: int, networks: NDArray[np.int64]) -> bool:
    row = 0
    while row < len(networks) and not networks[row, 0] <= address <= networks[row, 1]:
        row += 1
    return row < len(networks) and networks[row, 2] == 1


@compile_subroutine
def _is_word_start(text: Bytes, index: int) -> bool:
    return not is_alphanumeric(get_byte(text, index - 1)) or is_escape(text, index - 1)


@compile_subroutine
def _parse_ipv4(text: Bytes, index: int) -> tuple[int, int]:
    """Return the address at `index` and its end, which is 0 if there is none."""
    address = 0
    for octet_index in range(4):
        start, octet = index, 0
        while index < start + 3 and is_digit(get_byte(text, index)):
            octet = 10 * octet + text[index] - 0x30
            index += 1
        if index == start or octet > 255 or (text[start] == 0x30 and index > start + 1):
            return 0, 0
        address = address << 8 | octet
        if octet_index < 3:
            if get_byte(text, index) != DOT:
                return 0, 0
            index += 1
    next_byte = get_byte(text, index)
    is_continued = is_alphanumeric(next_byte) or (next_byte == DOT and is_digit(get_byte(text, index + 1)))
    return address, 0 if is_continued else index


@compile_kernel
def find_ipv4_addresses(data: Bytes, offsets: Offsets) -> Spans:
    spans, span_count = allocate_spans(offsets), 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        index = find_byte(text, 0, DOT)
        while index < len(text):
            start = index
            while start > max(index - 3, 0) and is_digit(text[start - 1]):
                start -= 1
            is_first_part = start < index and not (start > 1 and text[start - 1] == DOT and is_digit(text[start - 2]))
            address, end = _parse_ipv4(text, start) if is_first_part else (0, 0)
            if end and _is_word_start(text, start):
                index = end
                if _is_public(address, _IPV4_NETWORKS) and not is_version_number(text, start, end, address):
                    spans[span_count, 0], spans[span_count, 1] = offsets[row] + start, offsets[row] + end
                    span_count += 1
            index = find_byte(text, index + 1, DOT)
    return spans[:span_count]


@compile_subroutine
def _parse_group(text: Bytes, start: int) -> tuple[int, int]:
    """Return the value of the word of 1 to 4 hexadecimal digits at `start` and its end, which is 0 if there is none."""
    value, end = 0, start
    while is_alphanumeric(get_byte(text, end)):
        digit = text[end] - 0x30 if is_digit(text[end]) else (text[end] | 0x20) - 0x57
        if digit > 15 or end == start + 4:
            return 0, 0
        value, end = value << 4 | digit, end + 1
    return value, end if end > start else 0


@compile_subroutine
def _follows_group(text: Bytes, index: int) -> bool:
    """Return whether `index` is inside a longer run of groups, as opposed to after a label such as `IPv6:`."""
    if get_byte(text, index - 1) != COLON:
        return False
    start = end = index - 1 - (get_byte(text, index - 2) == COLON)
    while start > end - 5 and is_alphanumeric(get_byte(text, start - 1)):
        start -= 1
    return _parse_group(text, start)[1] > 0 if start < end else end < index - 1


@compile_subroutine
def _parse_ipv6(text: Bytes, start: int) -> tuple[int, int]:
    """Return the first groups of the address at `start` and its end, which is 0 if there is none."""
    prefix = group_count = leading_count = end = 0
    index = start
    while group_count < (7 if leading_count else 8):
        value, group_end = _parse_group(text, index)
        if not group_end:
            break
        ipv4_end = _parse_ipv4(text, index)[1] if get_byte(text, group_end) == DOT else 0
        if ipv4_end:
            group_count, end = group_count + 2, ipv4_end
            break
        if not leading_count and group_count < _PREFIX_GROUP_COUNT:
            prefix |= value << 16 * (_PREFIX_GROUP_COUNT - 1 - group_count)
        group_count, end, index = group_count + 1, group_end, group_end + 1
        if get_byte(text, end) != COLON:
            break
        if get_byte(text, index) == COLON and group_count < 8:
            if leading_count:
                return 0, 0
            leading_count, end, index = group_count, end + 2, end + 2
    if not leading_count:
        # A ninth group may be a port. With a tenth, this is a fingerprint.
        port_end = _parse_group(text, end + 1)[1] if get_byte(text, end) == COLON else 0
        is_continued = port_end and get_byte(text, port_end) == COLON and _parse_group(text, port_end + 1)[1]
        return prefix, end if group_count == 8 and not is_continued else 0
    is_slice = leading_count == 1 and group_count <= 2  # As in `a[2048::2]`
    for index in range(start, end):
        is_slice &= not is_letter(text[index])
    return prefix, 0 if is_slice or is_alphanumeric(get_byte(text, end)) else end


@compile_kernel
def find_ipv6_addresses(data: Bytes, offsets: Offsets) -> Spans:
    """The IPv4 address in `::ffff:8.8.8.8` is left to `find_ipv4_addresses`."""
    spans, span_count = allocate_spans(offsets), 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        index = find_byte(text, 4, COLON)
        while index < len(text):
            start = index - 4  # The first group of a public address is 2000 to 3fff.
            if text[start] in (0x32, 0x33) and _is_word_start(text, start) and not _follows_group(text, start):
                prefix, end = _parse_ipv6(text, start)
                if end and _is_public(prefix, _IPV6_NETWORKS):
                    spans[span_count, 0], spans[span_count, 1] = offsets[row] + start, offsets[row] + end
                    span_count += 1
                    index = end + 3
            index = find_byte(text, index + 1, COLON)
    return spans[:span_count]
