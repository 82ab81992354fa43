"""What the settings of all steps share."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator

from shardmill.common.locations import find_secrets
from shardmill.config.sections import SchemaSettings
from shardmill.config.setting_errors import SettingError, suggest_name
from shardmill.config.settings import LOWERCASE, ColumnName, Location, Settings


def _reject_secrets(location: str) -> str:
    if find_secrets(location):
        raise ValueError("must not be a URL with a query or a password. Download the file, and give its path.")
    return location


#: A file, directory or pattern that a step reads. Plans store it, so it holds no secret.
StepLocation = Annotated[Location, AfterValidator(_reject_secrets)]


class StepSettings(Settings):
    #: By name: `int`, `float` or `string`. The step's processor returns exactly these signals.
    signal_types: ClassVar[Mapping[str, str]] = {}
    applies_to_held_out: ClassVar[bool] = True

    name: ColumnName | None = None

    @classmethod
    def is_null_significant(cls, key: str) -> bool:
        """Null turns a rule off. A key that cannot be null rejects it."""
        return True

    @classmethod
    def suggest_key(cls, key: str) -> str:
        return suggest_name(key, cls.list_keys())

    def check_schema(self, schema: SchemaSettings) -> Iterable[SettingError]:
        """Return the errors of the settings that name the corpus's fields."""
        return ()

    def export_settings(self) -> dict[str, Any]:
        """Return the settings as a release records them: with no absolute local path and no blocked value."""
        return self.model_dump()


class FilterSettings(StepSettings):
    action: Annotated[Literal["drop", "tag"], LOWERCASE] = "drop"
