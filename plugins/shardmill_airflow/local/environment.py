"""The environment of shardmill's private Airflow. Airflow reads it on import, so this module must not import it."""

import json
import os
from pathlib import Path

from shardmill.common.locations import make_absolute
from shardmill.config.environment import get_default_store
from shardmill.storage.azure_login import AzureLogin
from shardmill.storage.s3_login import S3Login


def get_dags_directory() -> Path:
    package = Path(__file__).parents[1]
    return package / "dags" if (package / "dags").is_dir() else package.parent.parent / "dags"


def make_azure_connection(login: AzureLogin) -> str | None:
    """`login` as an Airflow connection in JSON; None if it has neither an account nor a credential."""
    if not (login.connection_string or login.account or login.client_secret or login.sas_token):
        return None
    extra = {
        "connection_string": login.connection_string,
        "tenant_id": login.tenant_id if login.client_secret else "",
        "sas_token": login.sas_token,
        "account_key": login.key,
        "managed_identity_client_id": login.managed_identity,
        "use_azure_cli": login.use_cli,
    }
    principal = {"login": login.client_id, "password": login.client_secret} if extra["tenant_id"] else {}
    extra = {key: value for key, value in extra.items() if value}
    return json.dumps({"conn_type": "wasb", "host": login.url, **principal, "extra": extra})


def make_aws_connection(login: S3Login) -> str | None:
    """`login` as an Airflow connection in JSON; None if it has no setting."""
    extra = {
        "aws_session_token": login.session_token,
        "role": login.role,
        "profile_name": login.profile,
        "region_name": login.region,
        "endpoint_url": login.endpoint_url,
    }
    fields = {"login": login.access_key_id, "password": login.secret_access_key}
    if not any((extra | fields).values()):
        return None
    return json.dumps({"conn_type": "aws", **fields, "extra": extra})


def configure_private_airflow(home: Path) -> None:
    """Point this process and its children at an Airflow in `home`, isolated from the user's own installation."""
    for name in list(os.environ):
        if name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG")) and not name.startswith("AIRFLOW__SECRETS__"):
            del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(get_dags_directory()),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{home / 'airflow.db'}",
        SHARDMILL_STORE=make_absolute(get_default_store()),
    )
    if connection := make_azure_connection(AzureLogin.from_environment()):
        os.environ.setdefault("AIRFLOW_CONN_WASB_DEFAULT", connection)
    if connection := make_aws_connection(S3Login.from_environment()):
        os.environ.setdefault("AIRFLOW_CONN_AWS_DEFAULT", connection)
