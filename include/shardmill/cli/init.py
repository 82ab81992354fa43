"""`shardmill init`."""

from shardmill.cli.options import DocumentOption, EncodingOption, ShardsArgument, require_pipeline
from shardmill.config.read_options import UTF8, ReadOptions


def print_corpus_file(uri: ShardsArgument, document: DocumentOption = None, encoding: EncodingOption = UTF8) -> None:
    """Print a corpus file with the schema that the data has."""
    require_pipeline()
    from shardmill.validation.inference import infer_corpus_file

    print(infer_corpus_file(uri, ReadOptions.from_arguments(document=document, encoding=encoding)), end="")
