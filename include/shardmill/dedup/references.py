"""The releases of `dedup.against`, pinned to their versions."""

from collections.abc import Iterator

from shardmill.artifacts.layout import get_release_path
from shardmill.common.concurrency import map_requests
from shardmill.common.errors import NotFoundError, UsageError
from shardmill.config.corpus import Corpus
from shardmill.config.dedup import EARLIER
from shardmill.release.lookup import require_release
from shardmill.release.manifest import MANIFEST_NAME, read_latest_version
from shardmill.release.references import Reference, is_published_by
from shardmill.storage import ObjectStore, open_store
from shardmill.storage.credentials import Credentials


def _pin_earlier(corpus: Corpus, partition: str, store: ObjectStore) -> Iterator[Reference]:
    """Reads no manifest, since a corpus may have thousands of partitions."""

    def pin_partition(name: str) -> Reference | None:
        if not (version := read_latest_version(store, f"{directory}/{name}")):
            return None
        release = store.get_substore(f"{directory}/{name}/{version}")
        if not release.stat_file(MANIFEST_NAME):
            raise UsageError(f"{release.get_uri()}: LATEST names this version, and it is missing. Build {name} again.")
        return Reference(release.get_uri(), corpus.name, name, version)

    directory = get_release_path(corpus.name)
    names = (child.rpartition("/")[2] for child in store.list_children(directory) if isinstance(child, str))
    return filter(None, map_requests(pin_partition, sorted(name for name in names if name < partition)))


def pin_references(corpus: Corpus, partition: str, store: ObjectStore, credentials: Credentials) -> list[Reference]:
    references: list[Reference] = []
    for location in corpus.dedup.against:
        if location == EARLIER:
            references += _pin_earlier(corpus, partition, store)
            continue
        directory = open_store(location.replace("{partition}", partition), credentials, corpus.conn_id)
        try:
            release, manifest = require_release(directory)
        except NotFoundError as error:
            raise UsageError(str(error)) from None
        if release is not directory and is_published_by(manifest, store, corpus.name, partition):
            raise UsageError(
                f"{directory.get_uri()}: its LATEST is this corpus's own output, so each run would remove the "
                "documents of the run before. Name a version directory, or write `earlier` for other partitions."
            )
        references.append(Reference.from_release(release, manifest))
    return list({reference.title: reference for reference in references}.values())
