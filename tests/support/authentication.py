"""SAS tokens, and descriptions of Azure clients. Run as a module, it answers queries about Airflow connections."""

import json
import os
import sys
import traceback
from datetime import UTC, datetime, timedelta

from azure.storage.blob import generate_account_sas, generate_container_sas

from shardmill.common.errors import ShardmillError
from shardmill.storage import open_store
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.s3_login import S3Login
from tests.support.azurite import ACCOUNT

#: Distinguishes a response from Airflow's log lines on stdout.
RESPONSE_PREFIX = "response: "


def make_account_sas(azurite):
    return generate_account_sas(ACCOUNT, azurite.key, "sco", "rwdlac", datetime.now(UTC) + timedelta(hours=1))


def make_container_sas(azurite, container, permission="racwdl", hours=1):
    expiry = datetime.now(UTC) + timedelta(hours=hours)
    return generate_container_sas(ACCOUNT, container, azurite.key, permission=permission, expiry=expiry)


def describe_client(credentials, conn_id=None, account=None):
    """Return the client's URL and credential type, or the error. Sends no request and acquires no token."""
    try:
        service = credentials.get_client(AzureLogin, conn_id, account)
    except ShardmillError as error:
        return ["error", str(error)]
    credential = service.credential
    key_fields = [credential.account_name, credential.account_key] if hasattr(credential, "account_key") else []
    return [service.url, type(credential).__name__, *key_fields]


def _list_connection_forms(conn_type):
    """Return the hook and the password's label of each form that the web UI offers for `conn_type`."""
    from airflow.api_fastapi.core_api.services.ui.connections import HookMetaService
    from airflow.providers_manager import ProvidersManager

    ProvidersManager().initialize_providers_hooks()
    forms = [form for form in HookMetaService.hook_meta_data() if form.connection_type == conn_type]
    return [[form.hook_class_name, form.standard_fields.password.title] for form in forms]


def _run_query(operation, conn_id, *arguments):
    credentials = ConnectionCredentials()
    if operation == "client":
        return describe_client(credentials, conn_id, *arguments)
    try:
        if operation == "mask":
            credentials.load_login(AzureLogin, conn_id)
            return redact(arguments[0])
        if operation == "mask_s3":
            credentials.load_login(S3Login, conn_id)
            return redact(arguments[0])
        if operation == "connection_form":
            return _list_connection_forms(conn_id)
        if operation == "hub":
            return credentials.get_hub_token(conn_id)
        return open_store(arguments[0], credentials, conn_id).write_bytes(conn_id or "default", b"written").bytes
    except ShardmillError as error:
        return ["error", str(error)]


def _handle_request(environment, queries):
    os.environ.clear()
    os.environ.update(environment)
    try:
        return {"results": {name: _run_query(*query) for name, query in queries.items()}}
    except Exception:
        return {"traceback": traceback.format_exc()}


if __name__ == "__main__":
    from airflow.sdk._shared.secrets_masker import redact

    import shardmill_airflow.hooks  # noqa: F401  # Imported once, before the forks.
    from shardmill_airflow.credentials import ConnectionCredentials

    for line in sys.stdin:
        # Each request gets a child process, so that no masked secret or cached connection outlives it.
        if not os.fork():
            print(f"\n{RESPONSE_PREFIX}{json.dumps(_handle_request(**json.loads(line)))}", flush=True)
            os._exit(0)
        if exit_status := os.waitstatus_to_exitcode(os.wait()[1]):
            sys.exit(exit_status)
