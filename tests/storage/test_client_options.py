"""An Airflow connection's transport options reach the Blob Storage client."""

import base64
import os
from urllib.parse import quote

from tests.storage.test_authentication import create_container_with_shard
from tests.support.azurite import ACCOUNT
from tests.support.http_server import Reply, serve_http
from tests.support.servers import find_free_port


def test_proxy_is_used_and_its_password_is_masked(set_environment, query_airflow):
    account_url = f"http://127.0.0.1:{find_free_port()}/{ACCOUNT}"
    with serve_http() as proxy:
        proxy.handle_request = lambda request: Reply(201)
        proxy_url = proxy.url.replace("://", "://user:proxy%40secret@")
        connection = {"host": account_url, "extra": {"sas_token": "sv=1&sig=hush", "proxies": {"http": proxy_url}}}
        queries = {"write": ["write", "a", "az://data"], "mask": ["mask", "a", "proxy%40secret proxy@secret"]}
        assert query_airflow({"a": connection}, queries) == {"write": len(b"written"), "mask": "*** ***"}
    [request] = proxy.requests
    assert request.target.startswith(f"{account_url}/data/a?")
    assert request.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'user:proxy@secret').decode()}"


def test_connection_verify_decides_which_certificate_is_trusted(oauth_servers, query_airflow, monkeypatch):
    azurite, _ = oauth_servers
    location, bundle_path = f"az://{create_container_with_shard(azurite)}", os.environ["REQUESTS_CA_BUNDLE"]
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    verify_values = {"bundle": bundle_path, "disabled": False, "default": None, "missing": f"{bundle_path}.missing"}
    connections = {
        name: {"extra": {"connection_string": azurite.connection_string, "connection_verify": value}}
        for name, value in verify_values.items()
    }
    connections["uri"] = f"wasb://?connection_string={quote(azurite.connection_string)}&connection_verify=False"
    results = query_airflow(connections, {name: ["write", name, location] for name in connections})
    assert [results[name] for name in ("bundle", "disabled", "uri")] == [len(b"written")] * 3
    assert "certificate verify failed" in results["default"][1]
    assert "`connection_verify` in the Airflow connection missing must be" in results["missing"][1]
