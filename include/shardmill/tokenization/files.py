"""Resolves a tokenizer to the two files that a release includes."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from shardmill.common.errors import AccessError, ServiceError, UsageError, format_names
from shardmill.formats.megatron import get_token_dtype
from shardmill.tokenization.added_tokens import Config, load_config, merge_added_tokens
from shardmill.tokenization.spec import disable_runtime_options, get_template_ids, get_vocabulary

_CONVENTIONAL_TOKENS = {
    "eos_token": ("<|endoftext|>", "</s>", "<eos>", "[EOS]", "<|end_of_text|>", "[SEP]"),
    "bos_token": ("<s>", "<bos>", "[BOS]", "<|begin_of_text|>"),
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
    "mask_token": ("[MASK]", "<mask>"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}
_CONVERSION_HINT = "transformers writes one with `AutoTokenizer.from_pretrained(NAME).save_pretrained(DIRECTORY)`."


class TokenizerInfo(msgspec.Struct, frozen=True):
    name: str
    #: The hash of the published tokenizer.json.
    sha256: str
    config_sha256: str
    eos: str
    eos_id: int
    vocab_size: int
    #: The token before each document, if there is one.
    bos: str | None
    bos_id: int | None
    special_tokens: str

    @property
    def dtype(self) -> str:
        return get_token_dtype(self.vocab_size)

    @property
    def hub_name(self) -> str | None:
        """None for a local tokenizer, whose path must not appear in a release."""
        return None if Path(self.name).is_absolute() else self.name

    @property
    def identity(self) -> tuple[object, ...]:
        """The values that determine a document's ids."""
        return self.sha256, self.eos_id, self.bos_id, self.special_tokens


def resolve_tokenizer(
    name: str, revision: str = "main", eos: str | None = None, bos: bool | str = "auto", special_tokens: str = "escape"
) -> tuple[TokenizerInfo, dict[str, bytes]]:
    """Read the tokenizer at the absolute path or Hub repository `name`. Also return its files' content by name."""
    read_file = partial(_read_local_file, Path(name)) if Path(name).is_absolute() else _make_hub_reader(name, revision)

    def read_json(file_name: str) -> Config:
        return msgspec.json.decode(read_file(file_name) or b"{}")

    def find_declared_token(role: str) -> str | None:
        if token := _get_content(config.get(role)):
            return token
        token_id: Any = read_json("config.json").get(f"{role}_id")
        return tokens.get(token_id[0] if isinstance(token_id, list) else token_id)

    if (tokenizer_json := read_file("tokenizer.json")) is None:
        raise UsageError(f"tokenize.tokenizer: found no tokenizer.json at {name}. {_CONVERSION_HINT}")
    try:
        spec = msgspec.json.decode(tokenizer_json)
        config = load_config(read_json, spec)
        has_new_tokens = merge_added_tokens(spec, config)
        ids = get_vocabulary(spec)
        added_tokens = [token["content"] for token in spec.get("added_tokens") or []]
        tokens = {token_id: token for token, token_id in ids.items()}
        candidates = {role: _find_token(role, config, added_tokens) for role in _CONVENTIONAL_TOKENS}
        roles = {role: token for role, token in candidates.items() if token in ids}
        prefix, suffix = ([tokens.get(token_id) for token_id in side] for side in get_template_ids(spec))
        eos = eos or find_declared_token("eos_token") or (suffix and suffix[-1]) or roles.get("eos_token")
        added_bos, bos_token = prefix[0] if len(set(prefix)) == 1 else None, bos if isinstance(bos, str) else None
        if bos == "auto":
            bos_token = None if suffix else added_bos
        elif bos is True:
            bos_token = added_bos or find_declared_token("bos_token") or roles.get("bos_token")
    except (msgspec.DecodeError, KeyError, TypeError, AttributeError) as error:
        cause = f"{name} is not a Hugging Face tokenizer ({error!r})"
        raise UsageError(f"tokenize.tokenizer: {cause}. {_CONVERSION_HINT}") from None
    hint = f"the added tokens are {format_names(added_tokens)}."
    if eos is None or eos not in ids:
        cause = f"{eos!r} is not a single token of {name}" if eos else f"{name} declares no end-of-document token"
        raise UsageError(f"tokenize.eos: {cause}. Set it to one; {hint}")
    if bos not in ("auto", False) and bos_token not in ids:
        cause = f"{name} declares no BOS token" if bos is True else f"{bos!r} is not a single token of {name}"
        raise UsageError(f"tokenize.bos: {cause}. Set it to auto, false or a token; {hint}")
    if bos_token and bos_token == bos and bos_token.isalnum() and bos_token not in added_tokens:
        raise UsageError(f"tokenize.bos: {bos!r} is an ordinary word or number. Set it to auto, true or false; {hint}")
    if disable_runtime_options(spec) or has_new_tokens:
        tokenizer_json = msgspec.json.encode(spec)
    # The original config names a class that may rebuild the tokenizer and produce different ids.
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles, "eos_token": eos}
    config |= {"split_special_tokens": special_tokens == "escape"} | ({"bos_token": bos_token} if bos_token else {})
    config_json = msgspec.json.format(msgspec.json.encode(config))
    sha256, config_sha256 = (hashlib.sha256(data).hexdigest() for data in (tokenizer_json, config_json))
    bos_id, vocab_size = ids[bos_token] if bos_token else None, max(tokens) + 1
    info = TokenizerInfo(name, sha256, config_sha256, eos, ids[eos], vocab_size, bos_token, bos_id, special_tokens)
    return info, {"tokenizer.json": tokenizer_json, "tokenizer_config.json": config_json}


