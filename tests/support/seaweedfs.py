"""SeaweedFS as an S3 server, with an access key that is generated at random."""

import json
import os
import secrets
import socket
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from tests.support.servers import TOOLS, run_process, wait_until

#: Anyone may read and list this bucket.
PUBLIC_BUCKET = "public"
_PORT_OPTIONS = [f"-{name}.port{suffix}" for name in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]


class Bucket:
    """Reads and writes with botocore's own client."""

    def __init__(self, client, name):
        self.client, self.name, self.uri = client, name, f"s3://{name}"

    def put_object(self, key, content, **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=content, **options)

    def read_object(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def list_keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def list_uploads(self):
        return [upload["Key"] for upload in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])]


@dataclass
class SeaweedFs:
    url: str
    access_key_id: str = field(default_factory=lambda: secrets.token_hex(10).upper())
    secret_access_key: str = field(default_factory=lambda: secrets.token_urlsafe(30))

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_access_key,
        }

    def make_connection(self, **extra):
        """Return the fields of an Airflow connection."""
        fields = {"conn_type": "aws", "login": self.access_key_id, "password": self.secret_access_key}
        return fields | {"extra": {"endpoint_url": self.url, **extra}}

    @cached_property
    def client(self):
        keys = {"aws_access_key_id": self.access_key_id, "aws_secret_access_key": self.secret_access_key}
        config = Config(region_name="us-east-1", defaults_mode="legacy")
        return Session().create_client("s3", endpoint_url=self.url, config=config, **keys)

    def create_bucket(self, name=None):
        bucket = Bucket(self.client, name or f"b{uuid.uuid4().hex}")
        self.client.create_bucket(Bucket=bucket.name)
        return bucket

    def is_writable(self):
        with suppress(BotoCoreError, ClientError):
            self.create_bucket().put_object("probe", b"probe")
            return True
        return False


def _find_free_ports(count):
    """The sockets are open at the same time, so that the ports differ."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def run_seaweedfs(directory):
    ports = _find_free_ports(len(_PORT_OPTIONS))
    server = SeaweedFs(f"http://127.0.0.1:{ports[0]}")
    credential = {"accessKey": server.access_key_id, "secretKey": server.secret_access_key}
    identities = [
        {"name": "owner", "credentials": [credential], "actions": ["Admin", "Read", "List", "Tagging", "Write"]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}", f"List:{PUBLIC_BUCKET}"]},
    ]
    (directory / "identities.json").write_text(json.dumps({"identities": identities}))
    command = [
        *(TOOLS / "services/bin/weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-dir=.", "-s3", "-s3.config=identities.json", "-s3.port.iceberg=0", "-master.peers=none"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=500", "-volume.minFreeSpace=100MiB"),
        *(f"{option}={port}" for option, port in zip(_PORT_OPTIONS, ports, strict=True)),
    ]
    env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # By default, each bucket gets seven volumes.
    with run_process(command, directory / "seaweedfs.log", ports[0], cwd=directory, env=env):
        wait_until(server.is_writable, "SeaweedFS to accept a write")
        yield server
    for port in ports:  # Their directory is not configurable, and a killed server does not remove them.
        for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
            path.unlink()
