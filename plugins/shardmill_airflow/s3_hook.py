"""Converts an Airflow `aws` connection to an S3 client."""

import json
from typing import Any

from airflow.sdk import BaseHook
from airflow.sdk.log import mask_secret

from shardmill.common.errors import AccessError, format_names
from shardmill.storage.s3_login import S3Login
from shardmill_airflow.client_options import parse_s3_options

#: By extra: the field of S3Login that it sets.
LOGIN_FIELDS = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "role": "role",
    "profile_name": "profile",
    "region_name": "region",
    "endpoint_url": "endpoint_url",
}
#: They affect neither the identity nor the destination of a request to S3.
_IGNORED_EXTRAS = {"test_endpoint_url", "retries", "max_pool_connections", "user_agent_extra", "bucket_name"}


class S3ClientHook(BaseHook):
    """Authenticates only with what the connection names. Amazon's own hook falls back to the default chain."""

    conn_name_attr = "aws_conn_id"
    default_conn_name = "aws_default"
    conn_type = "aws"
    hook_name = "Amazon Web Services"

    def __init__(self, aws_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.aws_conn_id = aws_conn_id

    def load_login(self) -> S3Login:
        connection = self.get_connection(self.aws_conn_id)
        if connection.conn_type != self.conn_type:
            raise self._make_error(f"has the type {connection.conn_type}. Change it to aws")
        extra = self._flatten_extra(connection.extra)
        values: dict[str, Any] = {field: str(extra.pop(name, "")).strip() for name, field in LOGIN_FIELDS.items()}
        if connection.login or connection.password:
            values["access_key_id"] = (connection.login or "").strip()
            values["secret_access_key"] = (connection.password or "").strip()
        for secret in filter(None, (values["secret_access_key"], values["session_token"])):
            mask_secret(secret)
        options = parse_s3_options(self.aws_conn_id, extra)
        if unsupported := extra.keys() - options.keys() - _IGNORED_EXTRAS:
            raise self._make_error(
                f"has extras that shardmill does not support: {format_names(unsupported)}. Remove them, or use another "
                "connection. To assume a role, define it in an AWS profile, and set `profile_name`"
            )
        if connection.host and not values["endpoint_url"]:
            raise self._make_error("has a host, which this type does not use. Move it to the extra `endpoint_url`")
        recovery_hint = (
            f"Give the Airflow connection {self.aws_conn_id} an access key as its login and password, "
            "or the extra `profile_name` or `role`."
        )
        verify = options.pop("verify", None)
        return S3Login(**values, verify=verify, client_options=options, recovery_hint=recovery_hint)

    def get_conn(self) -> Any:
        """Return botocore's client."""
        return self.load_login().create_client().botocore_client

    def _flatten_extra(self, serialized_extra: str | None) -> dict[str, Any]:
        """Return the non-empty extras, with those in `config_kwargs` and `service_config.s3` at the top level."""
        try:
            extra = _parse_object(serialized_extra)
            config, services = (_parse_object(extra.pop(name, None)) for name in ("config_kwargs", "service_config"))
            return config | extra | _parse_object(services.get("s3"))
        except AttributeError, ValueError:
            raise self._make_error("has an extra, `config_kwargs` or `service_config` that is no JSON object") from None

    def _make_error(self, cause: str) -> AccessError:
        return AccessError(f"S3: the Airflow connection {self.aws_conn_id} {cause}.")


def _parse_object(value: Any) -> dict[str, Any]:
    """In a connection that is given as a URI, a nested object is a string."""
    items = (json.loads(value) if value and isinstance(value, str) else value or {}).items()
    return {name: item for name, item in items if item not in (None, "", {})}
