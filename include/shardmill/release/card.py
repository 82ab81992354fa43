"""The dataset card, whose header lets `load_dataset(directory)` open a release."""

import re

import yaml

from shardmill.common.units import format_bytes
from shardmill.release.manifest import Manifest, describe_inputs
from shardmill.release.mix_table import make_mix_table
from shardmill.release.usage import make_usage_snippets

_TITLE_TEMPLATE = "{name}/{partition}/{version}"


def render_card_header(manifest: Manifest, prefix: str = "") -> str:
    """Return the YAML that tells `datasets` which files under `prefix` belong to each split."""
    formats, splits = {file["format"] for file in manifest["files"]}, manifest["splits"]
    configs = [
        {
            "config_name": name,
            # `datasets` keys its cache on this and the directory name. Without the version it serves stale rows.
            "description": f"shardmill release {_TITLE_TEMPLATE.format_map(manifest)}",
            "data_files": [{"split": split, "path": f"{prefix}{directory}/{split}/*.parquet"} for split in splits],
        }
        for name, directory in {"default": "text", "parquet_tokens": "parquet_tokens"}.items()
        if directory in formats
    ]
    return yaml.safe_dump({"pretty_name": manifest["name"], "configs": configs}, sort_keys=False)


def _render_mix_table(manifest: Manifest) -> list[str]:
    header, *rows = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in make_mix_table(manifest))
    return ["\n`train` is a mixture of these sources.\n", header, "|---|--:|--:|--:|--:|--:|---|", *rows]


def _escape_markdown(text: str) -> str:
    """A release's name comes from its manifest, which may be anyone's."""
    return re.sub(r"([\\|<>\[\]*`])", r"\\\1", " ".join(text.split()))


def render_card(manifest: Manifest) -> str:
    counts, snippets = manifest["counts"], make_usage_snippets(manifest, "RELEASE")
    dropped = "".join(f", {count:,} dropped ({reason})" for reason, count in counts["dropped"].items())
    lines = [
        f"---\n{render_card_header(manifest)}---\n",
        f"# {_TITLE_TEMPLATE.format_map(manifest)}\n",
        f"Built by shardmill from {describe_inputs(manifest)}. Of {counts['read']:,} records read, "
        f"{counts['published']:,} are published, {counts['quarantined']:,} quarantined{dropped}. "
        "report.html shows the checks, and manifest.json has the sources, the settings and each file's SHA-256.\n",
        "| split | documents | text | tokens |\n|---|--:|--:|--:|",
        *(
            f"| {name} | {totals['documents']:,} | {format_bytes(totals['text_bytes'])} | {totals['tokens']:,} |"
            for name, totals in manifest["splits"].items()
        ),
        *(_render_mix_table(manifest) if manifest["mix"] else ()),
        "\nBelow, replace RELEASE with the path of this directory.",
        *(f"\n## {title}\n\n```{language}\n{code}\n```" for title, (language, code) in snippets.items()),
    ]
    return "\n".join(lines) + "\n"
