"""The section `dedup`."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_serializer, model_validator

from shardmill.common.locations import is_store_uri
from shardmill.common.units import parse_fraction
from shardmill.config.setting_errors import SettingError, raise_errors
from shardmill.config.settings import LOWERCASE, Settings, resolve_location, wrap_in_list

#: In `against`: the LATEST of each partition of this corpus that sorts before the one being built.
EARLIER = "earlier"
DEFAULT_THRESHOLD = 0.8
#: Below it, a band would be a single 5-gram, which unrelated documents share.
MIN_THRESHOLD = 0.3
#: The least probability that two documents whose similarity is the threshold share a band.
MIN_CANDIDATE_PROBABILITY = 0.95
MAX_BAND_BINS = 80


def _parse_threshold(value: object) -> float:
    threshold = 1.0 if re.fullmatch(r"1(\.0*)?", str(value)) else parse_fraction(value)
    if threshold < MIN_THRESHOLD:
        raise ValueError(f"is the similarity at which a document is removed, and must be from {MIN_THRESHOLD} to 1.")
    return threshold


def _resolve_release(value: str, info: ValidationInfo) -> str:
    if value.lower() == EARLIER:
        return EARLIER
    if not is_store_uri(location := resolve_location(value, info)):
        raise ValueError(
            "must be `earlier`, or a release in a directory, at az://container/path or at s3://bucket/path."
        )
    return location


class DedupSettings(Settings):
    section_name = "dedup"
    shorthand = "method"

    method: Annotated[Literal["none", "exact", "minhash"], LOWERCASE]
    threshold: Annotated[float, BeforeValidator(_parse_threshold, json_schema_input_type=float | str)] = (
        DEFAULT_THRESHOLD
    )
    against: Annotated[
        list[Annotated[str, AfterValidator(_resolve_release)]],
        BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str]),
    ] = []

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        raise_errors(self._check_method())
        return self

    def _check_method(self) -> Iterator[SettingError]:
        if "threshold" in self.model_fields_set and self.method != "minhash":
            yield SettingError(f"only for `method: minhash`, not for `{self.method}`.", "threshold")
        if self.against and self.method == "none":
            yield SettingError("only for `method: exact` or `minhash`.", "against")

    @model_serializer
    def _serialize_settings(self) -> str | dict[str, Any]:
        """Return the shortest form that a corpus file could have."""
        options = {name: value for name, value in self if value != type(self).model_fields[name].default}
        return options if len(options) > 1 else self.method

    def export_settings(self, against: list[str]) -> str | dict[str, Any]:
        """`against` names the releases by their versions, since their locations may be private and may change."""
        return self.model_copy(update={"against": against}).model_dump()

    @property
    def is_enabled(self) -> bool:
        return self.method != "none"

    @property
    def uses_earlier(self) -> bool:
        return EARLIER in self.against

    @property
    def bands(self) -> tuple[int, int] | None:
        """The number of MinHash bands and the bins in each. Longer bands give fewer dissimilar candidates."""

        def count_bands(size: int) -> int:
            miss_probability = 1 - self.threshold**size
            is_possible = 0 < miss_probability < 1
            return math.ceil(math.log(1 - MIN_CANDIDATE_PROBABILITY, miss_probability)) if is_possible else 1

        if self.method != "minhash":
            return None
        size = 1
        while count_bands(size + 1) * (size + 1) <= MAX_BAND_BINS:
            size += 1
        return count_bands(size), size
