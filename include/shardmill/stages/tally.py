"""Counts a block's invalid and empty records and its fields in a part, and quarantines the invalid records."""

import base64

import msgspec

from shardmill.formats.records import Records, join_member, split_line_number
from shardmill.stages.part_files import PartFiles
from shardmill.validation.conform import EMPTY_RECORD, ConformedRows

#: Records that use data as keys have an unbounded number of field names.
MAX_FIELD_NAMES = 1000
MAX_LISTED_FILES = 20


def tally_records(files: PartFiles, shard_uri: str, records: Records, rows: ConformedRows) -> None:
    part, lines = files.part, []
    part.repaired_count += records.repaired_count
    part.seen_fields = sorted({*part.seen_fields, *rows.seen_fields})[:MAX_FIELD_NAMES]
    part.extra_fields = sorted({*part.extra_fields, *rows.extra_fields})[:MAX_FIELD_NAMES]
    for index, error in rows.invalid_records.items():
        if error is EMPTY_RECORD:
            part.empty_count += 1
            continue
        member, line = split_line_number(records.line_numbers[index], records.member_names)
        raw, uri = records.raw[index].removesuffix(b"\n"), join_member(shard_uri, member)
        part.invalid_counts[error.reason] = part.invalid_counts.get(error.reason, 0) + 1
        part.first_errors.setdefault(error.reason, f"{member and f'{member}, '}line {line:,}: {error.detail}")
        if part.is_whole_file and len(part.file_errors) < MAX_LISTED_FILES:
            part.file_errors.append((member, error.detail))
        entry = {"source": uri, "line": line, "reason": error.reason, "detail": error.detail}
        entry |= {"member": member} if member else {}
        try:
            entry["raw"] = raw.decode()
        except UnicodeDecodeError:
            entry |= {"raw": raw.decode(errors="replace"), "raw_base64": base64.b64encode(raw).decode()}
        lines.append(msgspec.json.encode(entry) + b"\n")
    if lines:
        files.append_quarantine(b"".join(lines))
