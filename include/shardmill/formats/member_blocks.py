"""Joins the blocks of a shard's members, so that small members cost no block each."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from shardmill.common.errors import DataError
from shardmill.formats.records import LINE_BITS, Block, LazyRaw, Records
from shardmill.formats.text import parse_text_file

#: Added to each member's size, so that a block has a bounded number of empty members.
MEMBER_OVERHEAD_BYTES = 200


class MemberReader(Protocol):
    uri: str
    #: Its decompressed size if it is small, else None.
    size: int | None

    def read_blocks(self, size: int) -> Iterator[Block]: ...
    def parse_block(self, block: Block) -> Records: ...


#: A member's index, its name, and its parser or the whole of a text file.
type _Piece = tuple[int, str, Callable[[], Records] | bytes]


def join_member_blocks(members: Iterable[tuple[str, MemberReader | bytes]], size: int) -> Iterator[Block]:
    """`members` have each one's name, and its reader or the bytes of one document."""
    pieces: list[_Piece] = []
    end = total_bytes = 0
    for index, (name, member) in enumerate(members, 1):
        for last_line, content, content_bytes in _divide_member(member, size):
            pieces.append((index, name, content))
            end, total_bytes = index << LINE_BITS | last_line, total_bytes + content_bytes + MEMBER_OVERHEAD_BYTES
            if total_bytes >= size:
                yield Block(end, partial(_parse_pieces, pieces))
                pieces, total_bytes = [], 0
    if pieces:
        yield Block(end, partial(_parse_pieces, pieces))


def _divide_member(member: MemberReader | bytes, size: int) -> Iterator[tuple[int, Callable[[], Records] | bytes, int]]:
    if isinstance(member, bytes):
        yield 1, member, len(member)
        return
    for block in member.read_blocks(size):
        if block.end >> LINE_BITS:
            raise DataError(f"{member.uri}: has more than {2**LINE_BITS:,} lines. Unpack the archive.")
        yield block.end, partial(member.parse_block, block), size if member.size is None else member.size


def _parse_pieces(pieces: list[_Piece]) -> Records:
    values, line_numbers, repaired_count = list[Any](), list[int](), 0
    starts, raw_sequences = list[int](), list[Sequence[bytes]]()
    for index, _, content in pieces:
        records = parse_text_file(content, None) if isinstance(content, bytes) else content()
        starts.append(len(values))
        raw_sequences.append(records.raw)
        values += records.values
        line_numbers += map((index << LINE_BITS).__add__, records.line_numbers)
        repaired_count += records.repaired_count

    def get_raw(row: int) -> bytes:
        piece = bisect_right(starts, row) - 1
        return raw_sequences[piece][row - starts[piece]]

    names = {index: name for index, name, _ in pieces}
    return Records(values, line_numbers, LazyRaw(range(len(values)), get_raw), repaired_count, names)
