"""A stored ledger as the verifier reads it: bare leaves, nodes and bodies, with no use of the index of names."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

from ledger.errors import VerificationError
from ledger.limits import MiB
from ledger.store.address import open_backend
from ledger.store.backend import Backend
from ledger.store.bodies import LostBodies
from ledger.store.index import REMOVED, scan
from ledger.store.log import NUMBER_BYTES, Caches, Snapshot
from ledger.store.view import StoredView
from ledger.tlog.edge import WIDTH

_READ_AHEAD = 4 * MiB

T = TypeVar("T")


def retry_if_erased(backend: Backend, view: Callable[[], StoredView], check: Callable[[StoredView], T]) -> T:
    """Return `check(view())`. If it fails and bodies were removed meanwhile, run it again where none can be."""
    first = view()
    try:
        return check(first)
    except VerificationError:
        backend.refresh()
        if all(int.from_bytes(notice) < first.size for notice in scan(backend, REMOVED).values()):
            raise
    return backend.maintain(lambda: check(view()))


def _reopen(address: str, checkpoint: bytes) -> StoredSource:
    backend = open_backend(address, for_writing=False)
    backend.refresh()
    return StoredSource(address, Snapshot.load(backend, Caches(), checkpoint))


class StoredSource:
    """Implements `ledger.verify.audit.source.LogSource`."""

    may_withhold = False

    def __init__(self, address: str, snapshot: Snapshot) -> None:
        self._address = address
        self._snapshot = Snapshot(snapshot.reader, Caches(), snapshot.edge, snapshot.tail, snapshot.checkpoint)
        self.checkpoint = snapshot.checkpoint

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._address, self.checkpoint)

    def leaves(self, start: int, stop: int) -> list[bytes]:
        leaves: list[bytes] = []
        for number in range(start // WIDTH, (stop + WIDTH - 1) // WIDTH):
            leaves += self._snapshot.block(number).leaves
        return leaves[start % WIDTH : start % WIDTH + stop - start]

    def nodes(self, level: int, start: int, stop: int) -> bytes | None:
        return self._snapshot.edge.nodes(level, start, stop, self._snapshot.tile)

    def removed(self, start: int, stop: int) -> set[int]:
        found: dict[bytes, bytes] = {}
        for group in range(start >> 8, (stop + 255) >> 8):
            found |= scan(self._snapshot.reader, REMOVED + group.to_bytes(NUMBER_BYTES - 1))
        return {
            int.from_bytes(key[1:]) for key, notice in found.items() if int.from_bytes(notice) < self._snapshot.size
        }

    def bodies(self, start: int, stop: int) -> Iterator[bytes | None]:
        snapshot, removed = self._snapshot, self.removed(start, stop)
        limit = self._snapshot.body_end(stop - 1)
        held, held_from, held_to, ahead = b"", 0, 0, _READ_AHEAD
        for number in range(start // WIDTH, (stop + WIDTH - 1) // WIDTH):
            offsets, first = snapshot.block(number).offsets, number * WIDTH
            low = max(start, first)
            for index, (begin, end) in enumerate(pairwise(offsets[low - first : stop - first + 1]), low):
                if begin == end or index in removed:
                    yield None
                    continue
                if end > held_to:
                    held_from = begin
                    try:
                        held = snapshot.reader.read_bodies(begin, max(end, min(limit, begin + ahead)) - begin)
                    except VerificationError:  # go on body by body, so that the error falls on the right record
                        held, ahead = self._one_body(begin, end), 0
                    held_to = begin + len(held)
                yield held[begin - held_from : end - held_from]

    def _one_body(self, begin: int, end: int) -> bytes:
        try:
            return self._snapshot.reader.read_bodies(begin, end - begin)
        except LostBodies as lost:
            records = range(self._snapshot.size)
            lost_end = self._snapshot.body_end(records[-1]) if lost.end is None else lost.end
            first = bisect_right(records, lost.start, key=self._snapshot.body_end)
            last = min(records[-1], bisect_left(records, lost_end, key=self._snapshot.body_end))
            raise VerificationError(f"{lost}; this touches the bodies of records {first} to {last}") from None
