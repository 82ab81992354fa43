"""Validates a corpus that is given as a dict, with the messages of a corpus file."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shardmill.common.errors import UsageError
from shardmill.common.locations import redact_secrets
from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import MAX_REPORTED_ERRORS, KeyPath, NodeReader


def validate_corpus(values: dict[str, Any]) -> Corpus:
    """Relative paths start at the working directory."""
    try:
        return Corpus.model_validate(values, context={"directory": Path.cwd()})
    except ValidationError as error:
        reader = _ValueReader()
        for details in error.errors():
            reader.add_validation_error(details)
        raise UsageError("\n".join(message for _, message in reader.errors[:MAX_REPORTED_ERRORS])) from None


class _ValueReader(NodeReader):
    """A dict has no line numbers, so only the key locates an error."""

    def __init__(self) -> None:
        super().__init__(Path())

    def _add_error(self, key_path: KeyPath, message: str, is_missing: bool = False) -> str:
        self.errors.append((0, redact_secrets(f"{'.'.join(map(str, key_path)) or 'corpus'}: {message}")))
        return self.errors[-1][1]
