"""Creates and opens a ledger in PostgreSQL, and takes its locks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeVar

from ledger.errors import NotFoundError, RollbackError, StorageError, VerificationError
from ledger.store.backend import Busy, Dump, Transaction
from ledger.store.postgres.connection import Connection, NoReplicaIdentity, Row, TableGone
from ledger.store.postgres.reads import Reads
from ledger.store.postgres.transaction import HELD_ITEMS, POOLER, PUT, PostgresTransaction

T = TypeVar("T")

_REPLICA_IDENTITY = "ALTER TABLE ledger_head REPLICA IDENTITY FULL"  # a publication needs it of a table without a key
_SCHEMA = f"""
    CREATE TABLE ledger_keys (key bytea PRIMARY KEY, value bytea NOT NULL);
    ALTER TABLE ledger_keys ALTER value SET STORAGE EXTERNAL;
    CREATE TABLE ledger_head (commits bigint NOT NULL, pack_start bigint NOT NULL, stream_end bigint NOT NULL);
    {_REPLICA_IDENTITY};
    INSERT INTO ledger_head VALUES (0, 0, 0);
    CREATE TABLE ledger_containers (
        start bigint, form text, number bigint NOT NULL, size bigint NOT NULL, PRIMARY KEY (start, form));
    CREATE SEQUENCE ledger_table_numbers
"""
_EXISTS = "SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'ledger_head'"
_DISK = """SELECT sum(pg_total_relation_size(class.oid)) FROM pg_class AS class JOIN pg_namespace AS space
    ON space.oid = relnamespace WHERE nspname = current_schema() AND relkind = 'r' AND relname ~ '^ledger_'"""
_MAINTENANCE_LOCK = "('ledger_head'::regclass::oid::int, 2)"  # beside the write lock
_CREATION_LOCK = "(hashtext('lineage-ledger'))"


def is_ledger(address: str) -> bool:
    with closing(Connection(address)) as connection:
        return bool(connection.ask(_EXISTS))


def create_tables(address: str, items: Mapping[bytes, bytes]) -> bool:
    """Create a ledger that holds `items`. Returns False if there is one already, perhaps made at the same moment."""
    with closing(Connection(address)) as connection:
        if connection.begin(f"BEGIN; SELECT pg_advisory_xact_lock{_CREATION_LOCK}; {_EXISTS}"):
            return False
        connection.run(_SCHEMA)
        connection.run(PUT, (list(items), list(items.values())))
        connection.run("COMMIT")
    return True


class Postgres(Reads):
    """Implements `Backend`, with a connection each for reading, writing and maintenance."""

    def __init__(self, address: str, name: str, for_writing: bool) -> None:
        self.address = address
        self._reading, self._writing, self._maintenance = (Connection(address) for _ in range(3))
        self._current: PostgresTransaction | None = None  # of the thread that has the writing connection
        self._last: PostgresTransaction | None = None  # only if it ended normally
        super().__init__(self._maintenance, self.write)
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

    def _from_stream(self, read: Callable[..., T], *where: object) -> T:
        missing = None
        while True:
            try:
                return read(*where)
            except TableGone as error:  # replaced during the read, unless the same one is missing again
                if str(error) == missing:
                    raise VerificationError(f"a pack or segment is missing: {error}") from None
                missing = str(error)

    def get(self, key: bytes) -> bytes | None:
        current = self._current
        if current and self._writing.is_in_use() and key in current.known:
            return current.known[key]
        return super().get(key)

    def write(self, work: Callable[[Transaction], T], wanted: Sequence[bytes] | None = None) -> T:
        try:
            return self._write(work, wanted)
        except NoReplicaIdentity:  # the tables are an earlier version's
            self._writing.ask(_REPLICA_IDENTITY)
        except RollbackError:  # the last writer, which notes its commit after the lock is free, may have been at it
            pass
        return self._write(work, wanted)

    def _write(self, work: Callable[[Transaction], T], wanted: Sequence[bytes] | None) -> T:
        txn = PostgresTransaction(self._writing, self.write, wanted)

        def locked(rows: list[Row]) -> T:
            last, self._last = self._last, None
            txn.open(rows, last)
            self._current = txn
            result = work(txn)
            self._last = txn
            return result

        return self._writing.hold(txn.opening(), locked, txn.closing)

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        def if_taken(rows: list[Row]) -> T:
            if not rows:
                raise StorageError(POOLER)
            if rows == [(False,)]:
                raise Busy
            return work()

        own = self._maintenance.is_own_session
        take = f"SELECT pg_{'' if wait else 'try_'}advisory_lock{_MAINTENANCE_LOCK} WHERE {own}"
        return self._maintenance.hold(take, if_taken, lambda: "SELECT pg_advisory_unlock_all()")

    def dump(self, work: Callable[[Dump], T]) -> T:
        with closing(Connection(self.address)) as connection:

            def start() -> Iterator[dict[bytes, bytes]]:
                connection.begin("BEGIN; DECLARE dump BINARY CURSOR FOR SELECT key, value FROM ledger_keys")
                return iter(lambda: dict(connection.run(f"FETCH {HELD_ITEMS} FROM dump")), {})

            return work(start)

    def disk(self) -> tuple[int, int | None]:
        return int(self._reading.ask(_DISK)[0][0]), None

    def is_reading(self) -> bool:
        return self._reading.is_in_use()

    def check_structure(self) -> None:
        """The server looks after its own pages."""

    def close(self) -> None:
        for connection in (self._reading, self._writing, self._maintenance):
            connection.close()
