"""Reads and edits a parsed tokenizer.json, for both the pipeline and the training datasets."""

from typing import Any

Spec = dict[str, Any]


def get_model_vocabulary(spec: Spec) -> dict[str, int]:
    """Return the model's ids, without the added tokens."""
    vocab = spec["model"]["vocab"]
    return vocab if isinstance(vocab, dict) else {token: token_id for token_id, (token, _) in enumerate(vocab)}


def get_vocabulary(spec: Spec) -> dict[str, int]:
    return {token["content"]: token["id"] for token in spec.get("added_tokens") or []} | get_model_vocabulary(spec)


def get_template_ids(spec: Spec) -> tuple[list[int], list[int]]:
    """Return the ids that the post-processor adds before and after a single text."""
    processor = spec.get("post_processor") or {}
    prefix: list[int] = []
    suffix: list[int] = []
    for step in processor.get("processors", [processor]):
        segments: list[list[int]] = [[step["cls"][1]], [step["sep"][1]]] if "cls" in step else [[]]
        for element in step.get("single", []):
            if "Sequence" in element:
                segments.append([])
            else:
                segments[-1] += step["special_tokens"][element["SpecialToken"]["id"]]["ids"]
        prefix, suffix = segments[0] + prefix, suffix + segments[-1]
    return prefix, suffix


def disable_runtime_options(spec: Spec) -> bool:
    """Disable padding, truncation and dropout. Return whether any was enabled."""
    options = [(spec, "padding"), (spec, "truncation"), (spec["model"], "dropout")]
    enabled = [(section, key) for section, key in options if section.get(key)]
    for section, key in enabled:
        section[key] = None
    return bool(enabled)


def rename_special_tokens(spec: Spec, eos: str, sha256: str) -> dict[str, str]:
    """Rename the special tokens to strings that occur in no text, keeping their ids. Return the new names by old name.

    The library's `encode_special_tokens` option misses tokens that are also in the model's vocabulary, as in T5.
    """
    model, added_tokens = spec["model"], spec.get("added_tokens") or []
    special = {token["content"] for token in added_tokens if token.get("special")} | {eos}
    # A BPE model requires every token that is the input or the result of a merge.
    for merge in model.get("merges") or []:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        special.difference_update((left, right, left + right))
    names = {token: f"\1{sha256[:16]}{index}\1" for index, token in enumerate(sorted(special)) if len(token) > 1}
    for token in added_tokens:
        token["content"] = names.get(token["content"], token["content"])
    if isinstance(model["vocab"], dict):
        model["vocab"] |= {names[token]: model["vocab"].pop(token) for token in names if token in model["vocab"]}
    else:
        model["vocab"] = [[names.get(token, token), score] for token, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    spec["post_processor"] = None  # It refers to the old names, and callers add the special tokens themselves.
    return names
