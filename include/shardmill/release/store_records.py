"""Reads the JSON lines that a store holds beside its releases: samples and quarantined records."""

import io
from collections.abc import Iterator
from typing import Any, cast

import msgspec

from shardmill.common.errors import CorruptFileError, NotFoundError
from shardmill.storage import ObjectStore

#: Without a buffer, a remote stream finds the end of a line one byte at a time.
_BUFFER_BYTES = 256 << 10


def read_store_records[T](store: ObjectStore, directory: str, path: str, record_type: type[T]) -> Iterator[T]:
    """`path` comes from a manifest, which may be anyone's, so it must be in `directory`."""
    if not path.startswith(f"{directory}/") or ".." in path:
        raise CorruptFileError(f"The manifest lists {path}, which is outside the store's {directory}/ directory.")
    try:
        with io.BufferedReader(cast(Any, store.open_file(path)), _BUFFER_BYTES) as stream:
            yield from map(msgspec.json.Decoder(record_type).decode, stream)
    except NotFoundError:
        raise NotFoundError(
            f"{store.get_uri(path)}: is missing. Inspect the release in the store that it was built in, or delete it "
            "and run its corpus again."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptFileError(f"{store.get_uri(path)}: is corrupt ({error}).") from None
