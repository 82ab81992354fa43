"""The base class of the corpus file's models, and the types of their values."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    ValidationInfo,
    model_validator,
)

from shardmill.common.errors import UsageError
from shardmill.common.locations import make_absolute
from shardmill.common.units import parse_bytes, parse_count, parse_fraction
from shardmill.config.setting_errors import UnknownKey, suggest_name

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
NAME_RULE = "at most 100 letters, digits, _, - or ., starting with a letter or digit"
PARTITION_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.=-]{0,199}"
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def require_pattern(pattern: str, rule: str) -> AfterValidator:
    def validate_match(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} must be {rule}.")
        return value

    return AfterValidator(validate_match)


def resolve_location(value: str, info: ValidationInfo) -> str:
    if not value.strip() or value[0] in "\u201c\u201d\u2018\u2019":
        raise ValueError("is empty, or in curly quotes. Write a location, in straight quotes if it needs any.")
    try:
        return make_absolute(value, info.context and info.context["directory"])
    except UsageError as error:
        raise ValueError(str(error)) from None


def _validate_connection_id(value: str) -> str:
    if not re.fullmatch(r"(?!hf_[A-Za-z0-9]{20})[\w.-]+", value):
        raise ValueError("must be the name of an Airflow connection. The secret itself goes in that connection.")
    return value


def wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


LOWERCASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(gt=0, lt=2**62), BeforeValidator(parse_count, json_schema_input_type=int | str)]
Bytes = Annotated[int, Field(gt=0, lt=2**62), BeforeValidator(parse_bytes, json_schema_input_type=int | str)]
Fraction = Annotated[float, BeforeValidator(parse_fraction, json_schema_input_type=float | str)]
Location = Annotated[str, AfterValidator(resolve_location)]
Locations = Annotated[
    list[Location], BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str]), Field(min_length=1)
]
Split = Annotated[str, require_pattern(r"(?!all$)[A-Za-z0-9_]{1,60}", "letters, digits and _, and not `all`")]
Connection = Annotated[str, AfterValidator(_validate_connection_id)]
Format = Annotated[Literal["text", "megatron", "jsonl", "parquet_tokens", "nanotron"], LOWERCASE]
Formats = Annotated[list[Format], BeforeValidator(wrap_in_list), AfterValidator(lambda names: sorted(set(names)))]
ColumnName = Annotated[str, require_pattern(r"[A-Za-z]\w*", "letters, digits and _, starting with a letter")]


class Settings(BaseModel):
    model_config = {"extra": "forbid", "frozen": True, "serialize_by_alias": True, "hide_input_in_errors": True}
    #: The key that a scalar or list is assigned to, as in `tokenize: openai-community/gpt2`.
    shorthand: ClassVar[str | None] = None
    #: The top-level key of a section; an empty string for the top level itself.
    section_name: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        if cls.shorthand and isinstance(data, str | list):
            return {cls.shorthand: data}
        if not isinstance(data, dict):
            raise ValueError("must be `key: value` lines, with a space after each colon.")
        known_keys = cls.list_keys()
        return {
            key: value if key in known_keys else UnknownKey(cls.suggest_key(key))
            for key, value in data.items()
            if value is not None or key not in known_keys or cls.is_null_significant(key)
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        mapping = handler(schema)
        return {"anyOf": [{"type": ["string", "array"]}, mapping]} if cls.shorthand else mapping

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def is_null_significant(cls, key: str) -> bool:
        """By default, a key with a null value is treated as absent."""
        return False

    @classmethod
    def suggest_key(cls, key: str) -> str:
        """Name the section of a valid key with the wrong indentation, or else the nearest key."""
        models = (model for model in Settings.__subclasses__() if key in model.list_keys())
        names = [model.section_name for model in models if model.section_name is not None]
        if "" in names:
            return "It belongs at the top level, with no indent."
        sections = " or ".join(f"`{name}:`" for name in names)
        return f"It belongs indented under {sections}." if names else suggest_name(key, cls.list_keys())
