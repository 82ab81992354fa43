"""Validation of the arguments that a training script passes."""

from numbers import Integral
from typing import Any

from shardmill.common.errors import UsageError


def require_integer(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name}: must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise UsageError(f"{name}: must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
