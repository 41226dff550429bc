"""The keys and the transactions of a ledger in PostgreSQL."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeVar

from ledger.errors import NotFoundError, StorageError, VerificationError
from ledger.store.backend import Busy, Container, Dump, GroupOf, Reader, Transaction
from ledger.store.bodies import Stream
from ledger.store.local import packs
from ledger.store.postgres.connection import Connection, Row, TableGone
from ledger.store.postgres.readahead import ReadAhead
from ledger.store.postgres.tables import Tables, new_table, register, write_rows

T = TypeVar("T")

_SCHEMA = """
    CREATE TABLE ledger_keys (key bytea PRIMARY KEY, value bytea NOT NULL);
    ALTER TABLE ledger_keys ALTER value SET STORAGE EXTERNAL;
    CREATE TABLE ledger_head (commits bigint NOT NULL, pack_start bigint NOT NULL, stream_end bigint NOT NULL);
    INSERT INTO ledger_head VALUES (0, 0, 0);
    CREATE TABLE ledger_containers (
        start bigint, form text, number bigint NOT NULL, size bigint NOT NULL, PRIMARY KEY (start, form));
    CREATE SEQUENCE ledger_table_numbers
"""
_EXISTS = "SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'ledger_head'"
_PUT = """INSERT INTO ledger_keys SELECT * FROM unnest(%b::bytea[], %b::bytea[])
    ON CONFLICT (key) DO UPDATE SET value = excluded.value"""
_HEAD = """SELECT commits, pack_start, stream_end, number
    FROM ledger_head LEFT JOIN ledger_containers ON start = pack_start AND form = 'pack'"""

# Advisory locks, keyed by the table's id so that ledgers in one database do not wait for each other.
_WRITE_LOCK, _MAINTENANCE_LOCK = (f"('ledger_head'::regclass::oid::int, {number})" for number in (1, 2))
_CREATION_LOCK = "(hashtext('lineage-ledger'))"
_HELD_ITEMS = 8_192


def is_ledger(address: str) -> bool:
    with closing(Connection(address)) as connection:
        return bool(connection.ask(_EXISTS))


def create_tables(address: str, items: Mapping[bytes, bytes]) -> bool:
    """Create a ledger that holds `items`. Returns False if there is one already, perhaps made at the same moment."""
    with closing(Connection(address)) as connection:
        if connection.begin(f"BEGIN; SELECT pg_advisory_xact_lock{_CREATION_LOCK}; {_EXISTS}"):
            return False
        connection.run(_SCHEMA)
        connection.run(_PUT, (list(items), list(items.values())))
        connection.run("COMMIT")
    return True


class _Reads:
    """Implements `Reader` over `_ask`."""

    def __init__(self, maintenance: Connection, database: Postgres) -> None:
        self.shelf = Tables(self._ask, maintenance, database.write)
        self._stream = Stream(self.shelf)

    def _ask(self, query: str, values: Sequence[object]) -> list[Row]:
        raise NotImplementedError

    def refresh(self) -> None:
        """Every query sees all that was committed before it."""

    def get(self, key: bytes) -> bytes | None:
        rows = self._ask("SELECT value FROM ledger_keys WHERE key = %b", (key,))
        return rows[0][0] if rows else None

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self._ask("SELECT key, value FROM ledger_keys WHERE key = ANY(%b::bytea[])", (list(keys),)))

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

    def _from_stream(self, read: Callable[[int, int], bytes], offset: int, size: int) -> bytes:
        return read(offset, size)


class Postgres(_Reads):
    """Implements `Backend`, with a connection each for reading, writing and maintenance."""

    def __init__(self, address: str, name: str, for_writing: bool) -> None:
        self.address = address
        self._reading, self._writing, self._maintenance = (Connection(address) for _ in range(3))
        super().__init__(self._maintenance, self)
        try:
            if not self._reading.ask(_EXISTS):
                raise NotFoundError(f"{name} holds no ledger")
            if for_writing and self._reading.ask("SHOW fsync") == [("off",)]:
                logging.getLogger("ledger").warning("%s runs with fsync off: a power loss can destroy the log", name)
        except BaseException:
            self.close()
            raise

    def _ask(self, query: str, values: Sequence[object]) -> list[Row]:
        return self._reading.ask(query, values)

    def _from_stream(self, read: Callable[[int, int], bytes], offset: int, size: int) -> bytes:
        missing = None
        while True:
            try:
                return read(offset, size)
            except TableGone as error:  # replaced during the read, unless the same one is missing again
                if str(error) == missing:
                    raise VerificationError(f"a pack or segment is missing: {error}") from None
                missing = str(error)

    def write(self, work: Callable[[Transaction], T]) -> T:
        return self._writing.hold(
            f"SELECT pg_advisory_lock{_WRITE_LOCK}; BEGIN; {_HEAD}",
            lambda rows: work(PostgresTransaction(self._writing, self, *rows[0])),
            f"ROLLBACK; SELECT pg_advisory_unlock{_WRITE_LOCK}",
        )

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        def if_taken(rows: list[Row]) -> T:
            if rows == [(False,)]:
                raise Busy
            return work()

        take = f"SELECT pg_{'' if wait else 'try_'}advisory_lock{_MAINTENANCE_LOCK}"
        return self._maintenance.hold(take, if_taken, "SELECT pg_advisory_unlock_all()")

    def dump(self, work: Callable[[Dump], T]) -> T:
        with closing(Connection(self.address)) as connection:

            def start() -> Iterator[dict[bytes, bytes]]:
                connection.begin("BEGIN; DECLARE dump BINARY CURSOR FOR SELECT key, value FROM ledger_keys")
                return iter(lambda: dict(connection.run(f"FETCH {_HELD_ITEMS} FROM dump")), {})

            return work(start)

    def is_reading(self) -> bool:
        return self._reading.is_in_use()

    def check_structure(self) -> None:
        """The server looks after its own pages."""

    def close(self) -> None:
        for connection in (self._reading, self._writing, self._maintenance):
            connection.close()


class PostgresTransaction(_Reads):
    def __init__(
        self, connection: Connection, database: Postgres, commits: int, start: int, end: int, table: int | None
    ) -> None:
        super().__init__(connection, database)
        self._connection = connection
        self._commits = commits
        self._pack_start = start
        self._end = end
        self._table = table  # the open pack's, once it has a byte
        self._items: dict[bytes, bytes] = {}

    def _ask(self, query: str, values: Sequence[object]) -> list[Row]:
        self._flush()
        return self._connection.run(query, values)

    def _flush(self) -> None:
        if self._items:
            self._connection.run(_PUT, (list(self._items), list(self._items.values())))
            self._items = {}

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        self._items.update(items)
        if len(self._items) >= _HELD_ITEMS:
            self._flush()

    def append_bodies(self, data: bytes) -> int:
        offset = self._end
        if data:
            self._table = self._table or new_table(self._connection)
            write_rows(self._connection, self._table, offset - self._pack_start, data)
            self._end += len(data)
            register(self._connection, Container(self._pack_start, "pack"), self._table, self._end - self._pack_start)
            if self._end - self._pack_start >= packs.PACK_BYTES:
                self.close_pack()
        return offset

    def close_pack(self, at: int | None = None) -> None:
        self._pack_start = self._end = self._end if at is None else at
        self._table = None

    def commit(self) -> None:
        self._flush()
        # The count is a second guard against a fork, for a connection pooler that breaks the advisory lock.
        update = "UPDATE ledger_head SET commits = commits + 1, pack_start = %s, stream_end = %s WHERE commits = %s"
        if not self._connection.run(update + " RETURNING commits", (self._pack_start, self._end, self._commits)):
            raise StorageError("another writer committed while this one held the lock; use no transaction pooler")
        self._connection.run("COMMIT AND CHAIN")
        self._commits += 1

    def tidy(self) -> None:
        """There is no journal, and `sweep` finds the rows of writes that were undone."""
