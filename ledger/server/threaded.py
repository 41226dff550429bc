"""The HTTP server of a witness and of a monitor: the standard library's, with the service's limits."""

from __future__ import annotations

import io
import logging
import re
import socket
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from ledger.errors import StorageError
from ledger.limits import MAX_HEAD_BYTES, MAX_WAIT_SECONDS
from ledger.server.connections import Connections

_TEXT = "text/plain; charset=utf-8"


class Handler(BaseHTTPRequestHandler):
    server: ThreadedServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self) -> bool:
        """Read the headers first, since the standard library would take a hundred times the limit."""
        stream, head = self.rfile, bytearray()
        room = MAX_HEAD_BYTES - len(self.raw_requestline)  # type: ignore[attr-defined]
        while len(head) <= room:
            head += (line := stream.readline(room + 1 - len(head)))
            if not line:
                self.close_connection = True
                return False
            if line in (b"\r\n", b"\n"):
                break
        if len(head) > room:
            self.requestline, self.request_version = "", self.protocol_version
            self.reply(431, b"the request line and headers are too long\n", close=True)
            return False
        self.rfile = io.BytesIO(head)
        try:
            return super().parse_request()
        finally:
            self.rfile = stream

    def read_body(self, path: str, limit: int) -> bytes | None:
        """Return the body of a POST to `path`, or refuse the request and return None."""
        length = self.headers.get("Content-Length", "")
        if self.path != path:
            self.reply(404, f"the only call is {path}\n".encode(), close=True)
        elif not re.fullmatch("[0-9]{1,18}", length) or "Transfer-Encoding" in self.headers:
            self.reply(411, b"the request needs a Content-Length\n", close=True)
        elif int(length) > limit:
            self.reply(413, b"the request is too long\n", close=True)
        else:
            body = self.rfile.read(int(length))
            self.server.connections.serve(self.connection)
            return body
        return None

    def reply(self, status: int, body: bytes, content_type: str = _TEXT, *, close: bool = False) -> None:
        self.server.connections.wait_for(self.connection, self.server.wait_seconds)  # to read it, and to ask again
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        if close:  # what is left of the request would be read as the next one
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ThreadedServer(ThreadingTCPServer):
    """Listens once it is made. Call `serve_forever`, or use it with `with` to serve on a thread.

    `release` closes what it serves, also if it cannot listen.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1_024
    wait_seconds: float = MAX_WAIT_SECONDS
    logger: logging.Logger

    def __init__(self, handler: type[Handler], host: str, port: int, most: int, release: Callable[[], None]) -> None:
        self._release = release
        self.connections = Connections(most)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), handler)
        except (OSError, TypeError) as error:  # the second is for a host name that cannot be encoded
            release()
            raise StorageError(f"could not listen on {host} port {port}: {error}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.connections.admit(request, self.wait_seconds)

    def service_actions(self) -> None:
        self.connections.cut_overdue()

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # which any stranger could fill the log with
            self.logger.warning("a request from %s failed: %r", client_address[0], sys.exception())

    def close(self) -> None:
        """Stop listening, and let go of the folder."""
        self.server_close()
        self._release()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], name=self.logger.name, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.close()
