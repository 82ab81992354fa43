"""Loopback mocks of Microsoft Entra ID and the `az` command, sufficient to authenticate to Azurite."""

import base64
import ipaddress
import json
import ssl
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.azurite import run_azurite
from tests.support.http_server import HttpServer, Reply, serve_http

#: For any other tenant, MSAL would first validate the authority with a request to Microsoft.
TENANT = "adfs"
CLIENT_ID = "11111111-2222-3333-4444-555555555555"
CLIENT_SECRET = "made~up.principal-secret"


def make_access_token():
    """Azurite checks these claims, and not the signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{TENANT}/"}
    parts = [{"alg": "RS256", "typ": "JWT"}, {**claims, "iat": now - 60, "nbf": now - 60, "exp": now + 3600}, "signed"]
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)


class Authority(HttpServer):
    def handle_request(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if request.path.endswith("/openid-configuration"):
            tenant_url = f"{self.url}/{TENANT}"
            endpoints = {"authorization_endpoint": tenant_url, "token_endpoint": f"{tenant_url}/token"}
            status, body = 200, {"issuer": tenant_url, **endpoints}
        elif (form.get("client_id"), form.get("client_secret")) == (CLIENT_ID, CLIENT_SECRET):
            status, body = 200, {"access_token": make_access_token(), "token_type": "Bearer", "expires_in": 3600}
        else:
            status, body = 401, {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid secret."}
        return Reply(status, json.dumps(body).encode(), {"Content-Type": "application/json"})


def write_mock_az(directory, is_logged_in=True):
    """Return the directory to prepend to PATH. Each invocation is logged to its file `calls`."""
    token = json.dumps({"accessToken": make_access_token(), "expires_on": int(time.time()) + 3600})
    command = f"echo '{token}'" if is_logged_in else "echo \"Please run 'az login' to setup account.\" >&2; exit 1"
    directory.mkdir(exist_ok=True)
    (directory / "az").write_text(f'#!/bin/sh\necho "$@" >> "{directory}/calls"\n{command}\n')
    (directory / "az").chmod(0o755)
    return directory


def _write_certificate(certificate_file, key_file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


@contextmanager
def run_oauth_azurite(directory):
    """Yield Azurite over HTTPS, the authority whose tokens it accepts, and the variables to trust both."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    _write_certificate(certificate, key)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    options = ("--oauth", "basic", "--cert", certificate, "--key", key)
    with ExitStack() as stack, serve_http(Authority(), tls_context) as authority:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))  # To check a copy's source, Azurite calls itself.
            azurite = stack.enter_context(run_azurite(directory, *options, protocol="https"))
        yield azurite, authority, {"REQUESTS_CA_BUNDLE": str(certificate), "AZURE_AUTHORITY_HOST": authority.url}


@contextmanager
def restrict_to_loopback():
    """Yield the variables for a proxy that forwards nothing. Fails if the proxy receives any request."""
    with serve_http() as proxy:
        variables = {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1,localhost"}
        yield variables | {name.upper(): value for name, value in variables.items()}
    assert [request.target for request in proxy.requests] == []
