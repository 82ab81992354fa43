"""The first records of a shard."""

from collections.abc import Iterator
from functools import partial

from shardmill.formats.records import Block, Records
from shardmill.formats.shard import BLOCK_BYTES, SMALL_BLOCK_BYTES, ShardReader


def read_head_blocks(reader: ShardReader, max_records: int) -> Iterator[Block]:
    """Yield blocks with the first `max_records` records, reading little further. Only `raw` may have more."""
    remaining_count = max_records
    for block in reader.read_blocks(min(max(SMALL_BLOCK_BYTES, 1024 * max_records), BLOCK_BYTES)):
        with reader:
            values, lines, raw, repaired_count, member_names = block.parse()
        head = slice(remaining_count)
        yield Block(block.end, partial(Records, values[head], lines[head], raw, repaired_count, member_names))
        if (remaining_count := remaining_count - len(values)) <= 0:
            return
