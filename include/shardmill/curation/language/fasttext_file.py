"""Checks the structure of a fastText file. Given a truncated one, the library hangs or predicts from garbage."""

import mmap
import re
import struct
from pathlib import Path
from typing import Any

from shardmill.common.errors import UsageError

LABEL_PREFIX = "__label__"
_MAGIC_NUMBER, _MAX_VERSION, _SUPERVISED_MODEL = 793712314, 12, 3
#: After an entry's text and its terminator: a count and a type.
_ENTRY_SUFFIX_BYTES = 9
_CENTROID_COUNT, _FLOAT_BYTES = 256, 4


def read_model_labels(path: Path) -> list[str]:
    """Return the labels without their prefix. Raise UsageError unless `path` is a complete, supervised model."""
    try:
        with path.open("rb") as file:
            if file.read(4) != struct.pack("<i", _MAGIC_NUMBER):
                raise UsageError(f"model: {path} is not a fastText model. Give a .bin or .ftz file.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse_model(data, path)
    except OSError as error:
        raise UsageError(f"model: {path} cannot be read ({error.strerror}). Give a .bin or .ftz file.") from None
    except struct.error, ValueError, OverflowError:
        raise UsageError(f"model: {path} is a truncated or corrupt fastText model. Download it again.") from None


def _read_values(data: mmap.mmap, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", data.read(struct.calcsize(f"<{layout}")))


def _skip_bytes(data: mmap.mmap, byte_count: int) -> None:
    data.seek(data.tell() + byte_count)  # Raises ValueError past the end.


def _parse_model(data: mmap.mmap, path: Path) -> list[str]:
    _, version, *arguments = _read_values(data, "2i12id")
    if version > _MAX_VERSION:
        raise UsageError(f"model: {path} has fastText's format {version}, and the newest supported is {_MAX_VERSION}.")
    if arguments[7] != _SUPERVISED_MODEL:
        raise UsageError(f"model: {path} holds word vectors. Give a supervised model, whose labels are languages.")
    _, word_count, label_count, _, pruned_count = _read_values(data, "3i2q")
    # A Python loop over millions of words would take seconds.
    pattern = re.compile(rb"(?:[^\0]*+\0.{%d}){%d}+" % (_ENTRY_SUFFIX_BYTES, word_count), re.S)
    if (words := pattern.match(data, data.tell())) is None:
        raise ValueError
    data.seek(words.end())
    labels = []
    for _ in range(label_count):
        labels.append(data.read(data.find(b"\0") - data.tell()).decode().removeprefix(LABEL_PREFIX))
        _skip_bytes(data, 1 + _ENTRY_SUFFIX_BYTES)
    _skip_bytes(data, 8 * max(pruned_count, 0))
    (is_input_quantized,) = _read_values(data, "?")
    _skip_matrix(data, is_input_quantized)
    (is_output_quantized,) = _read_values(data, "?")
    if _skip_matrix(data, is_input_quantized and is_output_quantized) != label_count:
        raise ValueError
    return labels


def _skip_matrix(data: mmap.mmap, is_quantized: bool) -> int:
    """Return its row count."""
    if not is_quantized:
        row_count, column_count = _read_values(data, "2q")
        _skip_bytes(data, row_count * column_count * _FLOAT_BYTES)
        return row_count
    has_norms, row_count, _, code_bytes = _read_values(data, "?2qi")
    for byte_count in [code_bytes, row_count] if has_norms else [code_bytes]:
        _skip_bytes(data, byte_count)
        dimension, *_ = _read_values(data, "4i")
        _skip_bytes(data, dimension * _CENTROID_COUNT * _FLOAT_BYTES)
    return row_count
