"""The zstd reader returns what the standard library's does, and raises wherever a file is truncated."""

import io
import random
from compression import zstd
from itertools import accumulate

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from shardmill.formats.compression import ZstdReader


class ShortReader(io.BytesIO):
    def __init__(self, data, max_bytes):
        super().__init__(data)
        self.max_bytes = max_bytes

    def read(self, size):
        return super().read(min(size, self.max_bytes))


def decompress_stream(data, chunk_bytes=1 << 20, buffer_bytes=1 << 16):
    reader = ZstdReader(ShortReader(data, chunk_bytes))
    return b"".join(iter(lambda: reader.read(buffer_bytes), b""))


def compress_blocks(blocks, has_checksum):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: has_checksum})
    return b"".join(compressor.compress(block, compressor.FLUSH_BLOCK) for block in blocks) + compressor.flush()


def make_skippable_frame(content):
    return b"\x53\x2a\x4d\x18" + len(content).to_bytes(4, "little") + content


# They become raw, run-length and compressed blocks.
BLOCKS = [random.Random(0).randbytes(40), b"a" * 500, b"one two three " * 30]
FRAMES = [
    *(compress_blocks(BLOCKS, has_checksum) for has_checksum in (False, True)),
    *map(make_skippable_frame, [b"", b"index"]),
    *map(zstd.compress, [b"", b"a", b"ab" * 200, b"abc" * 100_000]),
]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 20])
def test_stream_may_end_only_between_frames(chunk_bytes):
    data, frame_ends = b"".join(FRAMES), set(accumulate(map(len, FRAMES)))
    for size in range(1, len(data) + 1):
        if size in frame_ends:
            assert decompress_stream(data[:size], chunk_bytes) == zstd.decompress(data[:size])
        else:
            with pytest.raises(EOFError):
                decompress_stream(data[:size], chunk_bytes)


@given(st.lists(st.sampled_from(FRAMES), min_size=1, max_size=5), st.integers(1, 300), st.integers(100, 200_000))
def test_output_does_not_depend_on_the_sizes_of_reads(frames, chunk_bytes, buffer_bytes):
    data = b"".join(frames)
    assert decompress_stream(data, chunk_bytes, buffer_bytes) == zstd.decompress(data)


@pytest.mark.parametrize("suffix", [b"\n", b"\0" * 8, b"not a zstd frame"])
def test_bytes_after_the_last_frame_are_an_error(suffix):
    with pytest.raises((EOFError, zstandard.ZstdError)):
        decompress_stream(FRAMES[0] + suffix)
