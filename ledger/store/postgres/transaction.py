"""A write to PostgreSQL. A small one takes three round trips.

The first takes the lock, and reads the head and the keys that the caller named. Other keys are remembered from this
process's last write, if the head shows that nobody has committed since. The second sends all changes, up to the COPY of
the text. The third sends that text, after which the server commits and frees the lock.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import psycopg

from ledger.errors import StorageError
from ledger.limits import MiB
from ledger.store.backend import Container, GroupOf, Reader
from ledger.store.local import packs
from ledger.store.log import CHECKPOINT_KEY
from ledger.store.postgres.connection import Connection, Row
from ledger.store.postgres.reads import GET_MANY, Reads
from ledger.store.postgres.tables import PauseWriters, copy_data, copy_into, new_table, registration, write_rows

_UPSERT = "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
PUT = f"INSERT INTO ledger_keys SELECT * FROM unnest(%b::bytea[], %b::bytea[]) {_UPSERT}"
HELD_ITEMS = 8_192

# An advisory lock, keyed by the table's id so that ledgers in one database do not wait for each other.
_LOCK = "('ledger_head'::regclass::oid::int, 1)"
_UNLOCK = f"SELECT pg_advisory_unlock{_LOCK}"
POOLER = "connect to PostgreSQL directly or through a session pooler, since a transaction pooler breaks the write lock"
_INLINE_ITEMS = 256  # more keys, or more bytes, cost less as parameters in a round trip of their own
_INLINE_BYTES = 65_536
_REMEMBERED_KEYS = 4_096

Known = dict[bytes, bytes | None]  # None for a key that does not exist


def _literal(value: bytes) -> str:
    return f"decode('{value.hex()}', 'hex')"


class PostgresTransaction(Reads):
    """Implements `Transaction`. Send `opening()`, give its rows to `open`, and at the end send `closing()`."""

    def __init__(self, connection: Connection, pause_writers: PauseWriters, wanted: Sequence[bytes] | None) -> None:
        super().__init__(connection, pause_writers)
        self.known: Known = {}  # as committed
        self.commits = -1
        self.is_confirmed = False  # a synchronous standby, if there is one, has all that is known
        self._connection = connection
        self._wanted = [CHECKPOINT_KEY, *dict.fromkeys(wanted or ())][:_INLINE_ITEMS]
        self._unlocks_at_commit = wanted is not None
        self._is_open = True
        self._items: dict[bytes, bytes] = {}  # not yet sent
        self._bodies = b""  # likewise
        self._has_sent = False  # so that a read may show what is not committed

    def opening(self) -> str:
        own = self._connection.is_own_session
        return f"""BEGIN; SELECT pg_advisory_lock{_LOCK} WHERE {own};
            SELECT key, value, commits, pack_start, stream_end, number, current_setting('synchronous_standby_names')
            FROM ledger_head LEFT JOIN ledger_containers ON start = pack_start AND form = 'pack'
            LEFT JOIN ledger_keys ON key IN ({", ".join(map(_literal, self._wanted))}) WHERE {own}"""

    def open(self, rows: list[Row], last: PostgresTransaction | None) -> None:
        """`last` is this process's previous write, if it ended normally."""
        if not rows:
            raise StorageError(POOLER)
        self.commits, self._pack_start, self._end, self._table, standbys = rows[0][2:]  # the table is the open pack's
        found = {key: value for key, value, *_ in rows}
        self.is_confirmed = not standbys
        # The checkpoint tells a restored database with as many commits from the one that was written.
        if last and (last.commits, last.known.get(CHECKPOINT_KEY)) == (self.commits, found.get(CHECKPOINT_KEY)):
            self.is_confirmed = self.is_confirmed or last.is_confirmed
            if len(last.known) < _REMEMBERED_KEYS:
                self.known = last.known
        self.known.update({key: found.get(key) for key in self._wanted})

    def closing(self) -> str:
        return f"ROLLBACK; {_UNLOCK}" if self._is_open else ""

    def confirm(self) -> None:
        """A commit whose wait for the synchronous standby was cut short is visible, so wait with an empty one."""
        if not self.is_confirmed:
            self._connection.run("ROLLBACK; BEGIN; UPDATE ledger_head SET commits = commits; COMMIT AND CHAIN")
            self.is_confirmed = True

    def _ask(self, query: str, values: Sequence[object]) -> list[Row]:
        self._send_bodies()
        self._send_items()
        return self._connection.run(query, values)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        known, items = self.known, self._items
        found: Known = {key: items.get(key, known.get(key)) for key in keys}
        if missing := [key for key in keys if key not in known and key not in items]:
            found.update(self._connection.run(GET_MANY, (missing,)))
            if not self._has_sent and len(missing) <= _INLINE_ITEMS:
                known.update({key: found[key] for key in missing})
        return {key: value for key, value in found.items() if value is not None}

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return super().reading_ahead(lambda key: None if key in self.known else group_of(key))

    def _send_items(self) -> None:
        if self._items:
            self._has_sent = True
            for key in self._items.keys() & self.known.keys():
                del self.known[key]
            self._connection.run(PUT, (list(self._items), list(self._items.values())))
            self._items = {}

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        self._items.update(items)
        if len(self._items) >= HELD_ITEMS:
            self._send_items()

    def _registration(self) -> str:
        return registration(Container(self._pack_start, "pack"), self._table, self._end - self._pack_start)

    def _send_bodies(self) -> None:
        if self._bodies:
            write_rows(self._connection, self._table, self._end - self._pack_start - len(self._bodies), self._bodies)
            self._connection.run(self._registration())
            self._bodies = b""

    def append_bodies(self, data: bytes) -> int:
        offset: int = self._end
        if data:
            self._table = self._table or new_table(self._connection)
            self._bodies += data
            self._end += len(data)
            if self._end - self._pack_start >= packs.PACK_BYTES:
                self.close_pack()
            elif len(self._bodies) > MiB:
                self._send_bodies()
        return offset

    def close_pack(self, at: int | None = None) -> None:
        self._send_bodies()
        self._pack_start = self._end = self._end if at is None else at
        self._table = None

    def commit(self) -> None:
        if len(self._items) > _INLINE_ITEMS or sum(map(len, self._items.values())) > _INLINE_BYTES:
            self._send_items()
        # The count is a second guard against a fork. If it has changed, the null breaks the column's constraint.
        statements = [
            f"""UPDATE ledger_head SET commits = CASE commits WHEN {self.commits} THEN commits + 1 END,
            pack_start = {self._pack_start}, stream_end = {self._end}"""
        ]
        if self._items:
            rows = ", ".join(f"({_literal(key)}, {_literal(value)})" for key, value in self._items.items())
            statements.append(f"INSERT INTO ledger_keys VALUES {rows} {_UPSERT}")
        if self._bodies:
            statements += self._registration(), copy_into(self._table)
        statements.append(f"COMMIT; {_UNLOCK}" if self._unlocks_at_commit else "COMMIT AND CHAIN")
        data = copy_data(self._end - self._pack_start - len(self._bodies), self._bodies)
        try:
            self._connection.run_with_copy("; ".join(statements), data)
        except StorageError as error:
            if isinstance(error.__cause__, psycopg.errors.NotNullViolation):
                raise StorageError(f"another writer committed while this one held the lock; {POOLER}") from None
            raise
        self.known.update(self._items)
        self.commits += 1
        self._items, self._bodies, self._has_sent = {}, b"", False
        self.is_confirmed, self._is_open = True, not self._unlocks_at_commit

    def tidy(self) -> None:
        """There is no journal, and `sweep` finds the rows of writes that were undone."""
