"""Reads a shard of any format: decompresses the file, and yields blocks of records."""

import io
from collections.abc import Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from shardmill.common.errors import CorruptFileError, DataError, format_names
from shardmill.common.units import format_bytes
from shardmill.config.read_options import UTF8, ReadOptions, TextSelector
from shardmill.formats import archives, detection, streams
from shardmill.formats.hive import HiveValues, add_hive_fields, cast_hive_values, parse_hive_directories
from shardmill.formats.json_tables import reject_table
from shardmill.formats.jsonl import read_json_lines, read_json_values
from shardmill.formats.lines import BOM, read_line_blocks
from shardmill.formats.member_blocks import join_member_blocks
from shardmill.formats.records import MEMBER_SEPARATOR, Block, BrokenStreamError, InvalidRecord, Records, join_member
from shardmill.formats.text import parse_text_file, parse_text_lines, read_paragraphs, read_text_file

if TYPE_CHECKING:
    from shardmill.formats.arrow import ArrowReader
    from shardmill.formats.csv_records import CsvReader
    from shardmill.formats.json_columns import ColumnParser
    from shardmill.formats.parquet_batches import BatchReader

BLOCK_BYTES = 1 << 20
#: The block size for callers that need only the first records.
SMALL_BLOCK_BYTES = 64 << 10
CONTAINER_FORMATS = ("tar", "zip", "pack")
TEXT_FORMATS = ("line", "paragraph", "file")
#: Parquet, Feather and zip have their index at the end, so a compressed one is read into memory.
MAX_BUFFERED_BYTES = 1_000_000_000
#: Seeking in a zip member disables its checksum, so a smaller one is read into memory too.
MIN_SEEKED_MEMBER_BYTES = 64_000_000
MAX_ARCHIVE_DEPTH = 3
_DECODING_ERRORS = (
    BrokenStreamError,
    EOFError,
    OSError,
    ValueError,
    *streams.DECOMPRESSION_ERRORS,
    *archives.ARCHIVE_ERRORS,
)


class MemberSelector:
    """Decides which members of an archive are read. Both methods may raise."""

    def select_member(self, name: str, is_file: bool) -> bool:
        return is_file

    def finish_archive(self) -> None:
        pass


