"""`shardmill head`."""

import sys
from itertools import islice

from shardmill.cli.options import CountOption, DocumentOption, EncodingOption, ShardsArgument
from shardmill.common.locations import is_store_uri, make_absolute
from shardmill.common.units import parse_record_count
from shardmill.config.read_options import UTF8, ReadOptions


def print_records(
    uri: ShardsArgument, count: CountOption = "10", document: DocumentOption = None, encoding: EncodingOption = UTF8
) -> None:
    """Print the first records of shards, or of a release, as JSON lines."""
    from shardmill.api.reading import iterate_records
    from shardmill.api.release import find_release
    from shardmill.formats.shard import SMALL_BLOCK_BYTES
    from shardmill.formats.values import encode_json
    from shardmill.storage import open_store

    uri = make_absolute(uri)
    release = find_release(open_store(uri)) if is_store_uri(uri) else None
    raw_records = iterate_records(
        uri, ReadOptions.from_arguments(document=document, encoding=encoding), SMALL_BLOCK_BYTES
    )
    for record in islice(release.documents(release.splits[0]) if release else raw_records, parse_record_count(count)):
        sys.stdout.buffer.write(encode_json(record) + b"\n")
