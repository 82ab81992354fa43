"""Parses and formats human-readable counts, sizes, fractions and ages."""

import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal

from shardmill.common.errors import UsageError

_QUANTITY = re.compile(r"\+?(\d{1,3}(?:[,_ '\xa0\u202f]\d{3})+|\d[\d_]*|(?=\.\d))(\.\d+)?(e\+?\d\d?|e-\d\d?)?\s*(\D*)")
_SI_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_COUNT_UNITS = {**_SI_FACTORS, "b": 10**9, "bn": 10**9, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_BYTE_UNITS = {
    **_SI_FACTORS,
    **{f"{prefix}b": factor for prefix, factor in _SI_FACTORS.items()},
    **{f"{prefix}i{suffix}": 1024**power for power, prefix in enumerate("kmgtp", 1) for suffix in ("", "b")},
    "bytes": 1,
}
DEFAULT_GC_AGE = "7d"
AGE_PATTERN = r"^(0|([0-9]{1,6}(?:\.[0-9]+)?) ?(s|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?))$"
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_quantity(value: object, units: dict[str, int], example: str) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[4] not in units or re.match(r"0+,", match[1]):
        raise ValueError(f"{value!r} cannot be parsed; write it like {example}.")
    return Decimal(re.sub(r"\D", "", match[1]) + (match[2] or "") + (match[3] or "")), match[4]


def _parse_integer(value: object, units: dict[str, int], example: str) -> int:
    amount, unit = _parse_quantity(value, units, example)
    if not unit and (amount % 1 or re.fullmatch(r"\d+\.000", str(value))):
        raise ValueError(f"{value!r} is ambiguous or not an integer; write it like {example}.")
    return int(amount * units[unit])


def parse_count(value: object) -> int:
    return _parse_integer(value, _COUNT_UNITS, "25000, 1_000_000, 10M or 1.5B")


def parse_record_count(value: object) -> int:
    try:
        return parse_count(value)
    except ValueError as error:
        raise UsageError(f"The number of records: {error}") from None


def parse_bytes(value: object) -> int:
    return _parse_integer(value, _BYTE_UNITS, "256MB, 2 GB or 1GiB")


def parse_fraction(value: object) -> float:
    if isinstance(value, float) and 0 <= value <= 1:
        return value
    amount, unit = _parse_quantity(value, {"": 1, "%": 1}, "5% or 0.05")
    if not unit and amount >= 1:
        raise ValueError(f"{value!r} is ambiguous; write {value}% for a percentage, or a fraction like 0.05.")
    if amount > 100:
        raise ValueError(f"{value!r} is more than 100%.")
    return float(amount / 100 if unit else amount)


def parse_percentage(text: str) -> Decimal:
    """Return the number before the percent sign, which is above 0 and at most 100."""
    amount, _ = _parse_quantity(text, {"%": 1}, "10% or 0.5%")
    if not 0 < amount <= 100:
        raise ValueError(f"{text!r} must be more than 0%, and at most 100%.")
    return amount


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(AGE_PATTERN, text.strip())
    if not match:
        raise UsageError(f"{text!r} is not an age. Write it like 7d, 12h, 30m or 2w; or 0, for any age.")
    return timedelta(**{_AGE_UNITS[match[3][0]]: float(match[2])}) if match[2] else timedelta()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.3g} {unit}"
