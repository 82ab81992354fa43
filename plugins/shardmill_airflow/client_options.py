"""The extras of an Azure or `aws` connection that configure the client's transport."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from airflow.sdk.log import mask_secret

from shardmill.common.errors import AccessError


def mask_proxy_passwords(proxies: dict[str, str]) -> None:
    for url in proxies.values():
        # Not urlsplit: it misparses a URL without a scheme, or with an unescaped `/` or `#` in the password.
        user_info = (url or "").split("://", 1)[-1].rpartition("@")[0]
        if password := user_info.partition(":")[2]:
            mask_secret(password)
            mask_secret(unquote(password))


def _parse_proxies(value: Any) -> dict[str, str]:
    proxies = json.loads(value) if isinstance(value, str) else value
    mask_proxy_passwords(proxies)
    return dict(proxies)


def _parse_boolean(value: Any) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]


def _parse_path(value: Any) -> str:
    return str(Path(value).resolve(strict=True))


def _parse_verify(value: Any) -> bool | str:
    try:
        return _parse_boolean(value)
    except KeyError:
        return _parse_path(value)


def _parse_certificate(value: Any) -> str | tuple[str, ...]:
    return tuple(map(_parse_path, value)) if isinstance(value, list) else _parse_path(value)


def _parse_addressing_style(value: Any) -> dict[str, str]:
    (name, style), *others = (json.loads(value) if isinstance(value, str) else value).items()
    if others or name != "addressing_style" or style not in ("auto", "path", "virtual"):
        raise ValueError
    return {name: style}


#: Each option's parser and expected value. In a connection that is given as a URI, every value is a string.
type _Options = dict[str, tuple[Callable[[Any], Any], str]]
_AZURE_OPTIONS: _Options = {
    "proxies": (_parse_proxies, 'an object such as {"https": "http://proxy:3128"}'),
    "connection_verify": (_parse_verify, "true, false or the path of an existing CA bundle"),
    "connection_cert": (_parse_certificate, "the path of an existing client certificate, or it and its key in a list"),
    "connection_timeout": (float, "a number of seconds"),
    "read_timeout": (float, "a number of seconds"),
    "use_env_settings": (_parse_boolean, "true or false"),
    "api_version": (str, "a string"),
    "audience": (str, "a string"),
}
_S3_OPTIONS: _Options = {
    "proxies": _AZURE_OPTIONS["proxies"],
    "verify": _AZURE_OPTIONS["connection_verify"],
    "connect_timeout": _AZURE_OPTIONS["connection_timeout"],
    "read_timeout": _AZURE_OPTIONS["read_timeout"],
    "s3": (_parse_addressing_style, 'an object with only `addressing_style`: "auto", "path" or "virtual"'),
}


def parse_client_options(conn_id: str, extra: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments for BlobServiceClient. Registers the proxies' passwords as secrets."""
    values = {name: extra.get(name, extra.get(f"extra__wasb__{name}")) for name in _AZURE_OPTIONS}
    return _parse_options("Azure", _AZURE_OPTIONS, conn_id, values)


def parse_s3_options(conn_id: str, extra: dict[str, Any]) -> dict[str, Any]:
    """`verify`, and keyword arguments for botocore's Config. Registers the proxies' passwords as secrets."""
    return _parse_options("S3", _S3_OPTIONS, conn_id, extra)


def _parse_options(service_name: str, definitions: _Options, conn_id: str, extra: dict[str, Any]) -> dict[str, Any]:
    options = {}
    for name, (parse_value, expected) in definitions.items():
        value = extra.get(name)
        if value is None or value == "":
            continue
        try:
            options[name] = parse_value(value)
        except AttributeError, KeyError, OSError, TypeError, ValueError:
            # The value is omitted, as it may contain a password.
            message = f"`{name}` in the Airflow connection {conn_id} must be {expected}."
            raise AccessError(f"{service_name}: {message}") from None
    return options
