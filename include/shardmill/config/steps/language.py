"""The settings of `language`."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from shardmill.common.locations import strip_directories
from shardmill.config.setting_errors import SettingError
from shardmill.config.settings import Fraction, resolve_location
from shardmill.config.steps.base import FilterSettings

MODEL_SUFFIXES = (".bin", ".ftz")
HUB_MODEL_PATTERN = r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?(?:/(?P<file>[^?]+))?"


def _split_codes(value: Any) -> Any:
    return [code.strip() for code in value.split(",")] if isinstance(value, str) else value


LanguageCodes = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(_split_codes, json_schema_input_type=str | list[str]),
    AfterValidator(lambda codes: sorted(set(codes))),
]


class LanguageSettings(FilterSettings):
    shorthand = "keep"
    signal_types = {"language": "string", "score": "float"}

    keep: LanguageCodes | None = None
    min_score: Fraction | None = 0.65
    #: An absolute path, or a URI that matches HUB_MODEL_PATTERN. None selects the default model.
    model: str | None = None

    @field_validator("model")
    @classmethod
    def _resolve_model(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or re.fullmatch(HUB_MODEL_PATTERN, name):
            return name
        if "://" in name:
            raise ValueError("must be a local file, a Hub name such as cis-lmu/glotlid, or hf://OWNER/NAME/FILE.")
        path = resolve_location(name, info)
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.endswith(MODEL_SUFFIXES)
        return f"hf://{name}" if is_hub_name and not Path(path).exists() else path

    @model_validator(mode="after")
    def _require_keep(self) -> Self:
        if self.keep is None and self.action == "drop":
            raise SettingError("needs the languages to keep, as in `language: [en, de]`, or else `action: tag`.")
        return self

    def export_settings(self) -> dict[str, Any]:
        return self.model_dump() | {"model": self.model and strip_directories(self.model)}
