"""The step `redact`: replaces e-mail addresses and public IP addresses with reserved example values."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.config.steps.editing import RedactSettings
from shardmill.curation.kernels.redaction import Spans, mask_json_escapes, replace_spans
from shardmill.curation.kernels.redaction_email import EMAIL_REPLACEMENT, find_emails
from shardmill.curation.kernels.redaction_escapes import decode_escapes
from shardmill.curation.kernels.redaction_ip import (
    IPV4_REPLACEMENT,
    IPV6_REPLACEMENT,
    find_ipv4_addresses,
    find_ipv6_addresses,
)
from shardmill.curation.kernels.unicode import get_character_classes
from shardmill.curation.kernels.utf8 import Bytes, Offsets, get_string_buffers, make_string_array
from shardmill.curation.processor import ProcessorOutput
from shardmill.curation.step import Step
from shardmill.curation.step_files import StepEnvironment, StepInputs


def _find_emails(data: Bytes, offsets: Offsets) -> Spans:
    return find_emails(data, offsets, get_character_classes())


#: An IPv6 address may end in an IPv4 address, and its replacement may complete an e-mail address.
_PASSES: list[tuple[str, Callable[[Bytes, Offsets], Spans], bytes]] = [
    ("email", _find_emails, EMAIL_REPLACEMENT),
    ("ip", find_ipv6_addresses, IPV6_REPLACEMENT),
    ("email", _find_emails, EMAIL_REPLACEMENT),
    ("ip", find_ipv4_addresses, IPV4_REPLACEMENT),
]
_REPLACEMENT_PATTERN = "|".join(re.escape(replacement.decode()) for *_, replacement in _PASSES)
_REDACTED_KEY_PATTERN = rf'({_REPLACEMENT_PATTERN})([^"\\]|\\.)*"\s*:'
#: `mask_json_escapes` would hide such a character from the kernels.
_ESCAPED_PRINTABLE_PATTERN = r"\\u([^0]|0[^0]|00[^01])"


def _make_keys_unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Number a repeated key, since a JSON parser would keep only one of its values."""
    values: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for key, value in pairs:
        unique_key = key
        while unique_key in values:
            counts[key] += 1
            unique_key = f"{key} ({counts[key] + 1})"
        values[unique_key] = value
    return values


_decode_json = json.JSONDecoder(
    object_pairs_hook=_make_keys_unique, parse_float=msgspec.Raw, parse_int=msgspec.Raw, parse_constant=msgspec.Raw
).decode


def _reencode_json(strings: pa.StringArray, pattern: str) -> pa.StringArray:
    """Give the `strings` that match `pattern` unique keys and minimal escapes. Numbers keep their spelling."""
    mask = pc.match_substring_regex(strings, pattern)
    if not mask.true_count:
        return strings
    encoded = [msgspec.json.encode(_decode_json(text)) for text in strings.filter(mask).to_pylist()]
    return pc.replace_with_mask(strings, mask, pa.array(encoded, pa.string()))


def _prepare_search(data: Bytes, offsets: Offsets, is_json: bool) -> Bytes:
    for transform in (mask_json_escapes, decode_escapes) if is_json else (decode_escapes,):
        data = transform(data, offsets)
        data.flags.writeable = False
    return data


class RedactStep(Step[RedactSettings]):
    @classmethod
    def resolve_inputs(cls, name: str, settings: RedactSettings, environment: StepEnvironment) -> StepInputs:
        return StepInputs(digest=unicodedata.unidata_version)

    def process_batch(self, batch: pa.Table) -> ProcessorOutput:
        edited_extra = None
        if batch["extra"].null_count < len(batch):
            extra = _reencode_json(batch["extra"].combine_chunks().fill_null(""), _ESCAPED_PRINTABLE_PATTERN)
            edited_extra = _reencode_json(self._redact_strings(extra, is_json=True), _REDACTED_KEY_PATTERN)
        return ProcessorOutput(edited_text=self._redact_strings(batch["text"]), edited_extra=edited_extra)

    def _redact_strings(self, strings: pa.StringArray | pa.ChunkedArray, is_json: bool = False) -> pa.StringArray:
        """Return null for each string without an address."""
        data, offsets = get_string_buffers(strings)
        is_edited = np.zeros(len(strings), np.bool_)
        searched_data = None
        for address_type, find_spans, replacement in _PASSES:
            if address_type not in self.settings.types:
                continue
            if searched_data is None:
                searched_data = _prepare_search(data, offsets, is_json)
            if len(spans := find_spans(searched_data, offsets)):
                is_edited[np.searchsorted(offsets, spans[:, 0], "right") - 1] = True
                data, offsets = replace_spans(data, offsets, spans, np.frombuffer(replacement, np.uint8))
                data.flags.writeable = offsets.flags.writeable = False
                searched_data = None
        return make_string_array(data, offsets, is_edited)
