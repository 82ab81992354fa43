"""The sections of the corpus file, each validated on its own."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from shardmill.config.fields import RESERVED_COLUMNS, LeafField, check_fields, iterate_leaf_fields, omit_fields
from shardmill.config.read_options import UTF8, DocumentUnit, ReadOptions, TextSelector, normalize_encoding
from shardmill.config.setting_errors import SettingError, raise_errors
from shardmill.config.settings import (
    BOOLEANS,
    LOWERCASE,
    PARTITION_PATTERN,
    Bytes,
    Connection,
    Count,
    Formats,
    Fraction,
    Locations,
    Settings,
    Split,
    resolve_location,
    wrap_in_list,
)


class SourceSettings(Settings):
    section_name = "source"
    shorthand = "uri"

    uri: Annotated[
        dict[Split, Locations],
        Field(min_length=1),
        BeforeValidator(
            lambda value: value if isinstance(value, dict) else {"train": value},
            json_schema_input_type=str | list[str] | dict[str, str | list[str]],
        ),
    ]
    exclude: Annotated[list[str], BeforeValidator(wrap_in_list)] = []
    not_held_out: Annotated[list[str], BeforeValidator(wrap_in_list)] = []
    max_files: Count | None = None
    seed: int | None = None
    max_bytes: Bytes = 100 * 10**9
    conn_id: Connection | None = None

    @property
    def patterns(self) -> list[str]:
        return [pattern for patterns in self.uri.values() for pattern in patterns]

    @property
    def is_partitioned(self) -> bool:
        return any("{partition}" in pattern for pattern in self.patterns)

    def export_settings(self, convert_location: Callable[[str], str]) -> dict[str, Any]:
        """`convert_location` removes what is private from each pattern and glob."""
        uri = {split: list(map(convert_location, patterns)) for split, patterns in self.uri.items()}
        globs = {key: list(map(convert_location, getattr(self, key))) for key in ("exclude", "not_held_out")}
        return self.model_dump() | {"uri": uri, **globs}


class SchemaSettings(Settings):
    section_name = "schema"

    #: A field or a dotted path; or a list of them, of which the first that a record has is used.
    text: str | list[str] = "text"
    template: str | None = None
    document: Annotated[DocumentUnit | None, LOWERCASE] = None
    encoding: Annotated[str, AfterValidator(normalize_encoding)] = UTF8
    fields: dict[str, Any] = {}
    on_drift: Annotated[Literal["keep", "exclude", "fail"], LOWERCASE] = "keep"
    max_bad: Fraction = 0.01
    expectations: list[dict[str, Any]] = []

    @field_validator("text", mode="plain", json_schema_input_type=str | list[str])
    @classmethod
    def _validate_text(cls, text: Any) -> Any:
        names = wrap_in_list(text)
        if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
            raise ValueError("must be a field's name, or a list of names. Put a number in quotes.")
        return names[0] if len(names) == 1 else names

    @field_validator("template", mode="before")
    @classmethod
    def _validate_template(cls, template: Any, info: ValidationInfo) -> Any:
        if not isinstance(template, str | None):
            raise ValueError('must be in double quotes, as in "{title}\\n\\n{body}".')
        if template is not None:
            TextSelector.from_settings(info.data.get("text", "text"), template)
        return template

    @field_validator("fields")
    @classmethod
    def _validate_fields(cls, fields: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        declared_fields = omit_fields(fields, wrap_in_list(info.data.get("text", [])))
        reserved_name_errors = (
            SettingError("shardmill has a column of this name. Undeclared, the field is kept in `extra`.", name)
            for name in declared_fields
            if name.lower() in RESERVED_COLUMNS or name.startswith("__")
        )
        raise_errors([*check_fields(fields), *reserved_name_errors])
        return declared_fields

    @property
    def text_selector(self) -> TextSelector:
        return TextSelector.from_settings(self.text, self.template)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.text_selector, self.document, self.encoding, self.fields)

    @property
    def leaf_fields(self) -> list[LeafField]:
        return list(iterate_leaf_fields(self.fields))


class TokenizeSettings(Settings):
    section_name = "tokenize"
    shorthand = "tokenizer"

    tokenizer: str
    revision: str = "main"
    eos: str | None = None
    #: `auto`, a boolean, or a token.
    bos: bool | str = "auto"
    special_tokens: Annotated[Literal["escape", "parse"], LOWERCASE] = "escape"

    @field_validator("bos", mode="before")
    @classmethod
    def _parse_bos(cls, value: Any) -> Any:
        if not isinstance(value, bool | str) or value == "":
            raise ValueError('must be auto, true, false or a token. Put a token with brackets in quotes: "[CLS]".')
        return (BOOLEANS | {"auto": "auto", "none": False}).get(str(value).lower(), value)

    @field_validator("tokenizer")
    @classmethod
    def _resolve_local_tokenizer(cls, name: str, info: ValidationInfo) -> str:
        if "://" in name:
            raise ValueError("must be a Hub name such as openai-community/gpt2, a directory or a tokenizer.json.")
        if not info.context:
            return name
        path = resolve_location(name, info)
        return path if Path(path).exists() or name.startswith((".", "~")) or name.endswith(".json") else name


class PublishSettings(Settings):
    section_name = "publish"

    formats: Formats = []
    shard_size: Annotated[Bytes, Field(ge=1000, le=16 * 10**9)] = 256 * 10**6
    provenance: bool = False


class ScheduleSettings(Settings):
    section_name = "schedule"
    shorthand = "cron"

    cron: str
    partition: str | None = None
    lookback: Annotated[int, Field(ge=0, le=1000)] = 0

    @property
    def is_on_update(self) -> bool:
        """Whether a mixture runs when the LATEST of a source changes."""
        return self.cron.lower() == "on_update"

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        from croniter import CroniterError, croniter

        if self.is_on_update:
            if self.partition or self.lookback:
                raise SettingError("`partition` and `lookback` need a cron expression, not `on_update`.")
            return self
        try:
            next_run = croniter(self.cron, datetime.now(UTC)).get_next(datetime)
        except CroniterError:
            raise SettingError(
                f"{self.cron!r} is not a cron expression that matches any date. "
                'Write minute, hour, day, month and weekday, as in "0 3 * * 1" for Mondays at 03:00 UTC; '
                "or for a mixture, on_update.",
                "cron",
            ) from None
        if self.partition and not re.fullmatch(PARTITION_PATTERN, example := next_run.strftime(self.partition)):
            raise SettingError(
                f"gives {example!r}, which is not a valid partition name. "
                "Use letters, digits, _ - . = and strftime's codes, as in CC-MAIN-%G-%V.",
                "partition",
            )
        return self
