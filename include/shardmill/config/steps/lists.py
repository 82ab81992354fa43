"""The settings of `blocklist` and `decontaminate`."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from shardmill.common.locations import strip_directories
from shardmill.config.sections import SchemaSettings
from shardmill.config.setting_errors import SettingError, raise_errors, suggest_name
from shardmill.config.settings import Count, wrap_in_list
from shardmill.config.steps.base import FilterSettings, StepLocation

#: In the order in which they are checked.
BLOCKLIST_RULES = ("domains", "values", "words")
MAX_NGRAM_SIZE = 100
_LIST_FILE_NAME = re.compile(r"\S*\.(txt|lst|list|[ct]sv|gz|zst|xz|bz2)", re.I)


def _convert_entry(value: Any) -> Any:
    """A corpus given as a dict may have numbers and booleans, which YAML gives as strings."""
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError("is empty or null. Remove it, or put the word `null` in quotes.")
    return str(value) if isinstance(value, int | float) else value


#: A file or pattern, or the entries themselves.
EntryList = Annotated[
    Annotated[StepLocation, Tag("file")]
    | Annotated[list[Annotated[str, BeforeValidator(_convert_entry)]], Field(min_length=1), Tag("entries")],
    Discriminator(lambda value: "entries" if isinstance(value, list) else "file"),
]


class BlocklistSettings(FilterSettings):
    field: str | None = None
    domains: EntryList | None = None
    values: EntryList | None = None
    words: EntryList | None = None

    @property
    def lists(self) -> dict[str, str | list[str]]:
        return {rule: getattr(self, rule) for rule in BLOCKLIST_RULES if getattr(self, rule)}

    @field_validator(*BLOCKLIST_RULES, mode="before")
    @classmethod
    def _reject_confused_forms(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and re.fullmatch(r"https?://[^/]*/?", value):
            raise ValueError(f"a string names a list file, and {value} is a site. Write entries in [ ].")
        for entry in value if isinstance(value, list) else ():
            if not (isinstance(entry, str) and _LIST_FILE_NAME.fullmatch(entry)):
                continue
            # A field's value may be a file name.
            if info.field_name != "values" or (info.context and os.path.isfile(info.context["directory"] / entry)):  # noqa: PTH113
                raise ValueError(
                    f"a YAML list holds the entries themselves, and `{entry}` looks like a file. "
                    f"To read it, write `{info.field_name}: {entry}`; for several files, use a pattern."
                )
        return value

    @model_validator(mode="after")
    def _validate_lists(self) -> Self:
        raise_errors(self._check_lists())
        return self

    def _check_lists(self) -> Iterator[SettingError]:
        if not self.lists:
            yield SettingError("needs `domains`, `values` or `words`, as in `{field: url, domains: blocked.txt}`.")
        elif (self.domains or self.values) and not self.field:
            yield SettingError("needs `field`, the declared field to compare, as in `field: url`.")
        elif self.field and not (self.domains or self.values):
            yield SettingError("`words` are searched in the text. Remove `field`, or use `values`.", "field")

    def check_schema(self, schema: SchemaSettings) -> Iterator[SettingError]:
        if not self.field:
            return
        field_types = {field.name: field.type for field in schema.leaf_fields}
        field_type = field_types.get(self.field)
        if self.field == "text":
            yield SettingError("must be a declared field. To search the text, use `words` without `field`.", "field")
        elif not field_type:
            declaration = "string"
            for name in reversed(self.field.split(".")):
                declaration = f"{{{name}: {declaration}}}"
            hint = f"{suggest_name(self.field, field_types)} " if field_types else ""
            yield SettingError(
                f"`{self.field}` is not a declared field. {hint}To declare it, add `{declaration}` to schema.fields.",
                "field",
            )
        elif field_type == "json" or (self.domains and field_type != "string"):
            expected = "string" if self.domains else "string, int, float or bool"
            yield SettingError(f"`{self.field}` is declared as {field_type}, and must be {expected}.", "field")

    def export_settings(self) -> dict[str, Any]:
        return self.model_dump() | {
            rule: strip_directories(source) if isinstance(source, str) else {"entries": len(source)}
            for rule, source in self.lists.items()
        }


class DecontaminateSettings(FilterSettings):
    shorthand = "against"
    signal_types = {"file": "string"}
    applies_to_held_out = False

    against: Annotated[
        list[StepLocation], Field(min_length=1), BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str])
    ]
    text: Annotated[
        list[str], Field(min_length=1), BeforeValidator(wrap_in_list, json_schema_input_type=str | list[str])
    ] = ["text"]
    ngram: Annotated[Count, Field(le=MAX_NGRAM_SIZE)] = 13

    def export_settings(self) -> dict[str, Any]:
        return self.model_dump() | {"against": list(map(strip_directories, self.against))}
