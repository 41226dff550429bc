"""Bounds how many connections the service or a witness keeps, and how long it waits for a peer."""

from __future__ import annotations

import resource
import socket
import threading
from contextlib import suppress
from time import monotonic


class Connections:
    """A server's open sockets. Each is either being served, or waits for its peer until a deadline.

    To cut one is to shut it down. Whoever reads or writes it then meets its end, closes it and calls `remove`.
    """

    def __init__(self, most: int) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # A quarter of the process's descriptors is left for the store.
        self.most = most if files == resource.RLIM_INFINITY else min(most, files * 3 // 4)
        self._open: set[socket.socket] = set()
        self._deadlines: dict[socket.socket, float] = {}  # the longest wait comes first
        self._mutex = threading.Lock()

    def __len__(self) -> int:
        return len(self._open)

    def admit(self, peer: socket.socket, seconds: float) -> bool:
        """Add a new connection, in place of the one that has waited longest if need be. False if none waits."""
        with self._mutex:
            if len(self._open) >= self.most:
                if not self._deadlines:
                    return False
                self._cut(next(iter(self._deadlines)))
            self._open.add(peer)
            self._deadlines[peer] = monotonic() + seconds
            return True

    def wait_for(self, peer: socket.socket, seconds: float) -> None:
        with self._mutex:
            self._deadlines.pop(peer, None)
            if peer in self._open:
                self._deadlines[peer] = monotonic() + seconds

    def serve(self, peer: socket.socket) -> None:
        with self._mutex:
            self._deadlines.pop(peer, None)

    def remove(self, peer: socket.socket) -> None:
        with self._mutex:
            self._deadlines.pop(peer, None)
            self._open.discard(peer)

    def cut_overdue(self) -> None:
        now = monotonic()
        with self._mutex:
            for peer in [peer for peer, deadline in self._deadlines.items() if deadline <= now]:
                self._cut(peer)

    def _cut(self, peer: socket.socket) -> None:
        del self._deadlines[peer]
        self._open.remove(peer)
        with suppress(OSError):  # the peer has gone already
            peer.shutdown(socket.SHUT_RDWR)
