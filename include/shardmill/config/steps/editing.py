"""The settings of `normalize` and `redact`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shardmill.config.settings import LOWERCASE, wrap_in_list
from shardmill.config.steps.base import StepSettings

AddressType = Annotated[Literal["email", "ip"], LOWERCASE]


class NormalizeSettings(StepSettings):
    pass


class RedactSettings(StepSettings):
    shorthand = "types"

    types: Annotated[
        list[AddressType],
        Field(min_length=1),
        BeforeValidator(wrap_in_list, json_schema_input_type=AddressType | list[AddressType]),
        AfterValidator(lambda names: sorted(set(names))),
    ] = ["email", "ip"]
