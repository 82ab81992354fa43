"""Operators that need no corpus, for users' own DAGs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from airflow.sdk import Context
from airflow.sdk.log import mask_secret

from shardmill.common.locations import find_secrets, is_store_uri, redact_secrets
from shardmill_airflow.credentials import ConnectionCredentials
from shardmill_airflow.operators.base import ShardmillOperator

_SIGNED_URL = re.compile(r"(?P<scheme>https?://)(?P<user>[^/{}]*@)?(?P<rest>[^?]*)(?P<query>\?[^{}]*)?", re.I)


class _CopyOperator(ShardmillOperator):
    """
    :param source: one file: a path, https://, hf://, az:// or s3://
    :param destination: a path, az://container/path or s3://bucket/path
    :param conn_id: the Azure or `aws` connection; by default wasb_default or aws_default
    :param source_conn_id: a different connection for the source, or the connection with a Hub token
    """

    template_fields: Sequence[str] = ("source", "destination")

    def __init__(
        self,
        *,
        source: str | Path,
        destination: str | Path,
        conn_id: str | None = None,
        source_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Airflow stores template fields with the DAG, so a URL's password and query are kept apart from them.
        url = _SIGNED_URL.fullmatch(source) if isinstance(source, str) else None
        self._user, self._query = (url["user"] or "", url["query"] or "") if url else ("", "")
        self.source = url["scheme"] + url["rest"] if url else source
        self.destination = destination
        self.conn_id = conn_id
        self.source_conn_id = source_conn_id

    def _do_render_template_fields(self, parent: Any, *args: Any, **kwargs: Any) -> None:
        """Airflow stores and shows the rendered fields before `execute`. This also runs for mapped tasks."""
        super()._do_render_template_fields(parent, *args, **kwargs)
        for location in (self._get_signed_source(), str(self.destination)):
            for secret in find_secrets(location):
                mask_secret(secret)

    def _get_signed_source(self) -> str:
        return str(self.source).replace("://", f"://{self._user}", 1) + self._query

    def _get_source_conn_id(self) -> str | None:
        return self.source_conn_id or (self.conn_id if is_store_uri(self._get_signed_source()) else None)


class BlobTransferOperator(_CopyOperator):
    """Streams a URL or a blob to a blob. It resumes after a failure, and checks the source's stated hash.

    Returns the copy's location, and the XComs `bytes` and `sha256`.
    """

    def run_task(self, context: Context) -> str:
        from shardmill.sources.transfer import copy_file

        source, source_conn_id = self._get_signed_source(), self._get_source_conn_id()
        result = copy_file(source, str(self.destination), ConnectionCredentials(), self.conn_id, source_conn_id)
        for key in ("bytes", "sha256"):
            context["ti"].xcom_push(key, result[key])
        return result["uri"]


class ZstdHeadOperator(_CopyOperator):
    """Copies exactly the first `records` records of a shard to a new one, with no local disk. Returns its location."""

    template_fields: Sequence[str] = (*_CopyOperator.template_fields, "records")

    def __init__(self, *, records: int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.records = records

    def run_task(self, context: Context) -> str:
        from shardmill.api.mini_shard import copy_head

        source, conn_ids = self._get_signed_source(), (self.conn_id, self._get_source_conn_id())
        location = copy_head(source, str(self.destination), self.records, ConnectionCredentials(), *conn_ids)
        self.log.info("Copied the first %s records of %s to %s", self.records, redact_secrets(source), location)
        return location
