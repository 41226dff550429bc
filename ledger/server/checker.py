"""Checks agents' signatures in a second process, so on another core and outside the write lock.

That takes about a quarter off the CPU time of a small request in the serving process, which is what bounds its rate.
A thread would do little: after each check it would wait for the GIL, which a busy event loop keeps. Nothing depends
on this process, since a signature that it has not vouched for is checked in the commit.

The service sends a line in hex for each request, and gets a byte back: "+" if all its signatures are valid.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ledger.tlog.keys import verify_ed25519

Claim = tuple[bytes, bytes, bytes]  # key, signature, message

_VALID, _INVALID = b"+-"
_TURN_BYTES = 8_192  # about sixteen requests: fewer wake the service more often, and more keep it waiting
# The child takes this very package, and nothing from the current folder.
_PROGRAM = "import sys; sys.path.insert(0, sys.argv[1]); from ledger.server.checker import answer; answer()"

_log = logging.getLogger("ledger.server")


class Checker(asyncio.Protocol):
    """The process starts on first use at the latest, and ends when its socket closes, also if the service is killed."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._starting: asyncio.Task[None] | None = None
        self._transport: asyncio.Transport | None = None
        self._waiting: deque[asyncio.Future[bool]] = deque()

    @property
    def is_ready(self) -> bool:
        return self._transport is not None

    async def vouches(self, claims: Sequence[Claim]) -> bool:
        """Tell whether all the signatures are known to be valid."""
        if self._transport is None:
            self.start()
            return False
        self._transport.write(" ".join([part.hex() for claim in claims for part in claim]).encode() + b"\n")
        verdict: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append(verdict)
        return await verdict

    def start(self) -> asyncio.Task[None]:
        self._starting = self._starting or asyncio.create_task(self._start())
        return self._starting

    async def _start(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[2])]
                self.process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
            ours.setblocking(False)
            loop = asyncio.get_running_loop()
            if await loop.sock_recv(ours, 1):
                self._transport, _ = await loop.create_unix_connection(lambda: self, sock=ours)
        except OSError as error:
            _log.warning("signatures are checked on one core, since a second process did not start: %s", error)

    def data_received(self, data: bytes) -> None:
        for byte in data:
            if not (verdict := self._waiting.popleft()).done():
                verdict.set_result(byte == _VALID)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.data_received(bytes([_INVALID]) * len(self._waiting))
        self._starting = None
        self.close()

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()
        if self.process is not None:
            self.process.kill()
            self.process.wait()


def answer() -> None:
    with suppress(ConnectionError), socket.socket(fileno=0) as service:
        service.sendall(b"\n")  # ready
        rest = bytearray()
        while received := service.recv(_TURN_BYTES):
            rest += received
            if b"\n" in received:
                *lines, rest = rest.split(b"\n")
                service.sendall(bytes(map(_verdict, lines)))


def _verdict(line: bytearray) -> int:
    parts = map(bytes.fromhex, line.decode().split())
    return _VALID if all(map(verify_ed25519, parts, parts, parts)) else _INVALID
