"""Authentication to Azure with exactly the configured credential.

Azure's default credential chain is never used: if a secret is missing, it silently uses another identity.
"""

import logging
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from shardmill.common.errors import AccessError
from shardmill.storage.credentials import get_credential_variable
from shardmill.storage.ranges import CHUNK_BYTES

if TYPE_CHECKING:
    from azure.storage.blob import BlobServiceClient

_VARIABLES = {
    "connection_string": "AZURE_STORAGE_CONNECTION_STRING",
    "account": "AZURE_STORAGE_ACCOUNT",
    "tenant_id": "AZURE_TENANT_ID",
    "client_id": "AZURE_CLIENT_ID",
    "client_secret": "AZURE_CLIENT_SECRET",
    "sas_token": "AZURE_STORAGE_SAS_TOKEN",
    "key": "AZURE_STORAGE_KEY",
    "managed_identity": "SHARDMILL_MANAGED_IDENTITY",
}


@dataclass(repr=False)
class AzureLogin:
    #: The account's name, or its URL.
    account: str = ""
    connection_string: str = ""
    tenant_id: str = ""
    client_id: str = ""
    client_secret: str = ""
    sas_token: str = ""
    key: str = ""
    #: A client id, or `system`.
    managed_identity: str = ""
    use_cli: bool = False
    #: Passed to the service principal's credential, such as `authority`.
    principal_options: dict[str, Any] = field(default_factory=dict)
    #: Passed to the Blob Storage client, such as `proxies`.
    client_options: dict[str, Any] = field(default_factory=dict)
    #: Appended to the error message for an incomplete credential.
    recovery_hint: str = (
        "Set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with a service principal (AZURE_TENANT_ID, "
        "AZURE_CLIENT_ID, AZURE_CLIENT_SECRET), AZURE_STORAGE_SAS_TOKEN, AZURE_STORAGE_KEY or `az login`."
    )

    def __post_init__(self) -> None:
        """Accept a SAS token, bare or in a URL as the portal shows it, in `sas_token`, `key` or `account`."""
        if "sig=" in self.key:
            self.sas_token, self.key = self.sas_token or self.key, ""
        self.account, _, query = self.account.partition("?")
        account_url, _, self.sas_token = (self.sas_token or query).rpartition("?")
        self.account = self.account or account_url

    @classmethod
    def from_environment(cls) -> AzureLogin:
        values: dict[str, Any] = {name: get_credential_variable(key) for name, key in _VARIABLES.items()}
        # An incomplete service principal is an error, so it must not fall back to the CLI's identity.
        return cls(**values, use_cli=bool(values["account"] and not values["client_secret"]))

    @property
    def url(self) -> str:
        """The account's URL, or "" if `account` is empty."""
        if not self.account or re.fullmatch(r"[A-Za-z0-9]+", self.account):
            return self.account and f"https://{self.account.lower()}.blob.core.windows.net"
        parts = urlsplit(self.account if "://" in self.account else f"https://{self.account}")
        host = parts.netloc.rpartition("@")[2].replace(".dfs.core.", ".blob.core.")
        # Only an emulator has the account in its path; anything after that is a container.
        path = "" if ".blob." in host else "/".join(parts.path.split("/")[:2])
        return f"{parts.scheme}://{host}{path}".rstrip("/")

    def _create_credential(self) -> Any:
        """Use the first complete one of: service principal, SAS token, key, managed identity, `az login`."""
        if self.tenant_id and self.client_id and self.client_secret:
            from azure.identity import ClientSecretCredential

            return ClientSecretCredential(self.tenant_id, self.client_id, self.client_secret, **self.principal_options)
        if self.sas_token:
            if "sig=" not in self.sas_token:
                raise AccessError("Azure: the SAS token has no `sig=`. In a shell, put it in quotes: it contains `&`.")
            return self.sas_token
        if self.key:
            # The SDK finds an emulator's account name only on localhost.
            parts = urlsplit(self.url)
            return {"account_name": parts.path.strip("/") or parts.netloc.partition(".")[0], "account_key": self.key}
        if self.managed_identity:
            from azure.identity import ManagedIdentityCredential

            client_id = None if self.managed_identity == "system" else self.managed_identity
            return ManagedIdentityCredential(client_id=client_id)
        if self.client_secret:
            cause = "a service principal needs a tenant, a client id and a secret"
            raise AccessError(f"Azure: {cause}. {self.recovery_hint}")
        if self.use_cli:
            from azure.identity import AzureCliCredential

            return AzureCliCredential()
        return None

    def create_client(self, account: str | None = None) -> BlobServiceClient:
        """Return a client for `account`, which defaults to the login's own."""
        from azure.storage.blob import BlobServiceClient

        from shardmill.storage.azure_retry import RetryPolicy, create_session

        # At lower levels these log every request, and each full connection pool.
        for name in ("azure.core", "azure.identity", "urllib3"):
            logging.getLogger(name).setLevel(logging.ERROR)
        options = {**self.client_options, "retry_policy": RetryPolicy()}
        options["session"] = create_session(options.get("use_env_settings", True))
        options["max_single_get_size"] = options["max_chunk_get_size"] = CHUNK_BYTES
        try:
            client = credential = None
            if self.connection_string:
                client = BlobServiceClient.from_connection_string(self.connection_string, **options)
                if client.credential is None and "sig=" not in client.url:
                    raise AccessError(f"Azure: the connection string has no key or SAS token. {self.recovery_hint}")
            elif (credential := self._create_credential()) and self.url:
                client = BlobServiceClient(self.url, credential, **options)
            if client and account in (None, client.account_name):
                return client
            if account:
                # A key or SAS token is valid for one account. Without an identity, only public blobs are readable.
                identity = credential if hasattr(credential, "get_token") else None
                return BlobServiceClient(f"https://{account}.blob.core.windows.net", identity, **options)
        except ValueError:
            cause = "the connection string, account or tenant is malformed, or an identity would be sent without https"
            raise AccessError(f"Azure: {cause}. {self.recovery_hint}") from None
        cause = "no account is named" if credential else "no credential is set"
        raise AccessError(f"Azure: {cause}. {self.recovery_hint} Locations are az://CONTAINER/path, with no account.")
