import pytest

from shardmill.sources import http
from shardmill.storage import retry
from tests.support.http_server import serve_http


@pytest.fixture
def server():
    with serve_http() as http_server:
        yield http_server


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Records the retry delays instead of sleeping."""
    recorded_delays = []
    monkeypatch.setattr(retry, "sleep_interruptibly", recorded_delays.append)
    return recorded_delays


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.5)
