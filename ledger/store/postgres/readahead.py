"""Reading in bulk for a view that asks for one record after another, where each question is a round trip."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple, Protocol

from ledger.limits import MiB
from ledger.store.backend import GroupOf, Places, Reader

LEASE_SECONDS = 0.1  # text that was read ahead is given out no longer than this, and an erasure waits as long

_TRIES = {4**power for power in range(1, 12)}  # after so many questions about a group, try to read it whole
_KEYS_PER_TRIP = 128  # about as many as cost one round trip, so a group too large to read wastes little
_HELD_KEYS = 1_000_000
_NEAR = 64 * 1024


class BulkReader(Reader, Protocol):
    def scan(self, prefix: bytes, limit: int | None = None) -> dict[bytes, bytes]: ...

    def read_some(self, offset: int, size: int) -> bytes:
        """As `read_bodies`, but it stops at the end of a container or a frame."""


class _Group(NamedTuple):
    items: dict[bytes, bytes]
    keys: list[bytes]  # in order


class _Text(NamedTuple):
    start: int = 0
    data: bytes = b""
    until: float = 0


class ReadAhead:
    """Implements `Reader`. Threads may share it, since what it holds is replaced and never changed."""

    def __init__(self, reader: BulkReader, group_of: GroupOf) -> None:
        self._reader = reader
        self._group_of = group_of
        self._questions: Counter[bytes] = Counter()
        self._groups: dict[bytes, _Group] = {}
        self._held = 0
        self._text = _Text()

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return self._reader.reading_ahead(group_of)

    def refresh(self) -> None:
        self._questions, self._groups, self._held, self._text = Counter(), {}, 0, _Text()

    def _group(self, key: bytes) -> _Group | None:
        prefix = self._group_of(key)
        if prefix is None:
            return None
        if prefix not in self._groups:
            if self._held + len(self._questions) > _HELD_KEYS:
                self.refresh()
            count = self._questions[prefix] = self._questions[prefix] + 1
            if count in _TRIES:
                limit = min(count * _KEYS_PER_TRIP, _HELD_KEYS)
                items = self._reader.scan(prefix, limit)
                if len(items) < limit:
                    self._groups[prefix] = _Group(items, sorted(items))
                    self._held += len(items)
        return self._groups.get(prefix)

    def get(self, key: bytes) -> bytes | None:
        group = self._group(key)
        return group.items.get(key) if group else self._reader.get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._reader.get_many(keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        if not (group := self._group(prefix)):
            return self._reader.scan(prefix)
        first = bisect_left(group.keys, prefix)
        stop = bisect_left(group.keys, True, first, key=lambda key: not key.startswith(prefix))
        return {key: group.items[key] for key in group.keys[first:stop]}

    def read_scattered(self, places: Places) -> list[bytes]:
        return self._reader.read_scattered(places)

    def read_bodies(self, offset: int, size: int) -> bytes:
        text, now = self._text, monotonic()
        within = offset - text.start
        if within < 0 or within + size > len(text.data) or now >= text.until:
            is_near = text.data and 0 <= within <= len(text.data) + _NEAR
            ahead = min(max(4 * within, _NEAR), MiB) if is_near else 0
            data = self._reader.read_some(offset, size + ahead) if size else b""
            if len(data) < size or size > MiB:
                return data[:size] + self._reader.read_bodies(offset + len(data), max(0, size - len(data)))
            text, within = _Text(offset, data, now + LEASE_SECONDS), 0
            self._text = text
        return text.data[within : within + size]