class ShardReader:
    """As a context manager, it converts the decoders' exceptions to CorruptFileError."""

    format = "file"
    #: The decompressed size of a file that fits in the head, else None.
    size: int | None = None
    table: BatchReader | ArrowReader | None = None
    csv: CsvReader | None = None
    #: Of the members that have been opened.
    member_formats: frozenset[str] = frozenset()
    compression = ""
    #: Set it before `read_blocks` if the records go to `conform_records`, which takes ColumnarValues as they are, and
    #: a long text as UTF-8 bytes.
    is_conformed = False
    _last_block_end = 0
    _format_error: InvalidRecord | None = None

    def __init__(
        self,
        stream: BinaryIO,
        uri: str,
        options: ReadOptions,
        hive_values: HiveValues = (),
        selector: MemberSelector | None = None,
        is_seekable: bool = True,
    ) -> None:
        """`hive_values` are added to each record."""
        self.uri, self._options, self.selector = uri, options, selector or MemberSelector()
        self._hive_values, self._text = hive_values, options.text or TextSelector()
        self.hive_fields = cast_hive_values(hive_values, options.fields) if hive_values else {}
        self._stream, self._is_seekable = stream, is_seekable
        with self:
            self._open_stream()

    def _open_stream(self) -> None:
        self._head = self._stream.read(streams.MAGIC_BYTES)
        if not self._head and not (self._options.document == "file" and detection.may_be_text(self.uri)):
            raise BrokenStreamError("it has zero bytes")
        for _ in range(2):  # A web server may have compressed a compressed file.
            if not (compression := streams.detect_compression(self._head)):
                break
            self.compression, self._is_seekable = compression, False
            self._stream = streams.open_decompressor(compression, self._head, self._stream)
            self._head = self._stream.read(streams.MAGIC_BYTES)
        if (file_format := detection.detect_binary_format(self.uri, self._head)) not in ("parquet", "feather", "zip"):
            self._read_head()
            file_format = detection.detect_binary_format(self.uri, self._head)
        if not file_format:
            return self._open_text()
        self.format, self.size = file_format, None
        if file_format in ("parquet", "feather", "zip"):
            self._make_seekable()
        if file_format in ("parquet", "feather", "arrow"):
            self._open_table()

    def _read_head(self) -> None:
        self._head += self._stream.read(SMALL_BLOCK_BYTES)
        self.size = len(self._head) if len(self._head) < SMALL_BLOCK_BYTES else None

    def _rewind_stream(self) -> BinaryIO:
        """Return a stream from the first byte. Call it once."""
        if self.size is not None:
            return io.BytesIO(self._head)
        return io.BufferedReader(streams.PrefixedReader(self._head, self._stream), SMALL_BLOCK_BYTES)

    def _make_seekable(self) -> None:
        if not self._is_seekable:
            buffer = io.BytesIO()
            chunk = self._head
            while chunk:
                if buffer.write(chunk) and buffer.tell() > MAX_BUFFERED_BYTES:
                    raise DataError(
                        f"{self.uri}: this {self.format} file is inside a compressed file, and larger than "
                        f"{format_bytes(MAX_BUFFERED_BYTES)}. Unpack it: its index is at its end."
                    )
                chunk = self._stream.read(BLOCK_BYTES)
            self._stream = buffer

    def _open_table(self) -> None:
        from shardmill.formats.arrow import ArrowReader
        from shardmill.formats.parquet import detect_hidden_data, is_encrypted
        from shardmill.formats.parquet_batches import BatchReader

        if self.format != "parquet":
            is_feather = self.format == "feather"
            self.table = ArrowReader(self._stream if is_feather else self._rewind_stream(), is_feather)
        elif is_encrypted(self._stream):
            raise DataError(
                f"{self.uri}: this Parquet file has an encrypted column or footer. Write a decrypted copy, or one "
                "without the encrypted columns, with the tool that has its keys."
            )
        else:
            self.table = BatchReader(self._stream)
            if cause := detect_hidden_data(self.table.file, self._stream):
                raise DataError(f"{self.uri}: this file {cause}")
        names = self.table.schema.names
        if repeated := {name for name in names if names.count(name) > 1}:
            raise DataError(f"{self.uri}: has several columns named {format_names(repeated)}. Give each a unique name.")

    def _open_text(self) -> None:
        options = self._options
        self._format_error = detection.detect_unsupported_format(self._head, options.encoding)
        if options.encoding != UTF8 and not self._format_error:
            detection.reject_utf8(self.uri, self._head, options.encoding)
            self._replace_stream(streams.transcode_to_utf8(self._rewind_stream(), options.encoding))
        self.format = detection.detect_text_format(self.uri, self._head, options.document, self._text.paths)
        is_complete = self.size is not None and b"\r" not in self._head
        if self.format in (*TEXT_FORMATS, "csv") and not is_complete and streams.has_cr_line_ends(self._head):
            self._replace_stream(streams.normalize_line_ends(self._rewind_stream()))
        if self.format == "csv":
            from shardmill.formats.csv_layout import detect_layout
            from shardmill.formats.csv_records import CsvReader

            layout = detect_layout(self.uri, self._head, self._text.paths, options.fields, self.size is not None)
            self.csv = CsvReader(self._rewind_stream(), layout, options.fields)

    def _replace_stream(self, stream: BinaryIO) -> None:
        self._stream, self._head = stream, b""
        self._read_head()

    def read_blocks(self, size: int = BLOCK_BYTES, skip_count: int = 0) -> Generator[Block]:
        """Yield the blocks that end after line or row `skip_count`. Earlier blocks are not parsed."""
        with self:
            for block in self._read_format_blocks(size, skip_count):
                self._last_block_end = block.end
                if block.end > skip_count:
                    yield block

    def parse_block(self, block: Block) -> Records:
        with self:
            records = block.parse()
        if self._options.encoding != UTF8 and self.format in (*TEXT_FORMATS, "csv", "json", "jsonl"):
            error = self._format_error or InvalidRecord("not_utf8", f"has bytes that are not {self._options.encoding}")
            values = [error if getattr(value, "reason", "") == "not_utf8" else value for value in records.values]
            records = records._replace(values=values)
        if self.hive_fields and self.format not in CONTAINER_FORMATS:
            return add_hive_fields(records, self.hive_fields, self._text.key)
        return records

    def _read_format_blocks(self, size: int, skip_count: int) -> Iterator[Block]:
        bytes_key = self._text.key if self.is_conformed and self._text.is_single_field else None
        if self.format == "file" and self.size is not None:
            return iter([Block(1, partial(parse_text_file, self._head, self._format_error))])
        if self.format in CONTAINER_FORMATS:
            return join_member_blocks(self._open_members(), size)
        if self.table:
            from shardmill.formats.table_records import read_table_blocks

            return read_table_blocks(self.table, size, skip_count, bytes_key)
        if self.csv:
            return self.csv.read_blocks(size)
        stream = self._rewind_stream()
        if self.format == "wet":
            from shardmill.formats.wet import read_wet_blocks

            return read_wet_blocks(stream, size, self.uri)
        if self.format == "line":
            return read_line_blocks(stream, size, parse_text_lines)
        if self.format == "paragraph":
            return read_paragraphs(stream, size)
        if self.format == "file":
            return read_text_file(stream, size, self._format_error, bytes_key)
        if self.format == "jsonl":
            blocks = read_json_lines(stream, size, bool(self.compression), self._create_column_parser(), bytes_key)
        else:
            blocks = read_json_values(stream, size)
        content = self._head.removeprefix(BOM).lstrip()
        has_second_record = self.format == "jsonl" and b"\n{" in content
        if self._options.text and not skip_count and content.startswith(b"{") and not has_second_record:
            return reject_table(blocks, self.uri, self._head, self._text)
        return blocks

    def _create_column_parser(self) -> ColumnParser | None:
        if not self.is_conformed or not self._text.is_single_field or self.hive_fields:
            return None
        from shardmill.formats.json_columns import ColumnParser

        return ColumnParser(self._text.key, self._options.fields) if self._options.encoding == UTF8 else None

    def list_members(self) -> Iterator[archives.Member]:
        """Call it once, in place of `read_blocks`."""
        with self:
            if self.format == "zip":
                yield from archives.read_zip_members(self._stream, self.uri)
            elif self.format == "pack":
                yield from archives.read_packed_members(self._rewind_stream())
            elif self._is_seekable:
                self._stream.seek(0)
                yield from archives.read_tar_members(self._stream, True)
            else:
                yield from archives.read_tar_members(self._rewind_stream(), False)

    def _open_members(self, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, ShardReader | bytes]]:
        """Yield the name and the reader of each selected member, also of the archives within this one."""
        if depth > MAX_ARCHIVE_DEPTH:
            raise DataError(
                f"{self.uri}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep. Unpack the outer one."
            )
        is_pack = self.format == "pack"  # Its files have passed the listing's rules.
        has_documents = self._options.document == "file" and self._options.encoding == UTF8
        for member in self.list_members():
            name = prefix + member.name
            if not (is_pack or self.selector.select_member(name, bool(member.open_stream))) or not member.open_stream:
                continue
            hive_values = self._hive_values + (parse_hive_directories(member.name) if "=" in member.name else ())
            is_seekable = member.is_seekable and (self.format != "zip" or member.size >= MIN_SEEKED_MEMBER_BYTES)
            with self:
                stream = member.open_stream()
                if has_documents and not hive_values and member.size < SMALL_BLOCK_BYTES:
                    # A reader would cost several times as much as the rest of such a member's processing.
                    if detection.is_plain_document(name, content := stream.read()):
                        yield name, content
                        continue
                    stream, is_seekable = io.BytesIO(content), True
            uri = join_member(self.uri, member.name)
            reader = ShardReader(stream, uri, self._options, hive_values, self.selector, is_seekable)
            reader.is_conformed = self.allows_bytes_text
            if reader.format in CONTAINER_FORMATS:
                yield from reader._open_members(name + MEMBER_SEPARATOR, depth + 1)
                self.member_formats |= reader.member_formats
            else:
                self.member_formats |= {reader.format}
                yield name, reader
        if depth == 1 and not is_pack:
            self.selector.finish_archive()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, _DECODING_ERRORS):
            return
        unit = "line" if self.format in ("jsonl", "line", "paragraph", "csv") else "record"
        position = f" after {unit} {self._last_block_end:,}" if self._last_block_end else " within its first records"
        position *= self.format not in CONTAINER_FORMATS
        if isinstance(error, BrokenStreamError):
            cause = str(error)
        elif isinstance(error, EOFError):
            cause = f"it ends inside its {self.compression or 'compressed'} stream{position}"
        elif self.format == "parquet" and not self.table:
            cause = "its Parquet footer, at the end of the file, is missing or cannot be read"
        elif isinstance(error, UnicodeError) and self._options.encoding != UTF8:
            raise DataError(f"{self.uri}: is not {self._options.encoding} ({error}). Check schema.encoding.") from None
        else:
            cause = f"its {self.compression or self.format} data fails to decode{position} ({str(error).strip()})"
        message = f"{self.uri}: the file is truncated or corrupt: {cause}. {detection.RECOVERY_HINT}"
        raise CorruptFileError(message) from None
