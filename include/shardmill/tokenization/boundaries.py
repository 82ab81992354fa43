"""Divides a long text into chunks whose ids, concatenated, are those of the whole text.

A boundary lies between a letter or digit, the anchor, and a separator. Three conditions make it exact:
every normalizer depends only on nearby characters; no added token covers the anchor; and either the pre-tokenizer
ends a word there, or no BPE merge crosses it. A tokenizer with an unknown component has no boundaries.

The next chunk starts with the anchor again, and its ids are dropped. So whatever a tokenizer does at the start of
its input, such as adding a space, happens to the anchor.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from unicodedata import ucd_3_2_0

import msgspec
import tokenizers

from shardmill.tokenization.spec import Spec

#: The characters on each side of a boundary that are examined, besides twice the longest added token.
CONTEXT_LENGTH = 64
#: After a candidate is rejected, the search skips this many bytes, which bounds its cost.
SKIPPED_BYTES = 512

_COMPONENT_KEYS = ("version", "normalizer", "piece_normalizer", "pre_tokenizer")
_WHITESPACE, _PUNCTUATION = " \n", ',.;:"/+\u3001\u3002\uff0c'
#: Categories from Unicode 3.2, on which all regular expression engines agree.
_ANCHOR_CATEGORIES = ("Lu", "Ll", "Lo", "Nd")
_LOCAL_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip", "Prepend"),
    *("BertNormalizer", "Nmt", "Precompiled", "Metaspace", "PrefixSpace"),
}
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
#: In these, no match continues from an anchor to a separator, and none looks behind.
WORD_PATTERNS = {
    "GPT-2": rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+",
    "Llama 3": rf"{_CONTRACTIONS}|{_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "Qwen 2": rf"{_CONTRACTIONS}|{_PREFIX}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "o200k": rf"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
    "Tekken": rf"{_PREFIX}{_UPPER}*{_LOWER}+|{_PREFIX}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
}


def _list_steps(component: Spec | None) -> list[Spec]:
    if component and component["type"] == "Sequence":
        children = component.get("normalizers") or component.get("pretokenizers") or []
        return [step for child in children for step in _list_steps(child)]
    return [component] if component else []


def _get_pattern(step: Spec) -> tuple[str | None, str | None]:
    """Return the step's literal and its regular expression, of which it has at most one."""
    pattern = step.get("pattern", {})
    return pattern.get("String"), pattern.get("Regex", {}).get("pattern")


def _is_local_normalizer(step: Spec) -> bool:
    if step["type"] != "Replace":
        return step["type"] in _LOCAL_NORMALIZERS
    literal, regex = _get_pattern(step)
    return regex in (" {2,}", r"\s+") or bool(literal and len(literal) < 3 and not any(map(str.isalnum, literal)))


def _get_separators(step: Spec) -> str | None:
    """Return the characters before which a pre-tokenizer always ends an anchor's word. None if it is unknown."""
    if step["type"] in ("Whitespace", "BertPreTokenizer"):
        return _WHITESPACE + _PUNCTUATION
    if step["type"] == "WhitespaceSplit":
        return _WHITESPACE
    if step["type"] in ("Digits", "Punctuation"):
        return ""
    if step["type"] == "Split" and not step.get("invert"):
        literal, regex = _get_pattern(step)
        if regex in WORD_PATTERNS.values() and step.get("behavior", "Isolated") == "Isolated":
            return _WHITESPACE + _PUNCTUATION
        if literal in (" ", "\u2581"):
            return "" if step.get("behavior") == "MergedWithPrevious" else literal
    return None


def _is_anchor(character: str) -> bool:
    """The lower case of a capital sigma may depend on the characters after it."""
    return ucd_3_2_0.category(character) in _ANCHOR_CATEGORIES and character != "\u03a3"


