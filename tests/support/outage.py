"""A TCP relay on loopback that simulates outages of the server behind it."""

import socket
import struct
import threading
from contextlib import suppress

_UNAVAILABLE_RESPONSE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay:
    """`fault` is None, "refused", "unavailable" (503), or "reset" (during each response body)."""

    def __init__(self, upstream_port):
        self.port, self.fault = 0, None
        self._upstream_port, self._sockets = upstream_port, []
        self._start_listener()

    def set_fault(self, fault):
        previous_fault, self.fault = self.fault, fault
        if fault == "refused" and previous_fault != "refused":
            self.close()
        elif previous_fault == "refused" and fault != "refused":
            self._start_listener()

    def close(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _start_listener(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept_connections, args=(listener,), daemon=True).start()

    def _accept_connections(self, listener):
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                upstream = socket.create_connection(("127.0.0.1", self._upstream_port))
                self._sockets += [client, upstream]
                for connection in (client, upstream):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for forward in (self._forward_requests, self._forward_responses):
                    threading.Thread(target=forward, args=(client, upstream), daemon=True).start()

    def _forward_requests(self, client, upstream):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                if self.fault == "unavailable":
                    client.sendall(_UNAVAILABLE_RESPONSE)
                else:
                    upstream.sendall(data)

    def _forward_responses(self, client, upstream):
        with suppress(OSError), client:
            while data := upstream.recv(1 << 16):
                if self.fault == "reset" and not (data.startswith(b"HTTP/") and data.endswith(b"\r\n\r\n")):
                    client.sendall(data[:-3])
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    break
                client.sendall(data)
            client.shutdown(socket.SHUT_RD)
