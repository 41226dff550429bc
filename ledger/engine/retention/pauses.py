"""Pauses in which writers get their turn beside a long task."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ledger.store.backend import GroupOf, Reader
from ledger.store.view import StoredView

_BETWEEN_COMMITS = 0.002  # seconds, since a lock that is taken again at once goes to no waiter
_LONGEST_READING = 0.001  # seconds; likewise for the GIL and the store's own locks, which a commit takes many times


def pause_between_commits() -> None:
    time.sleep(_BETWEEN_COMMITS)


def pausing(view: StoredView) -> StoredView:
    """Return the same log, read in such a way that a thread which records is not kept waiting."""
    return StoredView(view.origin, view.snapshot.through(_PausingReader(view.snapshot.reader)))


class _PausingReader:
    """Implements `Reader`."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._due = reader, 0.0
        self.refresh, self.read_bodies, self.read_scattered = reader.refresh, reader.read_bodies, reader.read_scattered

    def _pause(self) -> Reader:
        if time.monotonic() > self._due:
            time.sleep(0)
            self._due = time.monotonic() + _LONGEST_READING
        return self._reader

    def get(self, key: bytes) -> bytes | None:
        return self._pause().get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._pause().get_many(keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._pause().scan(prefix)

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return _PausingReader(self._reader.reading_ahead(group_of))
