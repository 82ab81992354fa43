"""Blocks and parts of a few kilobytes, so that small files exercise block and part boundaries."""

from contextlib import contextmanager

import pytest


@contextmanager
def use_small_blocks(block_bytes=2000, part_bytes=8000):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardmill.stages.parts.BLOCK_BYTES", block_bytes)
        patch.setattr("shardmill.stages.parts.PART_BYTES", part_bytes)
        yield
