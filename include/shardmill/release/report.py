"""report.html: one self-contained page, without scripts or external resources."""

import math
from itertools import groupby
from typing import Any, NamedTuple

import jinja2

from shardmill.common.locations import get_common_prefix
from shardmill.common.units import format_bytes
from shardmill.formats.records import join_member
from shardmill.release import charts
from shardmill.release.funnel import DROP_REASON_LABELS, compute_funnel
from shardmill.release.manifest import Manifest, describe_inputs, get_source_title
from shardmill.release.mix_table import format_repeats, make_mix_table

MAX_TABLE_ROWS = 200
MAX_SAMPLE_LENGTH = 20_000


class PublishedSample(NamedTuple):
    #: Its split, and in a mixture its source.
    heading: str
    location: str
    #: At most MAX_SAMPLE_LENGTH characters of the `length` that the document has.
    text: str
    length: int


def _format_percent(value: float, total: float) -> str:
    """Only none is 0.0%, and only all is 100.0%."""
    text = f"{value / total if total else 0:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text) if 0 < value < total else text


def _group_cluster_sizes(size_counts: dict[str, int]) -> list[tuple[str, int, int]]:
    """Return a label, the clusters and the removed documents for the sizes 2, 3 to 4, 5 to 8, and so on."""
    rows = []
    for _, group in groupby(map(int, size_counts), lambda size: (size - 1).bit_length()):
        counts = {size: size_counts[str(size)] for size in group}
        label = " to ".join(dict.fromkeys(f"{size:,}" for size in (min(counts), max(counts))))
        rows.append((label, sum(counts.values()), sum((size - 1) * count for size, count in counts.items())))
    return rows


def _sort_by_duplicate_rate(rows: dict[str, list[int]]) -> list[tuple[str, int, int]]:
    """Return each name with the documents that reached `dedup`, and those that it removed."""
    totals = [(name, counts[4], counts[5]) for name, counts in rows.items() if counts[4]]
    return sorted(totals, key=lambda row: -row[2] / row[1])


def _create_environment(root: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardmill.release"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(source_title=get_source_title, join_member=join_member, log1p=math.log1p)
    environment.filters.update(number="{:,}".format, size=format_bytes, relative=lambda uri: uri.removeprefix(root))
    environment.filters.update(percent=_format_percent, value=charts.format_value, repeats=format_repeats)
    environment.globals.update(charts=charts, max_rows=MAX_TABLE_ROWS)
    return environment


def render_report(manifest: Manifest, statistics: dict[str, Any], samples: list[PublishedSample]) -> str:
    uris = list(map(get_source_title, manifest["sources"]))
    root = get_common_prefix(source["uri"] for source in manifest["sources"]).removeprefix("./")
    template = _create_environment(root).get_template("report.html.jinja")
    shared_values = {"manifest": manifest, "funnel": compute_funnel(manifest), "samples": samples}
    if manifest["mix"]:
        return template.render(shared_values, inputs=describe_inputs(manifest), mix_table=make_mix_table(manifest))
    shard_counts = {uris[int(index)].removeprefix(root): counts for index, counts in statistics["shards"].items()}
    return template.render(
        shared_values,
        inputs=f"{describe_inputs(manifest)}, {format_bytes(sum(source['bytes'] for source in manifest['sources']))}",
        root=root,
        statistics=statistics,
        groups=statistics["groups"] or {"shard": shard_counts},
        clusters=_group_cluster_sizes(manifest["dedup"]["cluster_sizes"] if manifest["dedup"] else {}),
        duplicate_rates=[
            (name, _sort_by_duplicate_rate(rows))
            for name, rows in [*statistics["groups"].items(), ("source", shard_counts)]
        ],
        examples={DROP_REASON_LABELS.get(reason, reason): lines for reason, lines in statistics["examples"].items()},
        sources=sorted(manifest["sources"], key=lambda source: not (source["quarantined"] or source["excluded"])),
    )
