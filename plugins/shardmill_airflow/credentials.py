"""Credentials from Airflow's connections."""

from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from shardmill.common.errors import AccessError
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.credentials import Credentials, Login
from shardmill.storage.s3_login import S3Login

_AZURE_CONN_TYPES = ("wasb", "adls", "azure")
_AWS_CONN_TYPES = ("aws",)


class _Service(NamedTuple):
    name: str
    hook_class: str
    conn_type: str
    #: The prefixes of the other service's connection types.
    foreign_conn_types: tuple[str, ...]
    #: The environment variables that `run` and `up` convert to the default connection.
    variables: str


_SERVICES: dict[Any, _Service] = {
    AzureLogin: _Service(
        "Azure",
        "shardmill_airflow.hooks:BlobHook",
        "wasb",
        _AWS_CONN_TYPES,
        "AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT with a credential",
    ),
    S3Login: _Service(
        "S3",
        "shardmill_airflow.s3_hook:S3ClientHook",
        "aws",
        _AZURE_CONN_TYPES,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or SHARDMILL_AWS_ROLE",
    ),
}


class ConnectionCredentials(Credentials):
    def load_login(self, login_type: type[Login], conn_id: str | None) -> Login:
        """A corpus may have locations in both services. Neither receives the other's connection."""
        service = _SERVICES[login_type]
        default_name = f"{service.conn_type}_default"
        name = conn_id or default_name
        try:
            if name != default_name and (Connection.get(name).conn_type or "").startswith(service.foreign_conn_types):
                name = default_name
            return resolve_name(service.hook_class)(name).load_login()
        except AirflowNotFoundException:
            recovery_hint = (
                f"Airflow has no connection {name}. Add one of type {service.conn_type}. For `shardmill run` and `up`, "
                f"set AIRFLOW_CONN_{name.upper()}; or, for {default_name}, {service.variables}."
            )
        if name != default_name:
            raise AccessError(f"{service.name}: {recovery_hint}")
        return cast(Any, login_type)(recovery_hint=recovery_hint)  # Anonymous: it can still read public data.

    def get_hub_token(self, conn_id: str | None) -> str | None:
        # A store's password must never be sent to the Hub, although a corpus may have sources in both.
        if conn_id is None:
            return super().get_hub_token(None)
        try:
            connection = Connection.get(conn_id)
        except AirflowNotFoundException:
            message = f"Airflow has no connection {conn_id}. Add one, with the Hub token as its password."
            raise AccessError(f"source.conn_id: {message}") from None
        if (connection.conn_type or "").startswith(_AZURE_CONN_TYPES + _AWS_CONN_TYPES):
            return super().get_hub_token(None)
        if token := (connection.password or connection.extra_dejson.get("token") or "").strip():
            return token
        raise AccessError(f"source.conn_id: the Airflow connection {conn_id} is empty. Make a Hub token its password.")
