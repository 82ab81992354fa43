"""The differences between two releases, A and B. Keys that the oldest manifests of format 1 lack are optional."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.common.units import format_count
from shardmill.release.manifest import Manifest, count_tokens, get_source_title, list_steps
from shardmill.release.reader import ReleaseReader

#: By dotted key: `a` and `b`, the value in each release, which is None if that release lacks the key.
type Differences = dict[str, dict[str, Any]]
#: Under `added`, `removed`, `changed` and `renamed`: pairs of `a` and `b`, each a source or None.
type SourceDifferences = dict[str, list[dict[str, Any]]]

_SOURCE_KEYS = "uri", "split", "bytes", "sha256", "read"
_COUNT_KEYS = "splits", "dropped_by_rule", "edited_by_step", "quarantined_by_reason", "duplicates", "repaired"


def compare_releases(a: ReleaseReader, b: ReleaseReader) -> dict[str, Any]:
    def compare_manifests(get_values: Callable[[Manifest], dict[str, Any]]) -> Differences:
        return _compare_values(get_values(a.manifest), get_values(b.manifest))

    return {
        "settings": compare_manifests(_get_settings),
        "inputs": compare_manifests(_get_inputs),
        "sources": _compare_sources(a.manifest, b.manifest),
        "fields": _compare_values(_read_fields(a), _read_fields(b)),
        "counts": {key: pair for key, pair in compare_manifests(_get_counts).items() if any(pair.values())},
    }


def group_drift(manifest: Manifest) -> dict[tuple[str, str], list[str]]:
    """Return the shards with each (field, change)."""
    shards = defaultdict(list)
    for entry in manifest["drift"]:
        shards[entry["field"], entry["change"]].append(entry["source"])
    return dict(shards)


def summarize_changes(previous: Manifest, current: Manifest) -> Iterator[str]:
    """Yield a few words for each kind of difference."""
    if document_delta := current["counts"]["published"] - previous["counts"]["published"]:
        yield f"{document_delta:+,} documents"
    if token_delta := count_tokens(current) - count_tokens(previous):
        yield f"{token_delta:+,} tokens"
    for change, pairs in _compare_sources(previous, current).items():
        if pairs:
            yield f"{format_count(len(pairs), 'shard')} {change}"
    inputs = _compare_values(_get_inputs(previous), _get_inputs(current))
    if updated := [name for name in previous.get("mix") or {} if inputs.get(f"mix.{name}", {}).get("b")]:
        yield f"other releases of {', '.join(updated)}"
    settings = _compare_values(_get_settings(previous), _get_settings(current))
    if sections := dict.fromkeys(key.partition(".")[0] for key in settings):
        yield f"settings: {', '.join(sections)}"
    for section, change in {"scorers": "scorers' code", "steps": "steps' code or files"}.items():
        if section not in sections and any(key.startswith(f"{section}.") for key in inputs):
            yield change


def _flatten_values(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_values(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            yield f"{prefix}{key}", value


def _compare_values(a: dict[str, Any], b: dict[str, Any]) -> Differences:
    a, b = dict(_flatten_values(a)), dict(_flatten_values(b))
    return {key: {"a": a.get(key), "b": b.get(key)} for key in a | b if a.get(key) != b.get(key)}


def _get_settings(manifest: Manifest) -> dict[str, Any]:
    """Steps are keyed by name. The order of steps, of `where` and of `splits` affects the result, so it is a value."""
    settings = dict(manifest["settings"])
    settings["steps"] = {name: {"type": step_type, **values} for name, step_type, values in list_steps(manifest)}
    if isinstance(settings.get("dedup"), str):
        settings["dedup"] = {"method": settings["dedup"]}
    sections = {name: settings.get(name) for name in ("steps", "where", "splits")}
    orders = {
        f"{name}.(order)": list(keys) for name, keys in sections.items() if isinstance(keys, dict) and len(keys) > 1
    }
    return settings | orders | {"trial": manifest.get("trial")}


def _get_inputs(manifest: Manifest) -> dict[str, Any]:
    """Return what the settings resolved to: other releases, and the hashes of code and files."""
    against = (manifest.get("dedup") or {}).get("against", [])
    return {
        "mix": {name: source["releases"] for name, source in (manifest.get("mix") or {}).items()},
        "dedup.against": ["{name}/{partition}/{version}".format_map(release) for release in against],
        "steps": {step["name"]: step["fingerprint"] for step in manifest.get("steps", [])},
        "scorers": manifest["scorers"],
        "tokenizer": {key: value for key, value in (manifest["tokenizer"] or {}).items() if key != "files"},
    }


def _get_counts(manifest: Manifest) -> dict[str, Any]:
    mix = (manifest.get("mix") or {}).items()
    return {
        **manifest["counts"],
        **{key: manifest.get(key) for key in _COUNT_KEYS},
        "mix": {name: {key: source[key] for key in ("documents", "tokens", "repeats")} for name, source in mix},
        "files": Counter(file["format"] for file in manifest["files"]),
    }


def _read_fields(release: ReleaseReader) -> dict[str, Any]:
    """Return the type of each published column, and under `(drift)` the shards in which each field differs."""
    import pyarrow as pa

    from shardmill.formats.parquet import open_parquet

    def describe_fields(fields: Any) -> dict[str, Any]:
        return {
            item.name: describe_fields(item.type) if pa.types.is_struct(item.type) else str(item.type)
            for item in fields
        }

    file = release.list_files("text", release.splits[0])[0]
    with release.detect_corruption(file), release.store.open_file(file["path"]) as stream:
        columns = describe_fields(open_parquet(stream).schema_arrow)
    drift = group_drift(release.manifest).items()
    return columns | {"(drift)": {f"{field} {change}": shards for (field, change), shards in drift}}


def _index_sources(manifest: Manifest) -> dict[tuple[str, int], dict[str, Any]]:
    """The key is the URI, and the number of earlier entries with that URI."""
    sources, counts = {}, Counter[str]()
    for source in manifest["sources"]:
        uri = get_source_title(source)
        sources[uri, counts[uri]] = {key: source.get(key) for key in _SOURCE_KEYS} | {"uri": uri}
        counts[uri] += 1
    return sources


def _compare_sources(a: Manifest, b: Manifest) -> SourceDifferences:
    old, new = _index_sources(a), _index_sources(b)
    differences: SourceDifferences = {"added": [], "removed": [], "changed": [], "renamed": []}
    removed_by_content = defaultdict(list)
    for key, source in old.items():
        if key not in new:
            removed_by_content[source["sha256"], source["split"]].append(source)
        elif source != new[key]:
            differences["changed"].append({"a": source, "b": new[key]})
    for source in (source for key, source in new.items() if key not in old):
        originals = source["sha256"] and removed_by_content.get((source["sha256"], source["split"]))
        differences["renamed" if originals else "added"].append(
            {"a": originals.pop() if originals else None, "b": source}
        )
    differences["removed"] = [{"a": source, "b": None} for sources in removed_by_content.values() for source in sources]
    return differences
