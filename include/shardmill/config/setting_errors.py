"""Errors in a corpus file's settings, in a form that pydantic passes on with their key paths."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from shardmill.common.errors import format_names


class SettingError(ValueError):
    """An error at `key_path`, relative to the setting whose validator raised it."""

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


class UnknownKey(NamedTuple):
    """Replaces an unknown key's value, so that pydantic's error for the key carries the hint."""

    hint: str


class SettingErrorGroup(ValueError):
    def __init__(self, errors: list[SettingError]) -> None:
        super().__init__(" ".join(map(str, errors)))
        self.errors = errors


def raise_errors(errors: Iterable[SettingError]) -> None:
    if error_list := list(errors):
        raise SettingErrorGroup(error_list)


def suggest_name(name: str, choices: Any) -> str:
    matches = get_close_matches(name.strip().lower(), list(choices), 1, 0.5)
    return f"Did you mean `{matches[0]}`?" if matches else f"Choose from: {format_names(choices)}."
