"""The step `normalize`: NFC, line feeds as line ends, and no control characters."""

import io
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.config.steps.editing import NormalizeSettings
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepInputs

#: Text below U+0300 is always in NFC.
_CANDIDATE_PATTERN = r"[^\t\n -~\xa0-\x{2ff}]"
#: Deleting these would join the words around them.
_SEPARATORS = b"\r\v\f\x1c\x1d\x1e\x1f"
_SEPARATOR_TABLE = bytes.maketrans(_SEPARATORS, b"\n\n\n    ")
_ASCII_CONTROLS = bytes({*range(0x20), 0x7F} - {*b"\t\n", *_SEPARATORS})
_UNICODE_LINE_ENDS = "\x85\u2028\u2029"
_C1_CONTROL = re.compile(rb"\xc2[\x80-\x84\x86-\x9f]")
_CHUNK_END = re.compile(rb"[ \n]")
CHUNK_BYTES = 1 << 20


def _normalize_text(data: bytes) -> str:
    data = _C1_CONTROL.sub(b"", data).replace(b"\r\n", b"\n")
    text = data.translate(_SEPARATOR_TABLE, _ASCII_CONTROLS).decode()
    for line_end in _UNICODE_LINE_ENDS:
        text = text.replace(line_end, "\n")
    # NFC is last, since a deleted character may have been between a letter and its accent.
    return unicodedata.normalize("NFC", text)


def _normalize_bytes(data: bytes) -> bytes:
    """A long text is decoded in chunks. No rule reaches across a space or a line feed."""
    if len(data) <= CHUNK_BYTES:
        return _normalize_text(data).encode()
    output, start = io.BytesIO(), 0
    while start < len(data):
        stop = match.end() if (match := _CHUNK_END.search(data, start + CHUNK_BYTES)) else len(data)
        output.write(_normalize_text(data[start:stop]).encode())
        start = stop
    return output.getvalue()


class NormalizeStep(Step[NormalizeSettings]):
    @classmethod
    def resolve_inputs(cls, name: str, settings: NormalizeSettings, environment: StepEnvironment) -> StepInputs:
        return StepInputs(digest=unicodedata.unidata_version)

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        texts = batch["text"]
        rows = np.flatnonzero(pc.match_substring_regex(texts, _CANDIDATE_PATTERN))
        edited_texts: list[bytes | None] = [None] * len(texts)
        candidates = texts if len(rows) == len(texts) else texts.take(rows)
        for row, data in zip(rows.tolist(), candidates.cast(pa.binary()).to_pylist(), strict=True):
            if (normalized := _normalize_bytes(data)) != data:
                edited_texts[row] = normalized
        return ProcessorOutput(edited_text=pa.array(edited_texts, pa.binary()).view(pa.string()))
