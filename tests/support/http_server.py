"""An HTTP file server on loopback, with fault injection."""

import re
import threading
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes = b""
    #: The number of reply body bytes that were sent.
    sent_bytes: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def range(self):
        return self.headers.get("range")

    @property
    def is_read(self):
        """Whether this requests content, as opposed to metadata."""
        return self.method == "GET" and self.range != "bytes=0-0"


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    #: The file that `body` is a range of, and the range's offset.
    file_content: bytes = b""
    start: int = 0
    #: How the end of the body is signalled: length, chunked or close.
    framing: str = "length"
    #: The number of bytes to send before shutdown_event the connection, or before stalling.
    max_body_bytes: int | None = None
    is_stalled: bool = False

    def set_range(self, start, stop):
        stop = min(stop, len(self.file_content))
        self.status, self.body, self.start = 206, self.file_content[start:stop], start
        self.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(self.file_content)}"


def make_file_reply(request, data):
    reply = Reply(200, data, {"ETag": f'"{zlib.crc32(data)}"'}, data)
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", request.range or ""):
        if int(match[1]) >= len(data):
            return Reply(416, headers={**reply.headers, "Content-Range": f"bytes */{len(data)}"})
        reply.set_range(int(match[1]), int(match[2] or len(data)) + 1)
    return reply


class HttpServer:
    """`permanent_faults` modify every Reply. Each fault in `script` modifies the Reply to one read, in order."""

    def __init__(self):
        self.files, self.permanent_faults, self.script, self.requests = {}, [], deque(), []
        self.url = ""
        self.shutdown_event = threading.Event()

    def add_file(self, name, data):
        self.files[f"/{name}"] = data
        return f"{self.url}/{quote(name)}"

    def handle_request(self, request):
        return make_file_reply(request, self.files[request.path]) if request.path in self.files else Reply(404)

    def pop_scripted_faults(self, request):
        with suppress(IndexError):
            return [self.script.popleft()] if request.is_read else []
        return []

    @property
    def reads(self):
        return [request for request in self.requests if request.is_read]

    @property
    def sent_bytes(self):
        return sum(request.sent_bytes for request in self.reads)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def serve_request(self):
        server, headers = self.server.application, {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        server.requests.append(request)
        reply = server.handle_request(request)
        for fault in [*server.permanent_faults, *server.pop_scripted_faults(request)]:
            fault(reply)
        self.send_response(reply.status)
        framing_headers = {
            "length": {"Content-Length": len(reply.body)},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {"Connection": "close"},
        }
        for name, value in {**framing_headers[reply.framing], **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.send_body(request, reply)

    def send_body(self, request, reply):
        body, is_chunked = reply.body[: reply.max_body_bytes], reply.framing == "chunked"
        for offset in range(0, len(body), 1 << 16):
            chunk = body[offset : offset + (1 << 16)]
            request.sent_bytes += len(chunk)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if len(body) < len(reply.body):
            if reply.is_stalled:
                self.server.application.shutdown_event.wait()
            self.close_connection = True
        elif is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = serve_request

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http(server=None, tls_context=None):
    server = server or HttpServer()
    listener = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    listener.application = server
    listener.socket.listen(64)
    if tls_context:
        listener.socket = tls_context.wrap_socket(listener.socket, server_side=True)
    server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{listener.server_port}"
    threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown_event.set()
        listener.shutdown()
        listener.server_close()
