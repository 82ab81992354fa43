"""The catalog under a path prefix, on a store in Azurite, without a scheduler."""

import uuid

import pytest

from tests.catalog.corpora import CatalogData
from tests.support.api_server import run_api_server
from tests.support.browser import open_logged_in_page


@pytest.fixture(scope="module")
def data(tmp_path_factory, azurite):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
        yield CatalogData(tmp_path_factory.mktemp("catalog"), azurite.service.create_container(f"c{uuid.uuid4().hex}"))


@pytest.fixture(scope="module")
def server(data, azurite, create_airflow_home):
    """It has the store's credential only as a connection."""
    env = {"AZURE_STORAGE_CONNECTION_STRING": "", "AIRFLOW_CONN_WASB_DEFAULT": azurite.airflow_connection}
    with run_api_server(create_airflow_home(), SHARDMILL_CORPORA=str(data.directory), **env) as server:
        yield server


@pytest.fixture(scope="module")
def page(server):
    with open_logged_in_page(server.url, server.password) as page:
        yield page


@pytest.fixture(scope="module")
def pile(data):
    return data.build_pile()


@pytest.fixture(scope="module")
def forum(data):
    return data.build_forum()
