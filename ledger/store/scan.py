"""Views for reading many records once, in log order."""

from __future__ import annotations

from collections.abc import Iterator

from ledger.errors import VerificationError
from ledger.records.view import Entry
from ledger.store.backend import Backend, GroupOf, Reader
from ledger.store.bodies import Stream
from ledger.store.log import Snapshot
from ledger.store.source import StoredSource
from ledger.store.view import StoredView

_WINDOW = 1024  # records


class ScanView(StoredView):
    """Reads bodies in bulk, by the audit's own code, and keeps no more in memory as it goes on."""

    def __init__(self, origin: str, snapshot: Snapshot) -> None:
        super().__init__(origin, snapshot)
        self._source = StoredSource("", snapshot)
        self._window = -1
        self._removed: set[int] = set()
        self._bodies: Iterator[bytes | None] = iter(())
        self._unread = range(0)

    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        for entry in super().entries(start, stop):
            if entry.index % _WINDOW == 0:
                self.looked_up.clear()
            yield entry

    def removal(self, index: int) -> Entry | None:
        if index // _WINDOW != self._window:
            self._window = index // _WINDOW
            self._removed = self._source.removed(self._window * _WINDOW, (self._window + 1) * _WINDOW)
        return super().removal(index) if index in self._removed else None

    def stored_body(self, entry: Entry) -> bytes | None:
        index = entry.index
        if index not in self._unread:
            self._unread = range(index, min(self.size, index + _WINDOW))
            self._bodies = self._source.bodies(index, self._unread.stop)
        unread, self._unread = self._unread, range(0)  # an error ends the iterator
        try:
            for _ in range(unread.start, index + 1):
                stored = next(self._bodies)
        except VerificationError as error:
            raise VerificationError(f"the body of {entry} cannot be read: {error}") from None
        self._unread = range(index + 1, unread.stop)
        return super().stored_body(entry) if stored is None else stored  # a ledger withholds nothing


class _SegmentReader:
    """Implements `Reader`."""

    def __init__(self, keys: Reader, segments: Stream) -> None:
        self.refresh, self.get, self.get_many, self.scan = keys.refresh, keys.get, keys.get_many, keys.scan
        self.read_bodies, self.read_scattered = segments.read, segments.read_scattered
        self._keys, self._segments = keys, segments

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return _SegmentReader(self._keys.reading_ahead(group_of), self._segments)


def through_segments(backend: Backend, snapshot: Snapshot) -> Snapshot:
    """Return the same log as it will be read once the packs are gone."""
    return snapshot.through(_SegmentReader(backend, Stream(backend.blobs, ["segment"])))
