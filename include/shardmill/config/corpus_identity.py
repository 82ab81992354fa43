"""Finds the name and the store in an invalid corpus file, so that its releases can still be listed."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import yaml
from pydantic import ValidationError

from shardmill.config.corpus import Corpus
from shardmill.config.corpus_file import MAX_FILE_BYTES

_IDENTITY_KEYS = "name", "store", "conn_id"


def load_corpus_identity(path: Path) -> Corpus | None:
    """Return a corpus with only the file's `name`, `store` and `conn_id`, whose keys may be misspelled.

    The name defaults to the file's stem. None if one of the three values is invalid.
    """
    with suppress(OSError, ValidationError), path.open("rb") as file:
        scalars = _read_scalars(file.read(MAX_FILE_BYTES))
        values = {"name": path.stem, "source": "."}
        for key, value in scalars.items():
            for match in get_close_matches(key, Corpus.model_fields, 1, 0.7):
                if match in _IDENTITY_KEYS and (match == key or match not in scalars):
                    values[match] = value
        return Corpus.model_validate(values, context={"directory": path.absolute().parent})
    return None


def _read_scalars(data: bytes) -> dict[str, str]:
    """Return the top-level scalars. Each unindented line is also parsed alone, in case the file is not valid YAML."""
    scalars: dict[str, str] = {}
    lines = data.replace("\N{NO-BREAK SPACE}".encode(), b" ").splitlines()
    for document in [*filter(re.compile(rb"\w+ *:").match, lines), data]:
        with suppress(yaml.YAMLError):
            if isinstance(node := yaml.compose(document, yaml.CSafeLoader), yaml.MappingNode):
                pairs = (pair for pair in node.value if all(isinstance(item, yaml.ScalarNode) for item in pair))
                scalars |= {key.value.lower(): item.value for key, item in pairs if not item.tag.endswith(":null")}
    return scalars
