"""Checks agents' signatures in a second process while their requests wait for the commit.

A thread gains nothing: after each check it waits for the GIL, which a busy event loop keeps. The service sends
signatures' leaves, a line each, and the process sends back those that are valid. Nobody waits for it, and a lost or
broken line does no harm, since the commit checks every signature whose very leaf has not come back.
"""

from __future__ import annotations

import logging
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from ledger.errors import InputError
from ledger.records.codec import decode
from ledger.records.kinds.signing import AgentSignature
from ledger.util.processes import start_module

_SENT_TOGETHER = 8  # fewer cost more system calls, and more are not back in time
_KEPT = 4_096
_READ_BYTES = 65_536


class Checker:
    """The process starts on first use. It ends when its socket closes, and so also if the service is killed."""

    def __init__(self, origin: str) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._origin = origin
        self._socket: socket.socket | None = None
        self._unsent: list[bytes] = []
        self._valid: set[bytes] = set()
        self._unfinished = b""  # the start of a line

    def offer(self, leaves: Iterable[bytes]) -> None:
        """Have the leaves of signatures checked, if the process can take them. Only the event loop calls this."""
        self._unsent += leaves
        if len(self._unsent) >= _SENT_TOGETHER:
            lines, self._unsent = b"\n".join([*self._unsent, b""]), []
            with suppress(OSError):  # it is behind, or gone
                (self._socket or self._start()).send(lines)

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._socket = ours
        with theirs:
            try:
                self.process = start_module(__name__, self._origin, stdin=theirs.fileno(), start_new_session=True)
            except OSError as error:
                logging.getLogger("ledger.server").warning("signatures are checked on one core: %s", error)
        return ours

    def __contains__(self, leaf: object) -> bool:
        """Tell whether this leaf is known to be a valid signature. Only the holder of the write lock asks."""
        if leaf not in self._valid and self._socket:
            if len(self._valid) > _KEPT:
                self._valid.clear()
            with suppress(OSError):  # nothing more has come
                *lines, self._unfinished = (self._unfinished + self._socket.recv(_READ_BYTES)).split(b"\n")
                self._valid.update(lines)
        return leaf in self._valid

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        if self.process:
            self.process.kill()
            self.process.wait()


def _return_valid(origin: str) -> None:
    with suppress(ConnectionError), socket.socket(fileno=0) as service:
        for line in service.makefile("rb"):
            with suppress(InputError):
                if type(record := decode(line)) is AgentSignature:
                    record.check_signature(origin)
                    service.sendall(line)


if __name__ == "__main__":
    _return_valid(sys.argv[1])
