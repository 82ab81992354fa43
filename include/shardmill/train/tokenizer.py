"""A dataset's tokenizer: the one published with the release, or one that the user passes."""

import hashlib
import os
from abc import ABC, abstractmethod
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from shardmill.common.errors import NotFoundError, UsageError
from shardmill.common.hashing import compute_digest
from shardmill.release.reader import ReleaseReader
from shardmill.tokenization.files import resolve_tokenizer
from shardmill.tokenization.spec import Spec, get_template_ids, get_vocabulary
from shardmill.train.cache import Lease
from shardmill.train.files import MappedFiles, open_files


class SpecialIds(NamedTuple):
    eos: int | None
    pad: int
    mask: int | None
    #: The ids that the post-processor adds before and after a text, such as [CLS] and [SEP].
    prefix: list[int]
    suffix: list[int]
    all_ids: list[int]
    vocab_size: int


class Tokenizer(ABC):
    """`sha256` is that of tokenizer.json. `roles` has the special tokens in `config`, by keys such as `mask_token`."""

    def __init__(self, name: str, sha256: str, config: dict[str, Any]) -> None:
        self.name, self.sha256 = name, sha256
        self.roles = {role: str(token) for role, token in config.items() if role.endswith("_token") and token}

    @abstractmethod
    def read_tokenizer_json(self) -> bytes: ...

    def load_spec(self) -> Spec:
        """Not cached: the result takes tens of megabytes, which no worker should retain."""
        return msgspec.json.decode(self.read_tokenizer_json())

    @cached_property
    def special_ids(self) -> SpecialIds:
        spec = self.load_spec()
        ids, (prefix, suffix) = get_vocabulary(spec), get_template_ids(spec)
        eos = ids.get(self.roles.get("eos_token", ""), suffix[-1] if suffix else None)
        pad, mask = ids.get(self.roles.get("pad_token", ""), eos or 0), ids.get(self.roles.get("mask_token", ""))
        all_ids = {token["id"] for token in spec.get("added_tokens") or [] if token.get("special")}
        all_ids.update(prefix, suffix, [pad], (ids[token] for token in self.roles.values() if token in ids))
        return SpecialIds(eos, pad, mask, prefix, suffix, sorted(all_ids), max(ids.values()) + 1)

    def is_equivalent(self, other: Tokenizer) -> bool:
        """Return whether both give the same ids, even if different library versions serialized them."""
        return self.special_ids.eos == other.special_ids.eos and (
            self.sha256 == other.sha256 or _match_shared_keys(self._load_components(), other._load_components())
        )

    def _load_components(self) -> list[Any]:
        spec = self.load_spec()
        merges = (merge if isinstance(merge, str) else " ".join(merge) for merge in spec["model"].get("merges") or [])
        return [get_vocabulary(spec).items(), tuple(merges), spec.get("normalizer"), spec.get("pre_tokenizer")]

    def convert_to_transformers(self, is_escaped: bool) -> Any:
        if not find_spec("transformers"):
            raise UsageError(f"{self.name}: transformers is not installed. Run `pip install transformers`.")
        import tokenizers
        from transformers import PreTrainedTokenizerFast

        # Trainer pads with the tokenizer that it is passed, and fails if that has no `pad_token`.
        roles = {"pad_token": self.roles.get("eos_token"), **self.roles}
        backend = tokenizers.Tokenizer.from_str(self.read_tokenizer_json().decode())
        return PreTrainedTokenizerFast(tokenizer_object=backend, split_special_tokens=is_escaped, **roles)


class PublishedTokenizer(Tokenizer):
    def __init__(self, release: ReleaseReader) -> None:
        if not (info := release.manifest["tokenizer"]):
            raise UsageError(
                f"{release.location}: was built without `tokenize`, so it has no tokens and no tokenizer. Use "
                "`release.texts(split, tokenizer=...)`, or add `tokenize` to the corpus file and run it again."
            )
        self._release = release
        self._open_files: dict[str, MappedFiles] = {}
        config = msgspec.json.decode(self._read_file("tokenizer/tokenizer_config.json"))
        super().__init__(info["name"], info["sha256"], config)

    def __reduce__(self) -> tuple[Any, ...]:
        return PublishedTokenizer, (self._release,)

    def read_tokenizer_json(self) -> bytes:
        return self._read_file("tokenizer/tokenizer.json")

    def _read_file(self, path: str) -> bytes:
        if path not in self._open_files:
            files = [file for file in self._release.manifest["tokenizer"]["files"] if file["path"] == path]
            self._open_files[path] = open_files(self._release, files, self._release.store.get_uri(path))
        return self._open_files[path].get_verified_path(0).read_bytes()


class UserTokenizer(Tokenizer):
    """Its tokenizer.json, `content`, is stored in the cache, so that a pickle holds only the hash."""

    def __init__(self, name: str, sha256: str, config: dict[str, Any], size: int, content: bytes | None = None) -> None:
        super().__init__(name, sha256, config)
        key = compute_digest("tokenizer", sha256)
        self._size, self._lease = size, Lease(name, {key: size})

        def write_entry(file: BinaryIO) -> None:
            if content is None:
                raise NotFoundError(
                    f"{name}: this dataset was pickled with a tokenizer that is not in {self._lease.directory}. "
                    "Call `release.texts` on this machine instead of unpickling the dataset."
                )
            file.write(content)

        self._path = self._lease.ensure_entry(key, write_entry)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserTokenizer, (self.name, self.sha256, self.roles, self._size)

    def read_tokenizer_json(self) -> bytes:
        return self._path.read_bytes()


def load_user_tokenizer(tokenizer: Any) -> Tokenizer:
    """Snapshot a fast tokenizer of transformers, a Hub name or a directory. Later changes to it have no effect."""
    if isinstance(tokenizer, str | os.PathLike):
        serialized, config = _load_by_name(name := os.fspath(tokenizer))
    elif hasattr(tokenizer, "backend_tokenizer"):
        name = tokenizer.name_or_path or type(tokenizer).__name__
        serialized, config = tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map
    else:
        raise UsageError(
            f"tokenizer: {type(tokenizer).__name__} is not a fast tokenizer of transformers, a Hub name or a path. "
            "Wrap one of `tokenizers` as PreTrainedTokenizerFast(tokenizer_object=..., eos_token=..., mask_token=...)."
        )
    # transformers leaves the options of its last call in the tokenizer.
    content = msgspec.json.encode({**msgspec.json.decode(serialized), "padding": None, "truncation": None})
    return UserTokenizer(name, hashlib.sha256(content).hexdigest(), config, len(content), content)


def _load_by_name(name: str) -> tuple[bytes | str, dict[str, Any]]:
    if find_spec("transformers"):
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(name)
            return tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map
        except (OSError, ValueError, AttributeError) as error:
            raise UsageError(f"tokenizer: transformers has no fast tokenizer for {name}. {error}") from None
    _, files = resolve_tokenizer(os.path.realpath(name) if Path(name).exists() else name)
    return files["tokenizer.json"], msgspec.json.decode(files["tokenizer_config.json"])


def _match_shared_keys(left: Any, right: Any) -> bool:
    """Ignore the keys that only one side has: a newer library serializes defaults that an older one omits."""
    if isinstance(left, dict) and isinstance(right, dict):
        return all(_match_shared_keys(left[key], right[key]) for key in left.keys() & right.keys())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_match_shared_keys, left, right, strict=True))
    return bool(left == right)
