"""Loads a corpus file, and reports each error with its line number."""

import os
import re
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from shardmill.common.errors import UsageError
from shardmill.common.locations import redact_secrets
from shardmill.config.corpus import Corpus
from shardmill.config.setting_errors import SettingError, SettingErrorGroup, suggest_name

MAX_FILE_BYTES = 16_000_000
MAX_VALUE_COUNT = 500_000
MAX_NESTING_DEPTH = 50
MAX_REPORTED_ERRORS = 20
KeyPath = tuple[str | int, ...]

_NUMBER = re.compile(r"[-+]?(0|[1-9][\d_]*)?(\.\d+)?([eE][-+]?\d+)?")
_HINTS = {
    r"^\s*\t|\t\s*$": "This line has a tab. YAML indents with spaces only.",
    r"[\xa0\u2003\u3000]": "This line has a non-breaking space. Use ordinary ones.",
    r"^```": "Remove the Markdown fence around the file.",
    r"[:,\[-]\s*[*{%@`!]|\{.*\{partition\}|\[.*\{partition\}": "Put a value that starts with * or has { in quotes.",
    r'"[^"]*\\': "Inside double quotes a backslash starts an escape. Use single quotes.",
    r"\w: .*: ": "Put a value that contains a colon and a space in quotes.",
}


class CorpusFileError(UsageError):
    def __init__(self, message: str, values: Any, directory: Path) -> None:
        super().__init__(message)
        self._values, self._directory = values if isinstance(values, dict) else {}, directory

    def load_partial_corpus(self) -> Corpus | None:
        """Return a corpus with only the file's columns and conditions, if those are valid."""
        keys = ("schema", "steps", "scorers", "where")
        values = {"name": "a", "source": "."} | {key: self._values.get(key) for key in keys}
        with suppress(ValidationError):
            return Corpus.model_validate(values, context={"directory": self._directory})
        return None


def load_corpus(path: str | os.PathLike[str]) -> Corpus:
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read the corpus file ({error.strerror}).") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: over {MAX_FILE_BYTES // 10**6} MB, so not a corpus file. Run `shardmill init`.")
    reader = NodeReader(path)
    values = reader.convert_node(_compose_yaml(path, data), ())
    try:
        corpus = Corpus.model_validate(values, context={"directory": path.absolute().parent})
    except ValidationError as error:
        for details in error.errors():
            reader.add_validation_error(details)
    if not reader.errors:
        return corpus
    messages = [message for _, message in sorted(reader.errors, key=itemgetter(0))]
    if len(messages) > MAX_REPORTED_ERRORS:
        messages[MAX_REPORTED_ERRORS:] = [f"{path}: and {len(messages) - MAX_REPORTED_ERRORS:,} more errors."]
    raise CorpusFileError("\n".join(messages), values, path.absolute().parent)


def _compose_yaml(path: Path, data: bytes) -> yaml.Node:
    try:
        documents = [node for node in yaml.compose_all(data, yaml.CSafeLoader) if node.value]
    except yaml.MarkedYAMLError as error:
        indexes = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
        indexes.append(max(indexes[0] - 1, 0))  # The parser often detects an error one line late.
        lines = data.decode(errors="replace").splitlines()
        excerpts = [(index, lines[index][:300]) for index in indexes if index < len(lines)]
        hints = ((index, hint) for index, text in excerpts for regex, hint in _HINTS.items() if re.search(regex, text))
        line, hint = next(hints, (indexes[0], "Check its indent, colons and quotes, and those of the previous line."))
        raise UsageError(f"{path}, line {line + 1}: not valid YAML ({error.problem}). {hint}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text ({error.reason}). Save the file as UTF-8.") from None
    if len(documents) != 1:
        raise UsageError(f"{path}: has {len(documents)} YAML documents, and needs one with `name` and `source.uri`.")
    return documents[0]


class NodeReader:
    """Keeps scalars as strings: YAML's implicit typing turns `no` into false and `2024.10` into 2024.1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[KeyPath, int] = {(): 1}
        #: (line number, message) pairs.
        self.errors: list[tuple[int, str]] = []

    def convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._lines.setdefault(key_path, node.start_mark.line + 1)
        if len(self._lines) > MAX_VALUE_COUNT or len(key_path) > MAX_NESTING_DEPTH:
            raise UsageError(f"{self._path}: its aliases expand too far, or refer to themselves.")
        if node.tag.startswith("!"):
            self._add_error(key_path, "a value that starts with ! must be in quotes.")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)
        assert isinstance(node, yaml.ScalarNode)
        if node.style:
            return node.value
        if node.value in ("", "~", "null", "Null", "NULL") and key_path != ("name",):
            return None
        # Only Great Expectations' arguments are untyped in the model.
        return _parse_scalar(node.value) if key_path[:2] == ("schema", "expectations") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UsageError(self._add_error(key_path, "put a value that starts with { or [ in quotes."))
            self._lines[*key_path, key.value] = key.start_mark.line + 1
            if key.value in values:
                self._add_error((*key_path, key.value), "duplicate key. Keep one.")
            values[key.value] = self.convert_node(item, (*key_path, key.value))
        merged_values = values.pop("<<") if isinstance(values.get("<<"), dict) else {}
        return {**merged_values, **values}

    def add_validation_error(self, details: Any) -> None:
        key_path, message = details["loc"], details["msg"].removeprefix("Value error, ")
        cause = details.get("ctx", {}).get("error")
        if isinstance(cause, SettingError | SettingErrorGroup):
            for error in cause.errors if isinstance(cause, SettingErrorGroup) else [cause]:
                self._add_error((*key_path, *error.key_path), str(error))
            return
        if details["type"] == "missing":
            message = "required, and missing."
        elif details["type"] == "extra_forbidden":
            message = f"unknown key. {details['input'].hint}"
        elif details["type"] == "literal_error":
            choices = re.findall(r"'(\w+)'", details["ctx"]["expected"])
            message = f"{details['input']!r} is not one of {', '.join(choices)}. "
            message += suggest_name(str(details["input"]), choices).partition("Choose")[0]
        self._add_error(key_path, message.strip(), is_missing=details["type"] == "missing")

    def _add_error(self, key_path: KeyPath, message: str, is_missing: bool = False) -> str:
        source_path = next(key_path[:end] for end in range(len(key_path), -1, -1) if key_path[:end] in self._lines)
        key = ".".join(map(str, key_path if is_missing else source_path))
        line = self._lines[source_path]
        self.errors.append((line, redact_secrets(f"{self._path}, line {line}: {key and key + ': '}{message}")))
        return self.errors[-1][1]


def _parse_scalar(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = text.removesuffix("%").strip()
    if not (_NUMBER.fullmatch(number) and re.match(r"[-+]?\.?\d", number)) or number.endswith("_") or "__" in number:
        return text
    if number != text:
        return round(float(number) / 100, 12)
    return float(number) if re.search(r"[.eE]", number) else int(number)
