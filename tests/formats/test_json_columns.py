"""Arrow's parser of JSON lines gives the rows and the verdicts of the general parser, or declines the block."""

import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.config.sections import SchemaSettings
from shardmill.formats.json_columns import MIN_BLOCK_LINES
from shardmill.formats.records import ColumnarValues
from shardmill.formats.shard import ShardReader
from shardmill.validation.conform import conform_records

FIELDS = {"id": "int", "meta": {"name": "string", "score": "float?"}, "flag": "bool?", "date": "string?"}
VALID_MEMBERS = {"text": b'"a"', "id": b"1", "name": b'"n"', "score": b"0.5", "flag": b"true", "date": b'"2024-01-01"'}
LINE_TEMPLATE = b'{"text":%b,"id":%b,"meta":{"name":%b,"score":%b},"flag":%b,"date":%b}'
UNUSUAL_VALUES = [
    *rb"""null true truex nul 0 -0 -0.0 01 1. .5 +1 0x10 1.0 1e2 1e999 1e-999 NaN Infinity -Infinity 9007199254740993
    9223372036854775807 9223372036854775808 -9223372036854775809 "" "1" "\n" "\u001c" "\u200b" "\ud800" "\udc00a"
    "\ud83d\ude00" "\u0000" "\x" [] ["a"] {} {"name":"a"} "a","text":"b" "a","other":1 1,""".split(),
    *(b'"\t"', b'"a\nb"', b'"\xff"', b'"\xed\xa0\x80"', b'"}\n{"', b'\n"a"', b'"a" "b"'),
]


def make_line(**members):
    return LINE_TEMPLATE % tuple((VALID_MEMBERS | members).values())


def encode_value(value, is_escaped=False):
    return json.dumps(value, ensure_ascii=is_escaped).encode()


VALID_LINE = make_line()
UNUSUAL_LINES = [
    *(b"", b" ", b'"a"', b"null", b"{}", b"[" + VALID_LINE + b"]", b"\xef\xbb\xbf" + VALID_LINE, VALID_LINE[:-1]),
    *(VALID_LINE + suffix for suffix in (VALID_LINE, b",", b" ", b"\r", b"}", b"\0", b"\r" + VALID_LINE)),
    VALID_LINE + VALID_LINE + b"\n",  # As many records as lines.
    VALID_LINE + VALID_LINE.replace(b'},"flag"', b'}\n,"flag"'),
    VALID_LINE + VALID_LINE.replace(b'"meta":', b'"meta":\n'),
    VALID_LINE.replace(b'"text"', b'"\\u0074ext"'),
    b'{"text":"a","id":1}',
    b'{"text":"a","id":1,"meta":null}',
    b'{"meta":{"name":"n"},"id":1,"text":"a"}',
]
VALID_LINES = st.builds(
    make_line,
    text=st.builds(encode_value, st.text(), st.booleans()),
    id=st.integers(-(2**63), 2**63 - 1).map(encode_value),
    score=(st.none() | st.floats(-1e15, 1e15) | st.integers(-99, 99)).map(encode_value)
    | st.from_regex(rb"-?[1-9]\.[0-9]{15,30}(e-[0-9]{1,3})?", fullmatch=True),
    flag=st.sampled_from([b"true", b"false", b"null"]),
)


def conform_shard(data, fields, is_conformed):
    """Return whether the only block was parsed into columns, and all that the validate stage takes from it."""
    schema = SchemaSettings(fields=fields)
    reader = ShardReader(io.BytesIO(data), "a.jsonl", schema.read_options)
    reader.is_conformed = prefers_columns
    (records,) = map(reader.parse_block, reader.read_blocks())
    rows = conform_records(records, schema)
    # `repr` distinguishes -0.0 from 0.0. `nbytes` decides where a part ends.
    tables = [table and (table.schema, repr(table.to_pylist()), table.nbytes) for table in rows[:3]]
    counts = len(records.values), records.repaired_count
    return isinstance(records.values, ColumnarValues), (tables, rows[3:], counts, list(records.raw))


def assert_parsers_agree(lines, fields=FIELDS, filler_line=VALID_LINE, line_end=b"\n"):
    data = b"".join(line + line_end for line in [*[filler_line] * MIN_BLOCK_LINES, *lines, filler_line])
    is_columnar, actual = conform_shard(data, fields, True)
    assert actual == conform_shard(data, fields, False)[1]
    return is_columnar


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_valid_lines_are_parsed_into_columns(line_end):
    assert assert_parsers_agree([make_line(text='"数据"'.encode(), score=b"null")], line_end=line_end)
    assert assert_parsers_agree([], {}, b'{"text": "a"}', line_end)


@pytest.mark.parametrize("name", VALID_MEMBERS)
def test_unusual_value_gets_the_general_verdict(name):
    assert {assert_parsers_agree([make_line(**{name: value})]) for value in UNUSUAL_VALUES} == {True, False}


def test_unusual_line_gets_the_general_verdict_and_line_number():
    assert {assert_parsers_agree([line]) for line in UNUSUAL_LINES} == {True, False}


def test_text_of_any_white_space_is_empty():
    spaces = filter(str.isspace, map(chr, range(sys.maxunicode + 1)))
    assert not any(assert_parsers_agree([make_line(text=encode_value(space))]) for space in spaces)


@pytest.mark.parametrize("line", [b'{"text":"a"}', b'{"text":"a","date":null}'])
def test_field_without_values_is_seen_only_if_a_record_has_it(line):
    assert not assert_parsers_agree([], {"date": "string?"}, line)


def test_json_field_is_left_to_the_general_parser():
    assert not assert_parsers_agree([], {"meta": {"tags": "json"}}, b'{"text":"a","meta":{"tags":"b"}}')


def test_columnar_values_are_also_python_values():
    schema = SchemaSettings(fields=FIELDS)
    reader = ShardReader(io.BytesIO(b"\n".join([VALID_LINE] * MIN_BLOCK_LINES)), "a.jsonl", schema.read_options)
    reader.is_conformed = True
    values = reader.parse_block(next(reader.read_blocks())).values
    assert isinstance(values, ColumnarValues)
    assert list(values) == [json.loads(VALID_LINE)] * MIN_BLOCK_LINES


@given(st.lists(VALID_LINES, max_size=5), st.lists(st.sampled_from(UNUSUAL_LINES), max_size=2))
def test_parsers_agree_on_any_values(lines, unusual_lines):
    assert_parsers_agree(lines)
    assert_parsers_agree(lines + unusual_lines)


@given(VALID_LINES, st.integers(0, 120), st.integers(0, 3), st.text('{}[]",:\\\n\r\t\0 .-+eu01', max_size=3))
def test_parsers_agree_on_any_edit_of_a_line(line, offset, deleted_count, inserted_text):
    assert_parsers_agree([line[:offset] + inserted_text.encode() + line[offset + deleted_count :]])
