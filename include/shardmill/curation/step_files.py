"""The files that steps read. The plan pins their content, and each worker verifies it."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

import msgspec

from shardmill.common.errors import NotFoundError, SourceChangedError, UsageError
from shardmill.common.locations import get_scheme
from shardmill.common.progress import log
from shardmill.common.units import format_bytes
from shardmill.config.corpus import Corpus
from shardmill.release.relative_paths import RelativePaths
from shardmill.sources import Source, SourceResolver
from shardmill.sources.skip_rules import DOCUMENTATION, SkippedFile, describe_skipped
from shardmill.storage.credentials import Credentials

#: Such a file is read into memory.
MAX_STEP_FILE_BYTES = 1_000_000_000


class StepFile(msgspec.Struct):
    #: Its path from the root of its pattern, which a release may record.
    label: str
    source: Source
    sha256: str
    #: For a step with several lists: the key of the setting that names this file.
    key: str = ""


class StepInputs(msgspec.Struct):
    """What a step's result depends on, besides its settings. The plan stores it."""

    files: list[StepFile] = []
    #: Identifies anything else by content: a model, the user's code, a library's version.
    digest: str = ""
    #: Where workers find that, such as a model's commit on the Hub. It is not part of the fingerprint.
    location: str = ""


def _report_skipped_files(skipped: Collection[SkippedFile], uris: Collection[str]) -> None:
    """Raise for a skipped file that has the format of the others, since its name may only resemble a backup's."""
    suffixes = {PurePosixPath(uri).suffix for uri in uris}
    for file in skipped:
        if file.reason not in ("hidden", "metadata", DOCUMENTATION) and PurePosixPath(file.uri).suffix in suffixes:
            raise UsageError(
                f"{file.uri}: a pattern skips this file, because it is named like a {file.reason}. "
                "To read it, rename it or give its full path; otherwise move it."
            )
    for line in describe_skipped(skipped).values():
        log.warning("%s", line)


class StepEnvironment:
    """A step's access to anything but its settings and its documents."""

    def __init__(self, corpus: Corpus, directory: Path, credentials: Credentials) -> None:
        #: The corpus file's directory.
        self.directory = directory
        self.field_types = {field.name: field.type for field in corpus.schema_.leaf_fields}
        # A connection holds the secret of one service, which another must not receive.
        conn_ids = {"local": None, "azure": corpus.conn_id, "s3": corpus.conn_id, "hub": None, "http": None}
        if corpus.source.conn_id and len(schemes := set(map(get_scheme, corpus.source.patterns))) == 1:
            conn_ids |= dict.fromkeys(schemes & conn_ids.keys(), corpus.source.conn_id)
        self._resolvers = {scheme: SourceResolver(credentials, conn_id) for scheme, conn_id in conn_ids.items()}

    def resolve_files(self, patterns: Iterable[str]) -> list[StepFile]:
        """List and hash the files that `patterns` match, in their order. Each pattern must match a file."""
        patterns = list(patterns)
        try:
            listings = [self._get_resolver(pattern).list_files(pattern, self.directory, []) for pattern in patterns]
        except NotFoundError as error:
            raise UsageError(str(error)) from None
        sources = {source.uri: source for listing in listings for source in listing.shards}
        skipped = {file for listing in listings for file in listing.skipped if file.uri not in sources}
        _report_skipped_files(sorted(skipped), sources)
        # A label must not depend on the name of the corpus file's directory.
        uris = {uri: re.sub(f"^{re.escape(str(self.directory))}/", "/corpus/", uri) for uri in (*patterns, *sources)}
        paths = RelativePaths(map(uris.__getitem__, patterns), [uris[uri] for uri in sources], is_local_only=False)
        return [
            StepFile(paths.convert_uri(uris[uri]), source, hashlib.sha256(self._read_source(source)).hexdigest())
            for uri, source in sources.items()
        ]

    def read_file(self, file: StepFile) -> bytes:
        """Raise unless the file has the planned content. Another worker's copy may have another ETag."""
        source = file.source
        data = self._read_source(msgspec.structs.replace(source, etag=None) if source.uri.startswith("/") else source)
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise SourceChangedError(source.uri)
        return data

    def _get_resolver(self, uri: str) -> SourceResolver:
        if not (resolver := self._resolvers.get(get_scheme(uri))):
            raise UsageError(f"{uri}: must be a path, https://, hf://, az://container/path or s3://bucket/path.")
        return resolver

    def _read_source(self, source: Source) -> bytes:
        if (source.size or 0) <= MAX_STEP_FILE_BYTES:
            data = bytearray()
            with self._get_resolver(source.uri).open_shard(source) as stream:
                while len(data) <= MAX_STEP_FILE_BYTES:
                    if not (chunk := stream.read(8 << 20)):
                        return bytes(data)
                    data += chunk
        raise UsageError(f"{source.uri}: is over the limit of {format_bytes(MAX_STEP_FILE_BYTES)} for a step's file.")
