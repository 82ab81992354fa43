"""Merges the tokens that a tokenizer's configuration files declare into tokenizer.json, as `AutoTokenizer` does."""

from collections.abc import Callable
from typing import Any

from shardmill.common.errors import UsageError, format_names
from shardmill.tokenization.spec import Spec, get_model_vocabulary

Config = dict[str, Any]
#: One entry of `added_tokens`, without its id. Flags that are absent take the library's defaults.
AddedToken = dict[str, Any]

#: In the order in which transformers assigns their ids.
_STANDARD_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
#: These load tokenizer.json unchanged. A model's own class may rebuild it, without its `added_tokens`.
_GENERIC_CLASSES = (None, "PreTrainedTokenizerFast", "TokenizersBackend")


def load_config(read_json: Callable[[str], Config], spec: Spec) -> Config:
    """Return tokenizer_config.json. If it has no `added_tokens_decoder`, the legacy files supply their tokens."""
    config = read_json("tokenizer_config.json")
    if "additional_special_tokens" in config and not config.get("extra_special_tokens"):
        config["extra_special_tokens"] = config.pop("additional_special_tokens")
    if "added_tokens_decoder" in config:
        # Without a class, AutoTokenizer takes that of the model type.
        tokenizer_class = config.get("tokenizer_class") or read_json("config.json").get("model_type")
        return config | {"tokenizer_class": tokenizer_class}

    for key, value in read_json("special_tokens_map.json").items():
        is_extra_list = key == "extra_special_tokens" and isinstance(value, list)
        config[key] = [*_get_extra_tokens(config), *value] if is_extra_list else value
    special_contents = {token["content"] for token in _get_role_tokens(config)}
    if config.get("extra_special_tokens"):
        special_contents.update(token["content"] for token in _get_extra_tokens(config))
    decoder = {
        token_id: {"content": content, "special": content in special_contents}
        for content, token_id in read_json("added_tokens.json").items()
    }
    decoder |= {token["id"]: token for token in spec.get("added_tokens") or []}
    return config | {"added_tokens_decoder": decoder}


def merge_added_tokens(spec: Spec, config: Config) -> bool:
    """Update `spec["added_tokens"]` with the tokens and flags in `config`. Return whether it changed.

    As in transformers, a declared id only orders the tokens: each new token takes the next free id.
    """
    original = spec.get("added_tokens") or []
    decoder = config["added_tokens_decoder"]
    declared = [decoder[token_id] for token_id in sorted(decoder, key=int)]
    known_contents = {token["content"] for token in [*original, *declared]}
    role_tokens = _get_role_tokens(config)
    role_contents = {token["content"] for token in role_tokens}
    declared += [token for token in role_tokens + _get_extra_tokens(config) if token["content"] not in known_contents]
    declared = [token | {"special": True} if token["content"] in role_contents else token for token in declared]

    model_ids = get_model_vocabulary(spec)
    used_ids = set(model_ids.values())
    next_id = len(spec["model"]["vocab"])
    merged: dict[str, AddedToken] = {}
    for token in [*original, *declared]:
        if not (content := token["content"]):
            continue
        token_id = merged[content]["id"] if content in merged else model_ids.get(content)
        if token_id is None:
            if next_id in used_ids:
                raise UsageError(
                    f"tokenize.tokenizer: model.vocab in tokenizer.json has gaps in its ids, so {content!r} would "
                    f"share the id {next_id} with another token. Add it to model.vocab with an unused id."
                )
            token_id, next_id = next_id, next_id + 1
        merged[content] = {"id": token_id, "content": content, **_get_flags(token)}

    original_contents = {token["content"] for token in original}
    undeclared = original_contents - model_ids.keys() - {token["content"] for token in declared}
    new_contents = merged.keys() - original_contents - model_ids.keys()
    if undeclared and new_contents and config.get("tokenizer_class") not in _GENERIC_CLASSES:
        added, omitted = (format_names(sorted(map(repr, contents)), 3) for contents in (new_contents, undeclared))
        raise UsageError(
            f"tokenize.tokenizer: tokenizer_config.json adds {added}, but its added_tokens_decoder omits {omitted} of "
            "tokenizer.json, so AutoTokenizer may drop those and reuse their ids. List them in added_tokens_decoder "
            "too, or set tokenizer_class to PreTrainedTokenizerFast."
        )
    if merged == {token["content"]: token | _get_flags(token) for token in original}:
        return False
    spec["added_tokens"] = sorted(merged.values(), key=lambda token: token["id"])
    return True


def _get_flags(token: AddedToken) -> dict[str, bool]:
    is_special = token.get("special", False)
    defaults = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not is_special}
    return {flag: token.get(flag, default) for flag, default in defaults.items()} | {"special": is_special}


def _parse_special_tokens(values: list[Any]) -> list[AddedToken]:
    """Skip the values that are not tokens, such as those of `add_bos_token` and of an unset role."""
    tokens = [{"content": value} if isinstance(value, str) else value for value in values]
    return [{"special": True, **token} for token in tokens if isinstance(token, dict) and "content" in token]


def _get_role_tokens(config: Config) -> list[AddedToken]:
    """Return the standard roles' tokens, then those of model-specific roles such as `image_token`."""
    roles = dict.fromkeys(_STANDARD_ROLES) | {key: value for key, value in config.items() if key.endswith("_token")}
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(config.get(key), dict):
            roles |= config[key]
    return _parse_special_tokens(list(roles.values()))


def _get_extra_tokens(config: Config) -> list[AddedToken]:
    values = config.get("extra_special_tokens")
    if not isinstance(values, list):
        values = config.get("additional_special_tokens")
    return _parse_special_tokens(values or [])
