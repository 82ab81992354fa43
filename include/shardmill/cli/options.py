"""What several commands share."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.common.errors import UsageError, UsageErrorCollector
from shardmill.config.read_options import DocumentUnit

if TYPE_CHECKING:
    from shardmill.config.corpus import Corpus

CorpusArgument = Annotated[Path, typer.Argument(metavar="CORPUS.yaml", help="The corpus file.")]
ReleaseArgument = Annotated[str, typer.Argument(metavar="RELEASE", help="A version, or its parent for LATEST.")]
ShardsArgument = Annotated[str, typer.Argument(metavar="URI", help="A shard, or a directory or pattern of shards.")]
PartitionOption = Annotated[
    str | None, typer.Option(metavar="KEY", help="Replaces {partition} in source.uri or in `mix`.")
]
CountOption = Annotated[str, typer.Option("-n", metavar="N", help="The number of records, such as 20 or 10k.")]
DocumentOption = Annotated[DocumentUnit | None, typer.Option(help="Read plain text in this unit.")]
EncodingOption = Annotated[str, typer.Option(metavar="CODEC", help="The encoding of text, CSV and JSON files.")]


def require_pipeline() -> None:
    if not all(map(find_spec, ("airflow", "great_expectations", "duckdb"))):
        raise UsageError(
            "This command needs shardmill's `pipeline` extra, which needs Python 3.14. "
            "In a checkout: `make install`, or `python3.14 -m pip install '.[pipeline]'`."
        )


def load_corpus_file(path: Path) -> Corpus:
    """Report errors in `where` and the expectations together with the others. That is too slow for DAG parsing."""
    from shardmill.config.corpus_file import CorpusFileError, load_corpus

    try:
        return load_corpus(path)
    except CorpusFileError as error:
        from shardmill.pipeline.checks import check_conditions

        errors = UsageErrorCollector()
        if corpus := error.load_partial_corpus():
            check_conditions(corpus, errors)
        raise UsageError("\n".join([str(error), *errors.messages])) from None
