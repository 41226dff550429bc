"""Serves the viewer's pages on loopback, to whoever has its token. It uses nothing that Windows lacks."""

import os
import secrets
import socketserver
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from ledger.errors import InputError, LedgerError, NotFoundError, StorageError, VerificationError
from ledger.lineage.queries import Queries
from ledger.report.document import changed
from ledger.report.viewer import Query, Viewer
from ledger.verified.result import Verified

_HEADERS = {
    "Cache-Control": "no-store",  # or a text would outlive its erasure on the reader's disk
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page has the rest
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HTML = {"Content-Type": "text/html; charset=utf-8"}


class Viewed(NamedTuple):
    """How to read a source, verifying it if it has a key; its size now, if it can grow; and the proof of a run."""

    read: Callable[[], Queries]
    size: Callable[[], int] | None
    prove: Callable[[Queries, str], bytes]


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: dict[str, str] = {"Content-Type": "text/plain; charset=utf-8"}  # noqa: RUF012


class ViewServer(socketserver.ThreadingTCPServer):
    """`url` is the address to open. Raises what reading the source raises, or StorageError if the port is taken."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would let another program take the port

    def __init__(self, viewed: Viewed, port: int = 0) -> None:
        self._viewed = viewed
        self._token = secrets.token_urlsafe(24)
        self._viewer = Viewer(viewed.read(), self._token)
        self._refused: str | None = None
        self._has_failed_afresh = False  # then no new record explains the failure
        self._lock = threading.Lock()  # the caches of a view are for one thread
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise StorageError(f"cannot listen on port {port}: {error.strerror}") from None
        port = self.server_address[1]
        self._hosts = {f"{host}:{port}".removesuffix(":80") for host in ("127.0.0.1", "localhost")}
        self.url = f"http://127.0.0.1:{port}{self._viewer.address()}"

    @property
    def source(self) -> Queries:
        return self._viewer.source

    def reply(self, hosts: list[str], target: str) -> Reply:
        # Another site can make its own name lead here, and its scripts could then read the answers.
        if len(hosts) != 1 or hosts[0].lower() not in self._hosts:
            return Reply(HTTPStatus.FORBIDDEN, b"The viewer answers only at 127.0.0.1 and localhost.\n")
        path, _, asked = target.partition("?")
        query = dict(parse_qsl(asked))
        if not secrets.compare_digest(query.pop("token", "").encode(), self._token.encode()):
            return Reply(HTTPStatus.FORBIDDEN, b"Open the address that `ledger view` printed, with its token.\n")
        if path != "/":
            return Reply(HTTPStatus.NOT_FOUND, b"There is no such page.\n")
        with self._lock:
            try:
                return self._answer(query)
            except InputError as error:
                status = HTTPStatus.NOT_FOUND if isinstance(error, NotFoundError) else HTTPStatus.BAD_REQUEST
                return Reply(status, self._viewer.error(query, error), _HTML)
            except VerificationError as error:
                # No page may say "Verified" again until the source has passed once more.
                self._refused = str(error) if isinstance(self.source, Verified) else None
                self._has_failed_afresh |= "verify" in query
                has_grown = not self._has_failed_afresh and self._has_grown()
                return Reply(HTTPStatus.CONFLICT, changed(error, self._viewer.address(verify=1), has_grown), _HTML)
            except (LedgerError, OSError) as error:
                return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"The source cannot be read: {error}.\n".encode())

    def _has_grown(self) -> bool:
        with suppress(LedgerError, OSError):
            if self._viewed.size and isinstance(self.source, Verified):
                return self._viewed.size() > self.source.checkpoint.size
        return False

    def _answer(self, query: Query) -> Reply:
        viewed, viewer = self._viewed, self._viewer
        if "size" in query:
            return Reply(HTTPStatus.OK, b"%d" % viewed.size() if viewed.size else b"")
        if "verify" in query:
            self._viewer, self._refused = Viewer(viewed.read(), self._token), None
            self._has_failed_afresh = False
            return Reply(HTTPStatus.SEE_OTHER, b"", {"Location": viewer.address()})
        if self._refused:
            raise VerificationError(self._refused)
        if run := query.get("proof"):
            saved = f"attachment; filename*=UTF-8''{quote(run, safe='')}.proof"
            headers = {"Content-Type": "application/octet-stream", "Content-Disposition": saved}
            return Reply(HTTPStatus.OK, viewed.prove(viewer.source, run), headers)
        return Reply(HTTPStatus.OK, viewer.page(query), _HTML)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # the reader went on to another page
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer
    timeout = 30

    def do_GET(self) -> None:
        status, body, headers = self.server.reply(self.headers.get_all("Host", []), self.path)
        self.send_response(status)
        for header, value in {**_HEADERS, **headers, "Content-Length": str(len(body))}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body)

    def __getattr__(self, method: str) -> Callable[[], None]:
        if not method.startswith("do_"):
            raise AttributeError(method)
        return lambda: self.send_error(HTTPStatus.METHOD_NOT_ALLOWED, "The viewer only reads")

    def log_message(self, format: str, *args: Any) -> None:
        """Addresses hold the token and what was searched for."""
