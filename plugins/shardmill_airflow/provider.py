"""Adds the connection type `aws` to Airflow's UI. Airflow discovers it through the package's entry point."""

from importlib.metadata import distributions
from typing import Any

_AWS_CONNECTION_TYPE = {
    "connection-type": "aws",
    "hook-class-name": "shardmill_airflow.s3_hook.S3ClientHook",
    "hook-name": "Amazon Web Services",
    "ui-field-behaviour": {
        "hidden-fields": ["host", "schema", "port"],
        "relabeling": {"login": "AWS Access Key ID", "password": "AWS Secret Access Key"},
        "placeholders": {"extra": '{"region_name": "eu-west-1"}'},
    },
}


def get_provider_info() -> dict[str, Any]:
    """Amazon's provider, which has many dependencies, defines the same type. If it is installed, its form is used."""
    has_amazon_provider = any(distributions(name="apache-airflow-providers-amazon"))
    return {
        "package-name": "shardmill",
        "name": "shardmill",
        "description": "Validated, tokenized, versioned datasets from language-model corpora.",
        "connection-types": [] if has_amazon_provider else [_AWS_CONNECTION_TYPE],
    }
