"""Runs the service on uvicorn."""

from __future__ import annotations

import asyncio
import socket
import ssl
from contextlib import suppress

import uvicorn
import uvloop

from ledger.errors import InputError
from ledger.limits import MAX_CONNECTIONS, MAX_UPLOAD_SECONDS, MAX_WAIT_SECONDS
from ledger.server.connections import Connections
from ledger.server.service.app import Service
from ledger.server.service.protocol import LimitedHttp
from ledger.util.files import storage_errors
from ledger.wire import is_loopback

_TICK_SECONDS = 0.1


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
        max_connections: int = MAX_CONNECTIONS,
        wait_seconds: float = MAX_WAIT_SECONDS,
    ) -> None:
        if not (tls or allow_plaintext or is_loopback(host)):
            raise InputError(
                f"on {host!r} tokens and text would cross the network unencrypted; give --tls-cert, "
                "or --allow-plaintext if a proxy or the network itself encrypts them"
            )
        certificate, key = tls or (None, None)
        config = uvicorn.Config(
            service,
            http="httptools",
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=MAX_UPLOAD_SECONDS,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InputError(f"{certificate} and its key cannot be used; both must be PEM ({error})") from None
        self._server = uvicorn.Server(config)
        self.connections = Connections(max_connections)
        self._wait_seconds = wait_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        is_ipv6 = ":" in host
        with storage_errors(f"listen on port {port} of {host}"):
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=config.backlog)
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if is_ipv6 else host}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        """Serve until `stop`, SIGINT or SIGTERM, and finish the requests that are under way."""
        with self._socket:
            uvloop.run(self._serve())

    async def _serve(self) -> None:
        """uvicorn gets no socket to listen on, since it would hide a connection until its TLS handshake is over."""
        self._socket.setblocking(False)
        loop, serving = asyncio.get_running_loop(), asyncio.create_task(self._server.serve([]))
        while not serving.done():
            if self._server.should_exit and self._socket.fileno() >= 0:
                loop.remove_reader(self._socket)
                self._socket.close()
            elif self._server.started and not self._server.should_exit:
                loop.add_reader(self._socket, self._accept)
            self.connections.cut_overdue()
            await asyncio.wait([serving], timeout=_TICK_SECONDS if self._server.started else _TICK_SECONDS / 20)
        serving.result()

    def _accept(self) -> None:
        """Take one connection in a turn of the loop, so that those which were cut are closed as fast."""
        try:
            peer, _ = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # no descriptor is free; the next tick tries again
            asyncio.get_running_loop().remove_reader(self._socket)
            return
        if self.connections.admit(peer, self._wait_seconds):
            self._tasks.add(task := asyncio.create_task(self._connect(peer)))
            task.add_done_callback(self._tasks.discard)
        else:
            peer.close()

    async def _connect(self, peer: socket.socket) -> None:
        server = self._server
        arguments = {"config": server.config, "server_state": server.server_state, "app_state": {}}
        protocol = LimitedHttp(peer, self.connections, self._wait_seconds, **arguments)
        with suppress(OSError):  # the handshake failed, or the peer has gone
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, peer, ssl=server.config.ssl)
            return
        self.connections.remove(peer)
        peer.close()

    def stop(self) -> None:
        self._server.should_exit = True
