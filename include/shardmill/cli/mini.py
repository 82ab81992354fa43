"""`shardmill mini`."""

from typing import Annotated

import typer

from shardmill.cli.options import CountOption, DocumentOption, EncodingOption
from shardmill.config.read_options import UTF8, ReadOptions


def create_mini_shard(
    source: Annotated[str, typer.Argument(metavar="SRC", help="One shard: a path, https://, hf://, az:// or s3://.")],
    target: Annotated[str, typer.Argument(metavar="DST", help="The new shard: a path, az:// or s3://.")],
    count: CountOption,
    document: DocumentOption = None,
    encoding: EncodingOption = UTF8,
) -> None:
    """Copy exactly the first N records to a new shard, reading no further."""
    from shardmill.api.mini_shard import copy_head

    print(copy_head(source, target, count, options=ReadOptions.from_arguments(document=document, encoding=encoding)))
