"""Runs the service on uvicorn."""

from __future__ import annotations

import asyncio
import socket
import ssl
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ledger.errors import InputError
from ledger.limits import MAX_UPLOAD_SECONDS
from ledger.server.app import Service
from ledger.server.gathering import Gathering
from ledger.util.files import storage_errors
from ledger.wire import is_loopback

_IDLE_SECONDS = 75  # longer than common proxies keep an idle connection, so that they close it first


class _Http(HttpToolsProtocol):
    """Sends an answer's head and body in one packet."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, Gathering(transport)))


class Listener:
    """Takes connections from its making on, and answers them in `run`. `tls` is a certificate's and a key's file."""

    def __init__(
        self,
        service: Service,
        host: str,
        port: int,
        tls: tuple[str, str | None] | None = None,
        *,
        allow_plaintext: bool = False,
    ) -> None:
        if not (tls or allow_plaintext or is_loopback(host)):
            raise InputError(
                f"on {host!r} tokens and text would cross the network unencrypted; give --tls-cert, "
                "or --allow-plaintext if a proxy or the network itself encrypts them"
            )
        certificate, key = tls or (None, None)
        config = uvicorn.Config(
            service,
            loop="uvloop",
            http=_Http,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=MAX_UPLOAD_SECONDS,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InputError(f"{certificate} and its key cannot be used; both must be PEM ({error})") from None
        self._server = uvicorn.Server(config)
        is_ipv6 = ":" in host
        with storage_errors(f"listen on port {port} of {host}"):
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=config.backlog)
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if is_ipv6 else host}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        """Serve until `stop`, SIGINT or SIGTERM, and finish the requests that are under way."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
