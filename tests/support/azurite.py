"""Azurite, with one account whose key is generated at random."""

import base64
import json
import os
import secrets
from contextlib import contextmanager
from dataclasses import dataclass, field

from azure.storage.blob import BlobServiceClient

from tests.support.servers import TOOLS, find_free_port, run_process

ACCOUNT = "testaccount"


@dataclass
class Azurite:
    url: str
    key: str = field(default_factory=lambda: base64.b64encode(secrets.token_bytes(64)).decode())

    @property
    def connection_string(self):
        protocol = self.url.partition(":")[0]
        return (
            f"DefaultEndpointsProtocol={protocol};AccountName={ACCOUNT};AccountKey={self.key};BlobEndpoint={self.url}"
        )

    @property
    def airflow_connection(self):
        return json.dumps({"conn_type": "wasb", "extra": {"connection_string": self.connection_string}})

    @property
    def service(self):
        return BlobServiceClient.from_connection_string(self.connection_string)


@contextmanager
def run_azurite(directory, *options, protocol="http"):
    port = find_free_port()
    server = Azurite(f"{protocol}://127.0.0.1:{port}/{ACCOUNT}")
    command = [
        *(TOOLS / "azurite/node_modules/.bin/azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port),
        *("--location", directory, "--skipApiVersionCheck", "--disableTelemetry", "--silent", *options),
    ]
    with run_process(
        command, directory / "azurite.log", port, env={**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{server.key}"}
    ):
        yield server
