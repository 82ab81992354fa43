"""The entries of `steps`."""

from typing import Any

from pydantic import GetJsonSchemaHandler, SerializerFunctionWrapHandler, model_serializer, model_validator

from shardmill.config.setting_errors import SettingError, suggest_name
from shardmill.config.settings import Settings
from shardmill.config.steps.base import FilterSettings, StepSettings
from shardmill.config.steps.editing import NormalizeSettings, RedactSettings
from shardmill.config.steps.language import LanguageSettings
from shardmill.config.steps.lists import BlocklistSettings, DecontaminateSettings
from shardmill.config.steps.quality import C4Settings, FineWebSettings, GopherQualitySettings, GopherRepetitionSettings
from shardmill.config.steps.transform import TransformSettings


class StepEntry(Settings):
    """One step: its type, alone or with its settings."""

    normalize: NormalizeSettings | None = None
    blocklist: BlocklistSettings | None = None
    language: LanguageSettings | None = None
    gopher_repetition: GopherRepetitionSettings | None = None
    gopher_quality: GopherQualitySettings | None = None
    c4: C4Settings | None = None
    fineweb: FineWebSettings | None = None
    redact: RedactSettings | None = None
    decontaminate: DecontaminateSettings | None = None
    transform: TransformSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        data = {data: None} if isinstance(data, str) else data
        if not isinstance(data, dict) or not data:
            raise ValueError("must be a step, as in `- c4` or `- gopher_quality: {min_words: 50}`.")
        (step_type, settings), *others = data.items()
        if step_type not in cls.model_fields and not others:
            raise SettingError(f"`{step_type}` is not a step. {suggest_name(step_type, cls.model_fields)}")
        if others:
            raise ValueError(
                f"has the keys {', '.join(data)}, and must have one, the step's type. "
                "Start each step with `- `, and indent its settings further than its type."
            )
        return {step_type: {} if settings is None else settings}

    @model_serializer(mode="wrap")
    def _omit_other_types(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {self.type: serialize(self)[self.type]}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [{"enum": cls.list_keys()}, {**handler(schema), "minProperties": 1, "maxProperties": 1}]}

    @property
    def type(self) -> str:
        return next(iter(self.model_fields_set))

    @property
    def settings(self) -> StepSettings:
        return getattr(self, self.type)

    @property
    def name(self) -> str:
        return self.settings.name or self.type

    @property
    def tag_types(self) -> dict[str, str]:
        """The fields of the column that `action: tag` adds. Empty for any other step."""
        is_tag = isinstance(self.settings, FilterSettings) and self.settings.action == "tag"
        return {**self.settings.signal_types, "reason": "string"} if is_tag else {}
