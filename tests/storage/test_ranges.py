import random

from hypothesis import given
from hypothesis import strategies as st

from shardmill.storage.ranges import CHUNK_BYTES, RangeReader

DATA = random.Random(0).randbytes(3_000_000)


@given(st.lists(st.tuples(st.integers(-400_000, 400_000), st.integers(0, 300_000)), max_size=20))
def test_any_sequence_of_seeks_and_reads_returns_the_correct_bytes(steps):
    with RangeReader(lambda offset, size: DATA[offset : offset + size], len(DATA)) as reader:
        for seek_delta, size in steps:
            offset = reader.seek(max(reader.tell() + seek_delta, 0))
            assert reader.read(size) == DATA[offset : offset + size]


def test_reading_one_column_of_many_row_groups_takes_few_requests():
    requests = []
    with RangeReader(lambda offset, size: requests.append(offset) or DATA[offset : offset + size], len(DATA)) as reader:
        for offset in range(0, len(DATA), 30_000):
            reader.seek(offset)
            assert reader.read(29_000) == DATA[offset : offset + 29_000]
    assert len(requests) < 10


def test_read_ahead_is_aligned_to_chunks():
    ranges, size = [], 5 * CHUNK_BYTES
    with RangeReader(lambda offset, length: ranges.append((offset, length)) or bytes(length), size) as reader:
        assert len(reader.read(16)) + sum(map(len, iter(lambda: reader.read(100_000), b""))) == size
    assert sorted(ranges)[-4:] == [(index * CHUNK_BYTES, CHUNK_BYTES) for index in range(1, 5)]
