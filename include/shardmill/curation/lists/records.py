"""Reads a step's file with the shards' reader, which handles compression, byte-order marks and line ends."""

import io
import re
from collections.abc import Iterator

from msgspec.structs import replace

from shardmill.common.errors import DataError, UsageError
from shardmill.config.read_options import DocumentUnit, ReadOptions
from shardmill.curation.step_files import StepEnvironment, StepFile
from shardmill.formats.detection import ENCODING_HINT
from shardmill.formats.records import InvalidRecord, Records, join_member, split_line_number
from shardmill.sources import create_reader

#: `schema.encoding` applies only to shards.
_CONVERSION_HINT = "Convert it from the encoding that it was saved in: `iconv -f ENCODING -t UTF-8`."
#: The reader's advice about settings that apply only to shards.
_SHARD_ADVICE = re.compile(r",? or list it under source\.exclude| List it under source\.exclude\.| If all of it is .*")


def read_records(environment: StepEnvironment, file: StepFile, document: DocumentUnit | None) -> Iterator[Records]:
    """Yield blocks of valid records. With `document`, the file must be plain text."""
    uri, data = file.source.uri, environment.read_file(file)
    if not data:
        return
    try:
        reader = create_reader(io.BytesIO(data), replace(file.source, hive_values=()), ReadOptions(None, document))
        if document and reader.format != document:
            raise UsageError(f"{uri}: is {reader.format}, and must be plain text with one entry per line.")
        for block in reader.read_blocks():
            records = reader.parse_block(block)
            if InvalidRecord in set(map(type, records.values)):
                index = list(map(type, records.values)).index(InvalidRecord)
                error = records.values[index]
                hint = _CONVERSION_HINT if error.reason == "not_utf8" else "Fix or remove it."
                member, line = split_line_number(records.line_numbers[index], records.member_names)
                unit = "line" if reader.format in ("jsonl", "line", "csv") else "record"
                raise UsageError(f"{join_member(uri, member)}, {unit} {line:,}: {error.detail}. {hint}")
            yield records
    except DataError as error:
        raise UsageError(_SHARD_ADVICE.sub("", str(error)).replace(ENCODING_HINT, _CONVERSION_HINT)) from None
