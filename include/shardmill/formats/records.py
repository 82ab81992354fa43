"""The output of every shard reader: blocks, which parse into records."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    import pyarrow as pa

MAX_RECORD_BYTES = 256_000_000
#: The length of the prefix that is quarantined for a record over MAX_RECORD_BYTES.
OVERSIZED_PREFIX_BYTES = 1 << 20
#: In a shard with members, a record's line number has the member's index, from 1, above this many bits.
LINE_BITS = 32
#: Separates an archive's location from the name of a member.
MEMBER_SEPARATOR = "::"


class InvalidRecord(NamedTuple):
    """A placeholder for an unusable record. Its `reason` and `detail` are stored in quarantine."""

    reason: str
    detail: str
    #: The declared field that is invalid, if any.
    field: str | None = None

    @classmethod
    def from_decode_error(cls, error: UnicodeDecodeError) -> Self:
        return cls("not_utf8", f"byte {error.start + 1:,} is not UTF-8")


TOO_LARGE = InvalidRecord("too_large", f"the record is larger than the limit of {MAX_RECORD_BYTES // 10**6} MB")
TOO_DEEP = InvalidRecord("too_deep", "the record is nested too deep")


class Records(NamedTuple):
    #: Each record as Python values (a dict, or a string that is the text), or an InvalidRecord.
    values: list[Any]
    #: Each record's 1-based line number, row number or array index.
    line_numbers: Sequence[int]
    #: Each record's original bytes.
    raw: Sequence[bytes]
    #: The number of records in which a lone surrogate was replaced.
    repaired_count: int = 0
    #: In an archive or a group of files: the names of these records' members, by index.
    member_names: Mapping[int, str] = {}

    def format_location(self, uri: str, index: int) -> str:
        member, line = split_line_number(self.line_numbers[index], self.member_names)
        return f"{join_member(uri, member)}, line {line:,}"


def split_line_number(line_number: int, member_names: Mapping[int, str]) -> tuple[str, int]:
    """Return the member's name, which is empty in a shard without members, and the line within it."""
    if not member_names:
        return "", line_number
    index, line = divmod(line_number, 1 << LINE_BITS)
    return member_names[index], line


def join_member(uri: str, member: str) -> str:
    """The `uri` of a group of files is their directory, with a final slash."""
    if not member:
        return uri
    return uri.removeprefix("./") + member if uri.endswith("/") else uri + MEMBER_SEPARATOR + member


class LazyRaw[T](Sequence[bytes]):
    """Encodes a record's raw bytes only when they are requested, as for quarantine."""

    def __init__(self, items: Sequence[T], encode: Callable[[T], bytes]) -> None:
        self._items, self._encode = items, encode

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._encode(self._items[index])


class LazyList[T](Sequence[T]):
    """Computes all items on first use. `shardmill.read` needs line numbers only for an error message."""

    def __init__(self, compute_items: Callable[[], list[T]]) -> None:
        self._get_items = cache(compute_items)

    def __len__(self) -> int:
        return len(self._get_items())

    def __iter__(self) -> Iterator[T]:
        return iter(self._get_items())

    def __getitem__(self, index: Any) -> Any:
        return self._get_items()[index]


class ColumnarValues(LazyList[Any]):
    """Valid records that are already columns. They are parsed into Python values only if an item is requested."""

    def __init__(self, columns: pa.RecordBatch, compute_items: Callable[[], list[Any]]) -> None:
        super().__init__(compute_items)
        #: The text, and then the declared fields. Each is present in at least one record.
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns)


class BrokenStreamError(Exception):
    """The stream is truncated, or malformed so that the start of the next record cannot be found."""


class OversizedValueError(BrokenStreamError):
    """A record does not end within MAX_RECORD_BYTES."""


class Block(NamedTuple):
    """Consecutive records, parsed lazily. Block boundaries are deterministic for a file."""

    #: The number of its last line or row.
    end: int
    parse: Callable[[], Records]
    #: For a block of lines: divides it into blocks of at most the given number of lines.
    split: Callable[[int], Iterator[Block]] | None = None


def batch_records[T](
    items: Iterable[T], size: int, get_bytes: Callable[[T], int], parse: Callable[[list[T], int], Records]
) -> Iterator[Block]:
    """Yield blocks of at least `size` bytes, and the rest. `parse` takes a block's items and the first one's number."""
    batch: list[T] = []
    record_count = batch_bytes = 0
    for item in items:
        batch.append(item)
        batch_bytes += get_bytes(item)
        if batch_bytes >= size:
            yield Block(record_count + len(batch), partial(parse, batch, record_count + 1))
            record_count, batch, batch_bytes = record_count + len(batch), [], 0
    yield Block(record_count + len(batch), partial(parse, batch, record_count + 1))
