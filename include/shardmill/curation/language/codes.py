"""Checks language codes against a model's labels."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from shardmill.common.errors import UsageError, format_names
from shardmill.curation.language.prediction import UNDETERMINED

MAX_SUGGESTIONS = 3


def check_language_codes(codes: Iterable[str], labels: Collection[str]) -> None:
    if unknown_codes := [code for code in codes if code not in labels and code != UNDETERMINED]:
        messages = (f"the model has no language `{code}`. {_suggest_labels(code, labels)}" for code in unknown_codes)
        raise UsageError(f"keep: {' And '.join(messages)}")


def _get_language_name(code: str) -> str:
    """Return the English name for a code of ISO 639, with any region or script. Other text is only capitalized."""
    from babel.core import Locale, get_global

    language = re.split(r"[-_]", code.strip().lower())[0]
    names = Locale("en").languages
    alias = get_global("language_aliases").get(language, "").partition("_")[0]
    return names.get(alias) or names.get(language) or language.title()


def _suggest_labels(code: str, labels: Collection[str]) -> str:
    names, requested_name = {label: _get_language_name(label) for label in labels}, _get_language_name(code)
    # The first word finds "Norwegian" for "Norwegian Bokmal".
    known_names = [name for name in (requested_name, requested_name.partition(" ")[0]) if name in names.values()]
    close_names = known_names[:1] or get_close_matches(requested_name, set(names.values()), cutoff=0.7)
    matches = [label for name in close_names for label in labels if names[label] == name]
    if matches := matches or get_close_matches(code.lower(), labels, cutoff=0.5):
        return f"Did you mean {' or '.join(f'`{label}` ({names[label]})' for label in matches[:MAX_SUGGESTIONS])}?"
    return f"Choose from: {format_names(labels)}."
