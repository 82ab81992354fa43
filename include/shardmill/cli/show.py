"""`shardmill show`, and the summary that `run` prints too."""

import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat
from textwrap import indent
from typing import TYPE_CHECKING

from shardmill.cli.options import ReleaseArgument
from shardmill.cli.output import JsonOption, print_json
from shardmill.common.units import format_bytes, format_counts

if TYPE_CHECKING:
    from shardmill.api.release import Release
    from shardmill.release.manifest import Manifest

MAX_LISTED_SHARDS = 5


def show_release(location: ReleaseArgument, as_json: JsonOption = False) -> None:
    """Summarize a release, and print the lines that load it."""
    from shardmill.api.release import open_release

    release = open_release(location)
    if as_json:
        print_json({"location": release.location, **release.manifest})
    else:
        print(format_summary(release))


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - MAX_LISTED_SHARDS
    return lines[:MAX_LISTED_SHARDS] + [f"               and {omitted_count:,} more"] * (omitted_count > 0)


def _format_rule_lines(manifest: Manifest) -> Iterator[str]:
    """Format 1 had no steps at first, so each of these keys may be absent."""
    by_rule, emptied = manifest.get("dropped_by_rule", {}), manifest.get("emptied_by_step", {})
    names = [step["name"] for step in manifest.get("steps", [])]
    names += ["where"] if isinstance(manifest["settings"].get("where"), dict) else []
    for name in names:
        if counts := by_rule.get(name, {}) | ({"empty": emptied[name]} if name in emptied else {}):
            yield f"    {name}: {format_counts(counts)}"
    if edited := manifest.get("edited_by_step"):
        yield f"  edited       {format_counts(edited)}"


def format_summary(release: Release) -> str:
    from shardmill.release.manifest import describe_inputs, get_source_title
    from shardmill.release.mix_table import format_table, make_mix_table
    from shardmill.release.usage import make_usage_snippets

    manifest, counts = release.manifest, release.manifest["counts"]
    dropped = format_counts(counts["dropped"])
    lines = [
        f"{release.name} / {release.partition} / {release.version}" + (" (a trial)" if manifest.get("trial") else ""),
        f"  read         {counts['read']:,} records in {describe_inputs(manifest)}",
        f"  published    {counts['published']:,}",
        f"  dropped      {dropped or 0}",
        *_format_rule_lines(manifest),
        f"  quarantined  {counts['quarantined']:,}",
    ]
    store = release.store_location or "STORE"
    quarantine_lines = [
        f"    {source['quarantined']:,} of {get_source_title(source)}, "
        f"in {store}/{source['quarantine'][0].rpartition('/')[0]}"
        for source in manifest["sources"]
        if source["quarantined"]
    ]
    drift_lines = [f"  drift        {item['field']} {item['change']} in {item['source']}" for item in manifest["drift"]]
    lines += _truncate_lines(quarantine_lines) + _truncate_lines(drift_lines)
    if skipped := Counter(file["reason"] for file in manifest.get("skipped", [])):
        lines.append(f"  skipped      {skipped.total():,} files: {format_counts(skipped)}")
    for result in manifest["expectations"]:
        if not result["success"]:
            lines.append(f"  {result['severity']:12} {result['title']} failed in {result['failed_shards']:,} shards")
    split_width = max(12, *map(len, manifest["splits"]))
    for name, totals in manifest["splits"].items():
        tokens = f", {totals['tokens']:,} tokens" if manifest["tokenizer"] else ""
        size = format_bytes(totals["text_bytes"])
        lines.append(f"  {name:{split_width}} {totals['documents']:,} documents, {size} of text{tokens}")
    if tokenizer := manifest["tokenizer"]:
        bos = f", BOS {tokenizer['bos']} ({tokenizer['bos_id']})" if tokenizer.get("bos") else ""
        lines.append(f"  tokenizer    {tokenizer['name']}{bos}, EOS {tokenizer['eos']} ({tokenizer['eos_id']})")
    if manifest.get("mix"):
        titles = chain(["mix"], repeat(""))
        lines += (f"  {next(titles):12} {line}" for line in format_table(make_mix_table(manifest)))
    lines.append(f"  report       {release.store.get_uri('report.html')}")
    if manifest.get("samples") and counts["dropped"]:
        lines.append(f"  samples      shardmill inspect {shlex.quote(release.location)} --dropped")
    for title, (_, code) in make_usage_snippets(manifest, release.location).items():
        lines += ["", f"With {title}:", indent(code, "    ")]
    return "\n".join(lines)
