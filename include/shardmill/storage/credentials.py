"""Credentials from environment variables. In Airflow, a subclass reads connections."""

import os
import threading
from typing import Any, Protocol, Self


def get_credential_variable(name: str) -> str:
    """Docker's --env-file keeps quotes."""
    return os.environ.get(name, "").strip("\"' \r\n")


class Login(Protocol):
    """The credential type of a storage backend."""

    @classmethod
    def from_environment(cls) -> Self: ...

    def create_client(self, account: str | None = None) -> Any: ...


class Credentials:
    def __init__(self) -> None:
        self._clients: dict[tuple[type[Login], str | None, str | None], Any] = {}
        self._lock = threading.Lock()

    def load_login(self, login_type: type[Login], conn_id: str | None) -> Login:
        return login_type.from_environment()

    def get_hub_token(self, conn_id: str | None) -> str | None:
        from huggingface_hub import get_token

        return get_token()

    def get_client(self, login_type: type[Login], conn_id: str | None, account: str | None) -> Any:
        """Return the cached client for `account`, which defaults to the login's own."""
        with self._lock:
            if (key := (login_type, conn_id, account)) not in self._clients:
                self._clients[key] = self.load_login(login_type, conn_id).create_client(account)
            return self._clients[key]
