"""Reading keys and bodies, in a transaction or outside one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ledger.store.backend import GroupOf, Places, Reader
from ledger.store.bodies import Stream
from ledger.store.postgres.connection import Connection, Row
from ledger.store.postgres.readahead import ReadAhead
from ledger.store.postgres.tables import PauseWriters, Tables

T = TypeVar("T")

GET_MANY = "SELECT key, value FROM ledger_keys WHERE key = ANY(%b::bytea[])"


class Reads:
    """Implements `Reader` over `_ask`."""

    def __init__(self, maintenance: Connection, pause_writers: PauseWriters) -> None:
        self.blobs = Tables(self._ask, maintenance, pause_writers)
        self._stream = Stream(self.blobs)

    def _ask(self, query: str, values: Sequence[object]) -> list[Row]:
        raise NotImplementedError

    def refresh(self) -> None:
        """Every query sees all that was committed before it."""

    def get(self, key: bytes) -> bytes | None:
        rows = self._ask("SELECT value FROM ledger_keys WHERE key = %b", (key,))
        return rows[0][0] if rows else None

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self._ask(GET_MANY, (list(keys),)))

    def scan(self, prefix: bytes, limit: int | None = None) -> dict[bytes, bytes]:
        stem = prefix.rstrip(b"\xff")
        beyond = stem[:-1] + bytes([stem[-1] + 1])
        query = "SELECT key, value FROM ledger_keys WHERE key >= %b AND key < %b"
        if limit is None:
            return dict(self._ask(query, (prefix, beyond)))
        return dict(self._ask(query + " ORDER BY key LIMIT %s", (prefix, beyond, limit)))  # the order keeps the index

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return ReadAhead(self, group_of)

    def read_bodies(self, offset: int, size: int) -> bytes:
        return self._from_stream(self._stream.read, offset, size)

    def read_some(self, offset: int, size: int) -> bytes:
        return self._from_stream(self._stream.read_some, offset, size)

    def read_scattered(self, places: Places) -> list[bytes]:
        return self._from_stream(self._stream.read_scattered, places)

    def _from_stream(self, read: Callable[..., T], *where: object) -> T:
        return read(*where)