def _compile_normalizer(normalizer: Any, piece_normalizer: Any = None) -> Callable[[str], str]:
    """The library runs a normalizer only inside a tokenizer. This one's ids are the normalized text's bytes."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer, tokenizer.piece_normalizer = normalizer, piece_normalizer
    compiled = tokenizer.compile()
    return lambda text: bytes(compiled.encode(text, add_special_tokens=False).ids).decode()


class TextSplitter:
    """Thread-safe."""

    def __init__(self, spec: Spec, encode_text: Callable[[str], list[int]]) -> None:
        # The library converts the components of every version of tokenizer.json to a few canonical ones.
        model, self._encode_text = spec["model"], encode_text
        components = {name: spec[name] for name in spec.keys() & _COMPONENT_KEYS}
        empty_model = {"type": "BPE", "vocab": {}, "merges": []}
        tokenizer = tokenizers.Tokenizer.from_str(msgspec.json.encode(components | {"model": empty_model}).decode())
        canonical = msgspec.json.decode(tokenizer.to_str())
        self._normalize_text = _compile_normalizer(tokenizer.normalizer)
        self._prepare_text = _compile_normalizer(tokenizer.normalizer, tokenizer.piece_normalizer)

        separators = [*map(_get_separators, _list_steps(canonical.get("pre_tokenizer"))), None]
        self._separators = "".join(filter(None, separators[: separators.index(None)]))
        self._vocabulary, is_byte_level = set[str](), canonical["model"].get("byte_level") or model.get("byte_level")
        has_word_rules = any(map(model.get, ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")))
        if not any(separators) and separators.count(None) == 1 and "merges" in model:
            self._vocabulary = set() if is_byte_level or has_word_rules else set(model["vocab"])
        joined_vocabulary = "\0".join(self._vocabulary)
        self._is_mergeable = cache(joined_vocabulary.__contains__)

        normalizers = [*_list_steps(canonical.get("normalizer")), *_list_steps(canonical.get("piece_normalizer"))]
        self._has_boundaries = all(map(_is_local_normalizer, normalizers)) and (self._separators or self._vocabulary)
        candidates = _WHITESPACE + (_PUNCTUATION if self._vocabulary or "," in self._separators else "")
        alternatives = b"|".join(re.escape(character.encode()) for character in candidates)
        self._candidate_pattern = re.compile(rb"[0-9A-Za-z\x80-\xbf](?=%b)" % alternatives)

        contents = {token["content"] for token in spec.get("added_tokens") or []}
        added_tokens = contents | set(map(self._normalize_text, contents))
        self._max_token_length = max(map(len, added_tokens), default=0)
        self._list_added_tokens = cache(lambda character: [token for token in added_tokens if character in token])

    def split_text(self, text: memoryview, chunk_bytes: int) -> Iterator[tuple[str, int]]:
        """Yield each chunk of the UTF-8 `text`, with the number of its first ids to drop."""
        start, overlap_id_count, position = 0, 0, chunk_bytes
        while self._has_boundaries and (match := self._candidate_pattern.search(text, position)):
            stop, context_bytes = match.end(), 4 * (CONTEXT_LENGTH + 2 * self._max_token_length)
            left = str(text[max(stop - context_bytes, 0) : stop], "utf-8", "ignore")
            right = str(text[stop : stop + context_bytes], "utf-8", "ignore")
            if self._is_boundary(left, right) and (anchor_id_count := self._verify_boundary(left, right)):
                yield str(text[start:stop], "utf-8"), overlap_id_count
                start, overlap_id_count, position = stop - len(left[-1].encode()), anchor_id_count, stop + chunk_bytes
            else:
                position = stop + SKIPPED_BYTES
        yield str(text[start:], "utf-8"), overlap_id_count

    def _is_boundary(self, left: str, right: str) -> bool:
        if not _is_anchor(left[-1]) or self._has_added_token(left + right, len(left) - 1):
            return False
        # BERT's normalizer puts a space after a Chinese character.
        normalized_left, normalized = self._normalize_text(left).rstrip(), self._normalize_text(left + right)
        if not normalized.startswith(normalized_left):
            return False
        # A normalizer may delete so many characters that an added token could extend beyond the context.
        if min(len(normalized_left), len(normalized) - len(normalized_left)) <= self._max_token_length:
            return False
        if self._has_added_token(normalized, len(normalized_left) - 1):
            return False
        prepared_left, prepared = self._prepare_text(left).rstrip(), self._prepare_text(left + right)
        pair = prepared[len(prepared_left) - 1 : len(prepared_left) + 1]
        if not prepared.startswith(prepared_left) or len(pair) < 2 or not _is_anchor(pair[0]):
            return False
        return pair[1] in self._separators or (self._vocabulary.issuperset(pair) and not self._is_mergeable(pair))

    def _has_added_token(self, text: str, index: int) -> bool:
        """Return whether an added token covers `text[index]`."""
        tokens = self._list_added_tokens(text[index])
        return any(token in text[max(index + 1 - len(token), 0) : index + len(token)] for token in tokens)

    def _verify_boundary(self, left: str, right: str) -> int:
        """Return the anchor's id count if dividing the context leaves its ids unchanged, else 0."""
        anchor_ids, right_ids = self._encode_text(left[-1]), self._encode_text(left[-1] + right)
        divided_ids = self._encode_text(left) + right_ids[len(anchor_ids) :]
        is_exact = right_ids[: len(anchor_ids)] == anchor_ids and divided_ids == self._encode_text(left + right)
        return len(anchor_ids) if is_exact else 0
