"""Converts an Airflow Azure connection to a Blob Storage client."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.microsoft.azure.hooks.wasb import WasbHook
from airflow.sdk.log import mask_secret

from shardmill.common.errors import AccessError
from shardmill.storage.azure_login import AzureLogin
from shardmill_airflow.client_options import mask_proxy_passwords, parse_client_options

if TYPE_CHECKING:
    from azure.storage.blob import BlobServiceClient


class BlobHook(WasbHook):
    """The provider's hook, authenticating only with the credentials in the connection.

    WasbHook itself falls back to Azure's default credential chain, and rewrites an emulator's host to a real one.
    """

    def load_login(self) -> AzureLogin:
        connection = self.get_connection(self.conn_id)
        extra = connection.extra_dejson

        def get_extra(name: str) -> str:
            return str(self._get_field(extra, name) or "").strip()

        tenant = get_extra("tenant_id")
        user, password = (connection.login or "").strip(), (connection.password or "").strip()
        login = AzureLogin(
            account=self._resolve_account(connection, "" if tenant else user),
            connection_string=get_extra("connection_string"),
            tenant_id=tenant,
            client_id=user if tenant else "",
            client_secret=password if tenant else "",
            sas_token=get_extra("sas_token"),
            key=get_extra("shared_access_key") or ("" if tenant else password) or get_extra("account_key"),
            managed_identity=get_extra("managed_identity_client_id"),
            use_cli=get_extra("use_azure_cli").lower() == "true",
            principal_options=extra.get("client_secret_auth_config", {}),
            client_options=parse_client_options(self.conn_id, extra),
            recovery_hint=(
                f"Give the Airflow connection {self.conn_id} a connection string, or the account (as its host) with a "
                "key, a SAS token, a service principal (login, password, tenant id) or a managed identity's client id."
            ),
        )
        for secret in filter(None, (login.connection_string, login.client_secret, login.sas_token, login.key)):
            mask_secret(secret)
        mask_proxy_passwords(login.principal_options.get("proxies") or {})
        return login

    def _resolve_account(self, connection: Any, name: str) -> str:
        """The account's name or URL. `name` is the connection's login, unless that is a service principal's."""
        host = (connection.host or "").strip()
        if host and connection.port:  # Airflow splits the port from the host of a connection that is given as a URI.
            origin = host if "://" in host else f"{connection.schema or 'http'}://{host}"
            parts = urlsplit(origin)
            host = origin if parts.port else parts._replace(netloc=f"{parts.netloc}:{connection.port}").geturl()
        if name and host.isalnum() and host.lower() != name.lower():
            raise AccessError(
                f"Azure: the Airflow connection {self.conn_id} has the host `{host}`, and another name as its login. "
                "Make the host the account's full URL, such as http://azurite:10000/ACCOUNT. "
                "A service principal needs its tenant id too."
            )
        if name and "://" in host and ".core." not in host and not urlsplit(host).path.strip("/"):
            return f"{host.rstrip('/')}/{name}"  # An emulator.
        return host or name

    def get_conn(self) -> BlobServiceClient:
        return self.load_login().create_client()
