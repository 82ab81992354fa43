"""Detects Delta, Iceberg and Hudi tables, whose data files also contain deleted and overwritten rows."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, compress
from os.path import realpath
from pathlib import PurePosixPath

from shardmill.common.concurrency import map_requests
from shardmill.common.errors import AccessError, DataError
from shardmill.sources.patterns import CachedTree, get_name

#: By the name of a table's metadata directory: the format, a pattern for a file in it, and the export command.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta", r".*", "DuckDB: COPY (FROM delta_scan('TABLE')) TO 'export.parquet'"),
    "metadata": (
        "an Iceberg",
        r".*\.metadata\.json(\.gz)?",
        "PyIceberg: pyarrow.parquet.write_table(catalog.load_table('NAME').scan().to_arrow(), 'export.parquet')",
    ),
    ".hoodie": ("a Hudi", r".*", "Spark: spark.read.format('hudi').load('TABLE').write.parquet('export')"),
}
_TABLE_FILE = re.compile(r".*\.(parquet|orc|avro|metadata\.json(\.gz)?)", re.I | re.S)


def reject_tables(tree: CachedTree, paths: Iterable[str], get_uri: Callable[[str], str], resolve_links: bool) -> None:
    """Raise if a directory above any of `paths` is the root of a table."""
    files = [f"/{path}" for path in paths if _TABLE_FILE.fullmatch(path)]
    parents = {PurePosixPath(file).parent for file in chain(files, map(realpath, files) if resolve_links else ())}
    directories = sorted({str(ancestor)[1:] for parent in parents for ancestor in (parent, *parent.parents)})
    candidates = [
        (directory, name)
        for directory in directories
        for name in _TABLE_FORMATS
        if directory not in tree.listings or f"{directory}/{name}".lstrip("/") in tree.listings[directory]
    ]

    def is_table(candidate: tuple[str, str]) -> bool:
        try:
            children = tree.list_children("/".join(candidate).lstrip("/"))
        except AccessError:  # A credential may be limited to a directory below this one.
            return False
        return any(re.fullmatch(_TABLE_FORMATS[candidate[1]][1], get_name(child)) for child in children)

    for directory, name in compress(candidates, map_requests(is_table, candidates)):
        table_format, _, command = _TABLE_FORMATS[name]
        raise DataError(
            f"{get_uri(directory)}: this is {table_format} table, whose files also contain deleted and overwritten "
            f"rows. Export its current rows to Parquet outside it, and read the export. For example, in {command}"
        )
