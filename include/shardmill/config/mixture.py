"""The sections `mix` and `shuffle`."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from shardmill.common.locations import is_store_uri
from shardmill.config.setting_errors import SettingError, raise_errors
from shardmill.config.settings import (
    BOOLEANS,
    NAME_PATTERN,
    NAME_RULE,
    Count,
    Settings,
    require_pattern,
    resolve_location,
    wrap_in_list,
)

MAX_SOURCES = 1000
MAX_REPEATS = 10_000
#: The corpus name in STORE/releases/NAME/PARTITION.
_UPDATED_LOCATION = re.compile(r".*/releases/([^/]+)/[^/]+")


def _resolve_release(value: str, info: ValidationInfo) -> str:
    if not is_store_uri(location := resolve_location(value, info)):
        raise ValueError("must be a release in a directory, at az://container/path or at s3://bucket/path.")
    return location.rstrip("/").removesuffix("/LATEST")


def _is_percentage(weight: object) -> bool:
    return str(weight).strip().endswith("%")


def _strip_percent_sign(weight: object) -> object:
    return weight.strip().removesuffix("%") if isinstance(weight, str) else weight


class MixSourceSettings(Settings):
    release: Annotated[
        list[Annotated[str, AfterValidator(_resolve_release)]],
        BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str]),
        Field(min_length=1),
    ]
    weight: Annotated[
        float,
        Field(ge=0, allow_inf_nan=False),
        BeforeValidator(_strip_percent_sign, json_schema_input_type=float | str),
    ]
    max_repeats: Annotated[Count, Field(le=MAX_REPEATS)] = 1


def _check_weights(weights: list[float], percentage_count: int) -> Iterator[SettingError]:
    if not any(weights):
        yield SettingError("at least one weight must be more than 0.")
    elif 0 < percentage_count < len(weights):
        yield SettingError("write all weights as percentages, or none.")
    elif percentage_count and abs(sum(weights) - 100) > 1:
        yield SettingError(f"the percentages add up to {sum(weights):g}%. Correct them, or omit each %.")


class MixSettings(Settings):
    section_name = "mix"

    tokens: Count
    seed: int = 0
    sources: Annotated[
        dict[Annotated[str, require_pattern(NAME_PATTERN, NAME_RULE)], MixSourceSettings],
        Field(min_length=1, max_length=MAX_SOURCES),
    ]

    @field_validator("sources", mode="wrap")
    @classmethod
    def _validate_sources(cls, value: Any, handler: Any) -> dict[str, MixSourceSettings]:
        if isinstance(value, list):
            raise ValueError("must be `name: {release: ..., weight: ...}` lines with no `- `.")
        short_names = [name for name, item in value.items() if isinstance(item, str)] if isinstance(value, dict) else []
        raise_errors(SettingError("must be {release: LOCATION, weight: NUMBER}.", name) for name in short_names)
        sources = handler(value)
        percentage_count = sum(_is_percentage(source["weight"]) for source in value.values())
        raise_errors(_check_weights([source.weight for source in sources.values()], percentage_count))
        return sources

    @property
    def locations(self) -> list[str]:
        return [location for source in self.sources.values() for location in source.release]

    @property
    def is_partitioned(self) -> bool:
        return any("{partition}" in location for location in self.locations)

    @property
    def corpus_names(self) -> list[str]:
        """The corpora whose LATEST a source follows."""
        return sorted({match[1] for match in map(_UPDATED_LOCATION.fullmatch, self.locations) if match})

    @property
    def token_shares(self) -> dict[str, int]:
        """Each source's tokens. They add up to `tokens`."""
        totals = [Fraction(0), *accumulate(Fraction(str(source.weight)) for source in self.sources.values())]
        bounds = pairwise(round(self.tokens * total / totals[-1]) for total in totals)
        return {name: stop - start for name, (start, stop) in zip(self.sources, bounds, strict=True)}

    def export_settings(self, releases: dict[str, list[str]]) -> dict[str, Any]:
        """`releases` replaces each source's locations, which may be private and may change."""
        sources = {name: source.model_dump() | {"release": releases[name]} for name, source in self.sources.items()}
        return self.model_dump() | {"sources": sources}


class ShuffleSettings(Settings):
    section_name = "shuffle"

    seed: int = 0


def parse_shuffle(value: Any, handler: Any) -> ShuffleSettings | bool:
    """A wrap validator. It bypasses the union, which would report each error once for each of its members."""
    if isinstance(value, dict):
        return ShuffleSettings.model_validate(value)
    if str(value).lower() not in BOOLEANS:
        raise ValueError("must be true, false, or a seed as in {seed: 7}.")
    return BOOLEANS[str(value).lower()]
