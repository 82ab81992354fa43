"""`shardmill diff`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardmill.cli.output import JsonOption, escape_controls, print_json
from shardmill.common.units import format_bytes

if TYPE_CHECKING:
    from shardmill.release.diff import Differences, SourceDifferences

MAX_LISTED_ITEMS, MAX_LISTED_KEYS = 5, 50


def print_differences(
    location_a: Annotated[str, typer.Argument(metavar="A", help="A version, or its parent for LATEST.")],
    location_b: Annotated[str, typer.Argument(metavar="B", help="Another one, in any store.")],
    as_json: JsonOption = False,
) -> None:
    """Print the settings, sources, fields and counts that differ between two releases, with both values."""
    from shardmill.api.release import open_release
    from shardmill.release.diff import compare_releases

    a, b = open_release(location_a), open_release(location_b)
    sections = compare_releases(a, b)
    if as_json:
        print_json({"a": a.location, "b": b.location, **sections})
        return
    lines = []
    for title, differences in sections.items():
        if body := list(_format_sources(differences) if title == "sources" else _format_values(differences, title)):
            lines += ["", title, *(f"  {line}" for line in body)]
    lines = lines or ["", "The settings, inputs, sources, fields and counts are equal."]
    print(*map(escape_controls, [f"A  {a.location}", f"B  {b.location}", *lines]), sep="\n")


def _format_omitted(total_count: int, listed_count: int) -> list[str]:
    return [f"and {total_count - listed_count:,} more; --json lists all"] * (total_count > listed_count)


def _format_values(differences: Differences, title: str) -> Iterator[str]:
    keys = list(differences)[:MAX_LISTED_KEYS]
    for key in keys:
        a, b = differences[key].values()
        if title == "counts":
            a, b = round(a or 0, 4), round(b or 0, 4)
            values = f"{a:,} -> {b:,} ({round(b - a, 4):+,})"
        else:
            values = f"{_format_value(a, b)} -> {_format_value(b, a)}"
        yield f"{key:{min(max(map(len, keys)), 40)}}  {values}"
    yield from _format_omitted(len(differences), len(keys))


def _format_value(value: Any, other: Any) -> str:
    """Of a long list, only the first items that `other` lacks are shown."""
    if not isinstance(value, list) or len(value) <= MAX_LISTED_ITEMS:
        return "(none)" if value is None else json.dumps(value, ensure_ascii=False)
    other_items = set(map(repr, other if isinstance(other, list) else []))
    # If both have the same items, their order differs.
    pairs = zip(value, other, strict=False) if set(map(repr, value)) == other_items else None
    items = (
        [item for item, peer in pairs if item != peer]
        if pairs
        else [item for item in value if repr(item) not in other_items]
    )
    cells = [json.dumps(item, ensure_ascii=False) for item in items[:MAX_LISTED_ITEMS]]
    return f"[{', '.join([*cells, f'... {len(value):,} in total'])}]"


def _format_source(source: dict[str, Any]) -> str:
    size, sha256 = format_bytes(source["bytes"] or 0), (source["sha256"] or "")[:8]
    return f"{source['uri']} ({source['split']}, {source['read'] or 0:,} records, {size}, {sha256})"


def _format_sources(differences: SourceDifferences) -> Iterator[str]:
    for change, pairs in differences.items():
        if pairs:
            sides = [side for side in "ab" if pairs[0][side]]
            sizes = (format_bytes(sum(pair[side]["bytes"] or 0 for pair in pairs)) for side in sides)
            yield f"{len(pairs):,} {change}, {' -> '.join(sizes)}"
            lines = [" -> ".join(_format_source(pair[side]) for side in sides) for pair in pairs[:MAX_LISTED_ITEMS]]
            yield from (f"  {line}" for line in lines + _format_omitted(len(pairs), len(lines)))