def _get_content(token: Any) -> str | None:
    return token.get("content") if isinstance(token, dict) else token


def _find_token(role: str, config: Config, added_tokens: list[str]) -> str | None:
    """Return the token that `config` declares for `role`, else the conventional one if exactly one is present."""
    candidates = [token for token in _CONVENTIONAL_TOKENS[role] if token in added_tokens]
    return _get_content(config.get(role)) or (candidates[0] if len(candidates) == 1 else None)


def _read_local_file(location: Path, name: str) -> bytes | None:
    if location.is_dir() or location.name == "tokenizer.json":
        path = (location if location.is_dir() else location.parent) / name
        return path.read_bytes() if path.is_file() else None
    # Next to a file with another name, a config may belong to a different tokenizer.
    return location.read_bytes() if name == "tokenizer.json" and location.is_file() else None


def _make_hub_reader(repo: str, revision: str) -> Callable[[str], bytes | None]:
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    def read_file(name: str) -> bytes | None:
        nonlocal revision
        # After tokenizer.json, `revision` is a commit, so a cached 404 is final and offline runs can rely on it.
        if name != "tokenizer.json" and try_to_load_from_cache(repo, name, revision=revision) is _CACHED_NO_EXIST:
            return None
        try:
            with disable_progress_bars():
                path = Path(hf_hub_download(repo, name, revision=revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise AccessError(f"tokenize.tokenizer: {repo} is gated. Accept its terms, and set HF_TOKEN.") from None
        except errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError:
            raise UsageError(
                f"tokenize.tokenizer: {repo} is not a file or directory, and the Hub has no such model at revision "
                f"{revision}. Check the name; a private model needs HF_TOKEN."
            ) from None
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            # A mirror's 404 may lack the X-Error-Code header from which the client derives its error type.
            response = getattr(error.__cause__, "response", None)
            if name != "tokenizer.json" and response is not None and response.status_code == 404:
                return None
            raise ServiceError(
                f"tokenize.tokenizer: cannot download {name} of {repo} from the Hub ({type(error).__name__}). Check "
                "the name and the network, or use a local directory."
            ) from None
        revision = path.parent.name  # Pins the commit for the remaining files.
        return path.read_bytes()

    return read_file
