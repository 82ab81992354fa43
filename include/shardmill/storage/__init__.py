"""Local directories, Azure Blob Storage and S3 behind one interface, and the registry of these backends."""

from pkgutil import resolve_name

from shardmill.common.errors import UsageError
from shardmill.common.locations import get_scheme, redact_secrets
from shardmill.storage.base import ChecksumError, FileInfo, FileWriter, ObjectStore, StoredFile
from shardmill.storage.credentials import Credentials

__all__ = ["ChecksumError", "FileInfo", "FileWriter", "ObjectStore", "StoredFile", "open_root", "open_store"]

#: By scheme: the ObjectStore class and its Login class. Both are imported on first use.
BACKENDS = {
    "local": ("shardmill.storage.local:LocalStore", None),
    "azure": ("shardmill.storage.azure:AzureStore", "shardmill.storage.azure_login:AzureLogin"),
    "s3": ("shardmill.storage.s3:S3Store", "shardmill.storage.s3_login:S3Login"),
}


def open_root(uri: str, credentials: Credentials, conn_id: str | None = None) -> tuple[ObjectStore, str]:
    """Return the container or file system that contains `uri`, and the path within it."""
    if (scheme := get_scheme(uri)) not in BACKENDS:
        raise UsageError(
            f"{redact_secrets(uri)}: the location must be a path, az://container/path or s3://bucket/path."
        )
    store_class, login_class = BACKENDS[scheme]
    return resolve_name(store_class).open_root(
        uri, lambda account: login_class and credentials.get_client(resolve_name(login_class), conn_id, account)
    )


def open_store(uri: str, credentials: Credentials | None = None, conn_id: str | None = None) -> ObjectStore:
    """Return the store whose paths are relative to `uri`."""
    root, path = open_root(uri, credentials or Credentials(), conn_id)
    return root.get_substore(path)
