"""What the commands that describe releases share."""

import json
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value, with nothing omitted.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def escape_controls(line: str) -> str:
    """Names come from data, and may hold line breaks or terminal escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
