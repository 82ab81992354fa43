"""The settings of the user's functions: scorers and the `transform` step."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from shardmill.common.errors import UsageError
from shardmill.common.locations import strip_directories
from shardmill.common.units import parse_age
from shardmill.config.settings import Count, Location, Settings, require_pattern, wrap_in_list

MAX_WORKERS = 1024


def _parse_seconds(value: object) -> float:
    text = str(value).strip()
    try:
        return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else parse_age(text).total_seconds()
    except UsageError:
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 10m or 2h.") from None


def _require_local_path(location: str) -> str:
    if not location.startswith("/"):
        raise ValueError("must be a local path, not a URL.")
    return location


Seconds = Annotated[float, Field(gt=0), BeforeValidator(_parse_seconds, json_schema_input_type=float | str)]


class UserCodeSettings(Settings):
    shorthand = "call"
    #: `scorer` or `transform`.
    role: ClassVar[str]

    call: Annotated[str, require_pattern(r"\w+(\.\w+)*:\w+(\.\w+)*", "written as module:function")]
    files: Annotated[list[Location], BeforeValidator(wrap_in_list)] = []
    python: Annotated[Location, AfterValidator(_require_local_path)] | None = None
    workers: Annotated[Count, Field(le=MAX_WORKERS)] | None = None
    timeout: Seconds | None = None

    def export_settings(self) -> dict[str, Any]:
        """Return the settings as a release records them: those that affect the result, with no absolute path."""
        settings = self.model_dump(exclude={"python", "workers", "timeout"})
        settings["files"] = list(map(strip_directories, self.files))
        return settings | ({"python": strip_directories(self.python)} if self.python else {})


class ScorerSettings(UserCodeSettings):
    role = "scorer"
