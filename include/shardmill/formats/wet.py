"""Common Crawl's WET files: a document for each `conversion` record."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from fastwarc.warc import ArchiveIterator, WarcRecordType

from shardmill.common.errors import DataError
from shardmill.formats.records import (
    MAX_RECORD_BYTES,
    OVERSIZED_PREFIX_BYTES,
    TOO_LARGE,
    Block,
    BrokenStreamError,
    InvalidRecord,
    Records,
    batch_records,
)

#: Added to each payload's size, so that a block has a bounded number of empty records.
RECORD_OVERHEAD_BYTES = 100
#: By field. A field whose header is absent is null.
_HEADERS = {"url": "WARC-Target-URI", "date": "WARC-Date"}
_RAW_TYPES = (WarcRecordType.response, WarcRecordType.resource, WarcRecordType.request, WarcRecordType.revisit)

type Payload = tuple[dict[str, Any], bytes, bool]


def read_wet_blocks(stream: BinaryIO, size: int, uri: str) -> Iterator[Block]:
    payloads = _read_payloads(stream, uri)
    return batch_records(payloads, size, lambda payload: len(payload[1]) + RECORD_OVERHEAD_BYTES, _parse_payloads)


def _read_payloads(stream: BinaryIO, uri: str) -> Iterator[Payload]:
    """Yield each record's fields, its payload, and whether that is complete. FastWARC ignores truncation."""
    for record in ArchiveIterator(
        stream, parse_http=False, auto_decode="none", stream_detect=False, buffer_size=256 << 10
    ):
        headers, record_type = record.headers, record.record_type
        has_length = record.content_length or (headers.get("Content-Length") or "").isdigit()
        if not has_length or record_type in (WarcRecordType.unknown, WarcRecordType.continuation):
            raise BrokenStreamError(
                "a WARC record has no valid WARC-Type or Content-Length, or its lines lack their CR"
            )
        if record_type in _RAW_TYPES:
            raise DataError(
                f"{uri}: this is a WARC file of HTML or other raw responses, not a WET file of text. Use the crawl's "
                "WET files, or extract the text first, for example with trafilatura."
            )
        is_complete = record.content_length <= MAX_RECORD_BYTES
        data = record.reader.read() if is_complete else record.reader.read(OVERSIZED_PREFIX_BYTES)
        if (len(data) if is_complete else len(data) + record.reader.consume()) != record.content_length:
            raise BrokenStreamError("it ends inside a WARC record")
        if record_type == WarcRecordType.conversion:
            yield {name: headers.get(header) for name, header in _HEADERS.items()}, data, is_complete


def _parse_payloads(batch: list[Payload], first_number: int) -> Records:
    values: list[Any] = []
    for fields, data, is_complete in batch:
        try:
            values.append({"text": data.decode(), **fields} if is_complete else TOO_LARGE)
        except UnicodeDecodeError as error:
            values.append(InvalidRecord.from_decode_error(error))
    return Records(values, range(first_number, first_number + len(batch)), [data for _, data, _ in batch])
