"""Divides a stage's items among mapped tasks."""

from collections.abc import Sequence
from typing import Any

from shardmill.common.units import parse_bytes
from shardmill.config.environment import get_integer_setting

#: Airflow maps a task over at most 1,024 elements.
MAX_BATCHES = 1000
#: An item counts as at least the batch size divided by this, since each has a fixed cost too.
MAX_ITEMS_PER_BATCH = 1000

#: The item indexes `start` and `stop`.
type Batch = dict[str, Any]


def split_into_batches(sizes: Sequence[int]) -> list[Batch]:
    """Each batch has adjacent items of about SHARDMILL_BATCH_BYTES, because a task takes seconds to start."""
    target_bytes = get_integer_setting("SHARDMILL_BATCH_BYTES", parse_bytes, 10**9)
    weights = [max(size, target_bytes / MAX_ITEMS_PER_BATCH) for size in sizes]
    capacity = max(target_bytes, sum(weights) / (MAX_BATCHES - 1))
    batches, start, batch_weight = [], 0, 0.0
    for stop, weight in enumerate(weights, 1):
        batch_weight += weight
        if batch_weight >= capacity or stop == len(weights):
            batches.append({"start": start, "stop": stop})
            start, batch_weight = stop, 0
    return batches
