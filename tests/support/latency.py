"""A relay that delays each HTTP request, as the network to a storage account does, and records the requests."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.parse import urlsplit

from tests.support.outage import Relay

_REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|DELETE) (/\S*) HTTP/1\.1\r\n")


class LatencyRelay(Relay):
    """A request is in flight until its response starts."""

    def __init__(self, upstream_port, delay_seconds):
        self._delay_seconds, self._lock, self._start_times = delay_seconds, threading.Lock(), {}
        self.reset_counts()
        super().__init__(upstream_port)

    def reset_counts(self):
        #: Each request's method and target.
        self.requests = []
        self.peak_in_flight, self.total_seconds_in_flight = 0, 0.0

    def _forward_requests(self, client, upstream):
        with suppress(OSError), upstream:
            while data := client.recv(1 << 16):
                if client not in self._start_times and (match := _REQUEST_LINE.match(data)):
                    with self._lock:
                        self.requests.append((match[1].decode(), match[2].decode()))
                        self._start_times[client] = time.perf_counter()
                        self.peak_in_flight = max(self.peak_in_flight, len(self._start_times))
                    time.sleep(self._delay_seconds)
                upstream.sendall(data)

    def _forward_responses(self, client, upstream):
        with suppress(OSError), client:
            while data := upstream.recv(1 << 16):
                with self._lock:
                    if start_time := self._start_times.pop(client, None):
                        self.total_seconds_in_flight += time.perf_counter() - start_time
                client.sendall(data)


@contextmanager
def delay_azurite(azurite, delay_seconds):
    """Yields the relay, and the connection string that goes through it."""
    port = urlsplit(azurite.url).port
    relay = LatencyRelay(port, delay_seconds)
    try:
        yield relay, replace(azurite, url=azurite.url.replace(f":{port}/", f":{relay.port}/")).connection_string
    finally:
        relay.close()
