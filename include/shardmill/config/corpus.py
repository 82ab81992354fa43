"""The corpus file as a validated pydantic model."""

import re
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    WrapValidator,
    field_serializer,
    field_validator,
)
from pydantic_core import PydanticKnownError

from shardmill.config.dedup import DedupSettings
from shardmill.config.mixture import MixSettings, ShuffleSettings, parse_shuffle
from shardmill.config.section_checks import SECTION_CHECKS, get_column_types, has_mix
from shardmill.config.sections import (
    PublishSettings,
    ScheduleSettings,
    SchemaSettings,
    SourceSettings,
    TokenizeSettings,
)
from shardmill.config.setting_errors import SettingError, raise_errors
from shardmill.config.settings import (
    NAME_PATTERN,
    NAME_RULE,
    ColumnName,
    Connection,
    Fraction,
    Location,
    Settings,
    Split,
    require_pattern,
)
from shardmill.config.steps import StepEntry
from shardmill.config.subset import SubsetSettings
from shardmill.config.user_code import ScorerSettings

MAX_STEPS = 200
#: The rule name of a `where` that is one condition.
UNNAMED_RULE = "condition"
#: The `source` of a mixture, which has no shards.
_NO_SOURCE = SourceSettings.model_construct(uri={})
_SECTIONS_REFUSED_BESIDE_MIX = "schema_", "steps", "scorers", "where", "dedup", "subset", "splits"


def _require_step_list(value: Any) -> Any:
    if not isinstance(value, list):
        raise ValueError("must be a list: start each step's line with `- `.")
    return value


def _check_where_shape(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("must be one condition, or `name: condition` lines with no `- `.")
    hint = "has no condition. Inside { }, put a condition that contains a comma in quotes."
    rules = value if isinstance(value, dict) else {}
    raise_errors(SettingError(hint, name) for name, condition in rules.items() if not condition)
    return value


Where = Annotated[
    Annotated[str, Tag("condition")] | Annotated[dict[ColumnName, str], Tag("rules")],
    Discriminator(lambda value: "rules" if isinstance(value, dict) else "condition"),
    BeforeValidator(_check_where_shape),
]


class Corpus(Settings):
    section_name = ""

    name: Annotated[str, require_pattern(NAME_PATTERN, NAME_RULE)]
    mix: MixSettings | None = None
    source: Annotated[SourceSettings, Field(default=None, validate_default=True)]
    schema_: SchemaSettings = Field(SchemaSettings(), alias="schema")
    steps: Annotated[list[StepEntry], BeforeValidator(_require_step_list), Field(max_length=MAX_STEPS)] = []
    scorers: dict[ColumnName, ScorerSettings] = {}
    where: Where | None = None
    dedup: DedupSettings = DedupSettings(method="none")
    tokenize: TokenizeSettings | None = Field(None, validate_default=True)
    subset: SubsetSettings | None = None
    splits: Annotated[dict[Split, Fraction], Field(max_length=100)] = {}
    shuffle: Annotated[ShuffleSettings | bool, WrapValidator(parse_shuffle)] | None = None
    publish: PublishSettings = PublishSettings()
    store: Location | None = None
    conn_id: Connection | None = None
    schedule: ScheduleSettings | None = None

    @field_validator("source", mode="wrap")
    @classmethod
    def _require_source_or_mix(cls, value: Any, handler: Any, info: ValidationInfo) -> SourceSettings:
        if has_mix(info.data) and value is not None:
            raise ValueError("a corpus has `source` or `mix`, not both. Build these shards as a corpus of their own.")
        if not has_mix(info.data) and value is None:
            raise PydanticKnownError("missing")
        return _NO_SOURCE if value is None else handler(value)

    @field_serializer("source", mode="wrap")
    def _serialize_source(self, source: SourceSettings, handler: Any) -> Any:
        return None if self.mix else handler(source)

    @field_validator(*_SECTIONS_REFUSED_BESIDE_MIX)
    @classmethod
    def _refuse_beside_mix(cls, value: Any, info: ValidationInfo) -> Any:
        if has_mix(info.data) and value != cls.model_fields[str(info.field_name)].default:
            raise ValueError("not allowed beside `mix`. Set it in the corpus files of the mixture's sources.")
        return value

    @field_validator("tokenize")
    @classmethod
    def _require_mix_tokenizer(cls, value: Any, info: ValidationInfo) -> Any:
        if has_mix(info.data) and value is None:
            raise ValueError("`mix` counts tokens, so it needs tokenize.tokenizer.")
        return value

    @field_validator(*SECTION_CHECKS)
    @classmethod
    def _validate_section(cls, value: Any, info: ValidationInfo) -> Any:
        """Check a section against the valid sections above it, so that one error does not hide another."""
        if value:
            raise_errors(SECTION_CHECKS[str(info.field_name)](value, info.data))
        return value

    @property
    def hash_splits(self) -> dict[str, float]:
        """The splits that are partitioned from train by hash, in the file's order."""
        return {name: fraction for name, fraction in self.splits.items() if name != "train"}

    @property
    def split_names(self) -> list[str]:
        return sorted({*self.source.uri, *self.splits}, key=lambda name: (name != "train", name))

    @property
    def column_types(self) -> dict[str, str]:
        return get_column_types(self.schema_, self.steps, self.scorers)

    @property
    def where_rules(self) -> dict[str, str]:
        return {UNNAMED_RULE: self.where} if self.where and isinstance(self.where, str) else dict(self.where or {})

    @property
    def is_partitioned(self) -> bool:
        return (self.mix or self.source).is_partitioned

    @property
    def shuffle_seed(self) -> int | None:
        """None if the documents keep their order. Only a mixture is shuffled by default."""
        if isinstance(self.shuffle, ShuffleSettings):
            return self.shuffle.seed
        return 0 if self.shuffle or (self.mix and self.shuffle is None) else None

    @property
    def is_reordered(self) -> bool:
        """Whether its documents pass through the exchange. It also puts those of an unshuffled mixture in order."""
        return bool(self.mix) or self.shuffle_seed is not None

    @property
    def pool_scorers(self) -> list[str]:
        """The scorers that run only on `subset.pool`. A scorer that `where` references must score every document."""
        identifiers = re.findall(r"\w+", " ".join(self.where_rules.values()).lower())
        has_pool = self.subset and self.subset.pool
        return [name for name in self.scorers if has_pool and name.lower() not in identifiers]

    @property
    def full_scorers(self) -> list[str]:
        """The scorers that run on every document."""
        return [name for name in self.scorers if name not in self.pool_scorers]

    @property
    def measurements(self) -> list[str]:
        """The passes over the text that selection requires, in execution order."""
        is_required_by_name = {
            "scores": bool(self.full_scorers),
            "pool": bool(self.pool_scorers),
            "tokens": bool(self.subset and self.subset.tokens),
        }
        return [name for name, is_required in is_required_by_name.items() if is_required]
