"""Converts the records of an evaluation set to the strings that `decontaminate` searches for."""

from collections.abc import Iterator
from itertools import chain, combinations, islice, product
from typing import Any

import pyarrow as pa

from shardmill.curation.kernels.words import count_words, split_words

#: A leaked question and its answer often have one of these between them.
_ANSWER_LABELS = ("Answer", "A")

#: A record's strings, with a list for each field.
type Item = list[list[str]]


def extract_strings(value: Any, path: str) -> Iterator[str]:
    """Yield the strings and numbers at or below the dotted `path`. A list stands for each of its elements."""
    if isinstance(value, list):
        for element in value:
            yield from extract_strings(element, path)
    elif isinstance(value, dict):
        for key, child in value.items():
            if not path or f"{path}.".startswith(f"{key}."):
                yield from extract_strings(child, path[len(str(key)) + 1 :])
    elif not path and value is not None:
        yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def list_field_paths(value: Any, prefix: str = "") -> Iterator[str]:
    """Of a list, only the first element is examined."""
    if isinstance(value, list) and value:
        yield from list_field_paths(value[0], prefix)
    for key, child in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}{key}"
        yield from list_field_paths(child, f"{prefix}{key}.")


def _join_short_pairs(item: Item, word_counts: list[list[int]], min_words: int) -> Iterator[str]:
    """Join strings of two fields that are too short alone, such as a question and each of its choices."""
    short_fields = [
        [(text, count) for text, count in zip(texts, counts, strict=True) if count < min_words]
        for texts, counts in zip(item, word_counts, strict=True)
    ]
    for first_index, second_index in combinations(range(len(item)), 2):
        if min(len(item[first_index]), len(item[second_index])) > 1:
            continue  # The pairs of two lists would grow quadratically.
        pairs = product(short_fields[first_index], short_fields[second_index])
        for (first, first_count), (second, second_count) in pairs:
            if first_count + second_count >= min_words:
                yield f"{first} {second}"
                yield f"{second} {first}"
                yield from (f"{first} {label} {second}" for label in _ANSWER_LABELS)


def list_search_strings(items: list[Item], min_words: int) -> tuple[list[str], int]:
    """Return the strings of `items` that have `min_words`, alone or joined, and the number of items with none."""
    texts = pa.array(chain.from_iterable(chain.from_iterable(items)), pa.string())
    all_word_counts = iter(count_words(split_words(texts)).tolist())
    strings: list[str] = []
    too_short_count = 0
    for item in items:
        word_counts = [list(islice(all_word_counts, len(field))) for field in item]
        item_texts, item_counts = list(chain(*item)), list(chain(*word_counts))
        if sum(item_counts) < min_words:
            too_short_count += 1
            continue
        strings.append(" ".join(item_texts))
        if len(item_texts) > 1:
            strings += (text for text, count in zip(item_texts, item_counts, strict=True) if count >= min_words)
            strings += _join_short_pairs(item, word_counts, min_words)
    return strings, too_short_count
