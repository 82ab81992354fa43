"""The `subset` section of the corpus file."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, TypeAdapter, field_validator, model_validator

from shardmill.common.units import parse_fraction, parse_percentage
from shardmill.config.setting_errors import SettingError, raise_errors
from shardmill.config.settings import LOWERCASE, Bytes, Count, Settings


def _accept_percentage(integer_type: Any) -> PlainValidator:
    """A percentage stays a string, in one spelling so that equal sizes give one version."""
    adapter = TypeAdapter(integer_type)

    def parse_size(value: Any) -> int | str:
        if isinstance(value, str) and "%" in value:
            return f"{parse_percentage(value).normalize():f}%"
        return adapter.validate_python(value)

    return PlainValidator(parse_size, json_schema_input_type=int | str)


def parse_size_fraction(percentage: str) -> Fraction:
    return Fraction(parse_percentage(percentage)) / 100


class SubsetSettings(Settings):
    section_name = "subset"

    method: Annotated[Literal["head", "sample", "stratified", "top"], LOWERCASE] = "sample"
    documents: Annotated[int | str, _accept_percentage(Count)] | None = None
    bytes: Annotated[int | str, _accept_percentage(Bytes)] | None = None
    tokens: Annotated[int | str, _accept_percentage(Count)] | None = None
    by: str | None = None
    seed: int = 0
    weights: dict[str, float] | None = None
    pool: Annotated[int | str, _accept_percentage(Count)] | None = None
    draw: Annotated[Literal["row_groups"], LOWERCASE] | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _parse_percentages(cls, weights: Any) -> Any:
        if not isinstance(weights, dict):
            return weights
        return {name: parse_fraction(value) if str(value).endswith("%") else value for name, value in weights.items()}

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        raise_errors(self._check_method())
        return self

    def _check_method(self) -> Iterator[SettingError]:
        if [self.documents, self.bytes, self.tokens].count(None) != 2:
            yield SettingError("set its size in exactly one of `documents`, `bytes` and `tokens`.")
        if self.method in ("stratified", "top") and not self.by:
            yield SettingError(f"the method {self.method} needs `by`, a declared field or a score.")
        if self.draws_row_groups:
            yield from self._check_row_groups()
        pool_methods = (self.method,) if self.draws_row_groups else ("top",)
        for key, methods in {"by": ("stratified", "top"), "weights": ("stratified",), "pool": pool_methods}.items():
            if getattr(self, key) is not None and self.method not in methods:
                hint = " With `draw: row_groups`, `sample` and `stratified` take one too." if key == "pool" else ""
                yield SettingError(f"only for `method: {'` or `'.join(methods)}`, not for `{self.method}`.{hint}", key)
        weights = (self.weights or {}).values()
        if self.weights is not None and not (any(weights) and all(0 <= weight < float("inf") for weight in weights)):
            yield SettingError("must be numbers of 0 or more, and not all 0.", "weights")

    def _check_row_groups(self) -> Iterator[SettingError]:
        if self.method == "head":
            yield SettingError("not for `method: head`, which reads only the first shards anyway.", "draw")
        elif not self.pool and not (self.method == "sample" and self.is_percentage):
            yield SettingError("`row_groups` needs `pool`, the part of the corpus to read, such as 1%.", "draw")
        elif self.is_percentage and isinstance(self.pool, int):
            yield SettingError("with `draw: row_groups` and a percentage size, it must be a percentage too.", "pool")
        elif self.is_percentage and self._get_size_fraction() > 1:
            yield SettingError(f"is smaller than subset.{self.unit}. Raise it.", "pool")

    @property
    def draws_row_groups(self) -> bool:
        return self.draw == "row_groups"

    @property
    def drawn_size(self) -> int | str:
        """What `draw: row_groups` reads: a number of records, or a percentage."""
        return self.pool or getattr(self, self.unit)

    @property
    def unit(self) -> str:
        return "documents" if self.documents else "bytes" if self.bytes else "tokens"

    @property
    def is_percentage(self) -> bool:
        return isinstance(getattr(self, self.unit), str)

    @property
    def size(self) -> int:
        assert not self.is_percentage
        return getattr(self, self.unit)

    def _get_size_fraction(self) -> Fraction:
        """Return a percentage size as a fraction of what is read."""
        fraction = parse_size_fraction(getattr(self, self.unit))
        return fraction / parse_size_fraction(str(self.drawn_size)) if self.draws_row_groups else fraction

    def resolve_pool(self, total: int) -> int:
        """Return the number of documents in a pool that is drawn from `total`."""
        assert self.pool
        return max(math.ceil(parse_size_fraction(self.pool) * total), 1) if isinstance(self.pool, str) else self.pool

    def resolve_percentage(self, total: int) -> Self:
        """Return the settings with that percentage of `total` as their size, rounded up."""
        return self.model_copy(update={self.unit: max(math.ceil(self._get_size_fraction() * total), 1)})
