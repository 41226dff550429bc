"""One connection of the service, with the limits that uvicorn lacks: on a head, on waiting, and on pipelining."""

from __future__ import annotations

import asyncio
import socket
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ledger.limits import MAX_HEAD_BYTES, MAX_IDLE_SECONDS
from ledger.server.connections import Connections
from ledger.server.service.intake import HAS_ARRIVED

_GATHERED_BYTES = 65_536
_REASON = b'{"error":"the request line and headers have more than %d bytes"}' % MAX_HEAD_BYTES
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(_REASON), _REASON)
)


class _Gathering:
    """Stands in for a transport, and sends an answer's head and body together, at the end of the loop's turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._parts: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        self._parts.append(data)
        if len(data) > _GATHERED_BYTES:  # now, so that a peer that does not read holds up the next piece
            self._flush()
        elif len(self._parts) == 1:
            self._call_soon(self._flush)

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if parts and not self.is_closing():
            self._transport.writelines(parts)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class LimitedHttp(HttpToolsProtocol):
    """Tells `Connections` whenever it is the peer's turn, which may last `seconds`. `Intake` times a body's upload."""

    def __init__(self, peer: socket.socket, connections: Connections, seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._peer, self._connections, self._seconds = peer, connections, seconds
        self._allowance = MAX_HEAD_BYTES  # until a head ends or content comes, so it covers chunks' trailers too
        self._is_idle = False
        self._is_pipelined = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Gathering(transport))

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle = False
            self._connections.wait_for(self._peer, self._seconds)
        rest: Any = memoryview(data)
        while rest and not self._is_pipelined and not self.transport.is_closing():
            part, rest = rest[: self._allowance], rest[self._allowance :]
            self._allowance -= len(part)
            super().data_received(part)
            if not self._allowance:
                self.transport.write(_TOO_LARGE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._allowance = MAX_HEAD_BYTES
        if self.cycle and not self.cycle.response_complete:
            # uvicorn would queue such requests without bound. The peer sends them again (RFC 9112 section 9.3.2).
            self._is_pipelined, self.cycle.keep_alive = True, False
        else:
            self._connections.serve(self._peer)
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._allowance = MAX_HEAD_BYTES
        if not self._is_pipelined:
            super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.scope["state"][HAS_ARRIVED] = True

    def pause_writing(self) -> None:
        super().pause_writing()
        self._connections.wait_for(self._peer, self._seconds)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.cycle and not self.cycle.response_complete:
            self._connections.serve(self._peer)

    def on_response_complete(self) -> None:
        """In place of uvicorn's, which would set a timer for each request."""
        self.flow.resume_reading()
        self._is_idle = True
        self._connections.wait_for(self._peer, MAX_IDLE_SECONDS)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._connections.remove(self._peer)
