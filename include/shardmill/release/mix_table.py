"""A mixture's table, as the card, the report and the commands show it."""

from collections.abc import Iterator

from shardmill.release.manifest import Manifest

#: The cells of the header, and then of each source.
type Table = list[list[str]]


def format_repeats(repeats: float) -> str:
    return f"{repeats:,.2f}" if repeats >= 0.1 or not repeats else f"{repeats:.2g}"


def make_mix_table(manifest: Manifest) -> Table:
    total_tokens = sum(source["tokens"] for source in manifest["mix"].values())
    rows = [["source", "weight", "share", "tokens", "documents", "repeats", "releases"]]
    for name, source in manifest["mix"].items():
        first_release, *others = source["releases"]
        counts = f"{source['tokens']:,}", f"{source['documents']:,}", format_repeats(source["repeats"])
        releases = first_release + (f" and {len(others):,} more" if others else "")
        rows.append([name, f"{source['weight']:g}", f"{source['tokens'] / total_tokens:.1%}", *counts, releases])
    return rows


def format_table(table: Table) -> Iterator[str]:
    """Yield lines of plain text. The first and the last column are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *numbers, last in table:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:-1], strict=True), last])
