"""The settings of `schema` that decide how a file is read. `shardmill.read` has them too, without pydantic."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from string import Formatter
from typing import Any, Literal, NamedTuple, Self

from shardmill.common.errors import UsageError

DocumentUnit = Literal["line", "paragraph", "file"]
UTF8 = "utf-8"
#: With a template, the field of a record that is only a string. No declared field starts with two underscores.
PLAIN_TEXT_KEY = "__text"


class TextSelector(NamedTuple):
    """The fields that contain a record's text: alternatives, or the fields of a template."""

    #: Field names or dotted paths.
    paths: tuple[str, ...] = ("text",)
    #: A template's literal text before each path and after the last. Empty without a template.
    literals: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, text: str | Sequence[str], template: str | None) -> Self:
        """Raise ValueError for invalid settings."""
        if template is None:
            paths = (text,) if isinstance(text, str) else tuple(dict.fromkeys(text))
            if not paths:
                raise ValueError("needs at least one field.")
            return cls(paths)
        if text != "text":
            raise ValueError("replaces `text`. Set only one of them.")
        if "\\n" in template and "\n" not in template:
            raise ValueError("has a backslash and an n. In YAML, \\n is a line break only between double quotes.")
        hint = 'Write field names in braces, as in "{title}\\n\\n{body}", and {{ or }} for a literal brace.'
        try:
            pieces = list(Formatter().parse(template))
        except ValueError:
            raise ValueError(f"has an unmatched brace. {hint}") from None
        names, literals = list[str](), [""]
        for literal, name, format_spec, conversion in pieces:
            literals[-1] += literal
            if name is not None:
                if format_spec or conversion or not name.strip():
                    raise ValueError(f"has braces with something other than a field name. {hint}")
                names.append(name.strip())
                literals.append("")
        if not names:
            raise ValueError(f"names no field. {hint}")
        return cls(tuple(names), tuple(literals))

    @property
    def key(self) -> str:
        """The field that holds a record that is only a string, such as a line of text."""
        return PLAIN_TEXT_KEY if self.literals else self.paths[0]

    @property
    def title(self) -> str:
        return "the template" if self.literals else " or ".join(self.paths)

    @property
    def is_single_field(self) -> bool:
        return self.paths == (self.key,) and "." not in self.key

    def find_missing(self, field_names: Collection[str]) -> list[str]:
        """Return the paths that are missing for a text. Empty if `field_names` suffice."""
        missing = [path for path in self.paths if path not in field_names]
        return [] if self.key in field_names or (not self.literals and len(missing) < len(self.paths)) else missing


def normalize_encoding(name: str) -> str:
    """Return the codec's canonical name, or raise ValueError."""
    try:
        "a".encode(name)
    except LookupError, UnicodeError:
        raise ValueError(
            f"{name!r} is not a Python text codec. Examples: utf-16, gb18030, shift_jis, cp1252."
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


class ReadOptions(NamedTuple):
    #: None for records that need no text.
    text: TextSelector | None = None
    document: DocumentUnit | None = None
    encoding: str = UTF8
    #: `schema.fields`, which gives CSV cells and Hive values their types.
    fields: Mapping[str, Any] = {}

    @classmethod
    def from_arguments(
        cls,
        text: str | Sequence[str] | None = None,
        template: str | None = None,
        document: DocumentUnit | None = None,
        encoding: str = UTF8,
    ) -> Self:
        """For the arguments of a command or a function."""
        name = "text" if template is None else "template"
        try:
            selector = None if text is None else TextSelector.from_settings(text, template)
            name = "encoding"
            return cls(selector, document, normalize_encoding(encoding))
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
