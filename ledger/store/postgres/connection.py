"""Connections to PostgreSQL, and nothing else that knows how they fail."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ledger.errors import ClosedError, InputError, LedgerError, StorageError
from ledger.util.forks import reset_in_child
from ledger.util.locks import Mutex, ensure

T = TypeVar("T")
Row = tuple[Any, ...]

# A peer that vanishes is given up after about half a minute. On the server's side that frees the write lock.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "fallback_application_name": "lineage-ledger",
}
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""


class TableGone(StorageError):
    """A table does not exist, or no longer."""


def parse(address: str) -> dict[str, Any]:
    try:
        parts = conninfo_to_dict(address)
    except (psycopg.Error, UnicodeError):  # whose message would quote the password
        raise InputError(
            "the address is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?SETTING=VALUE"
        ) from None
    # libpq would take the rest of such a password for a host's or a database's name, look that up, and quote it.
    host, port, database = (str(parts.get(part, "")) for part in ("host", "port", "dbname"))
    if "@" in host[1:] + port or ("@" in database and "%40" not in address):
        raise InputError("in an address, write a password's or a name's @ as %40, and its / as %2F")
    return parts


class Connection:
    """One connection, made on first use and again after a failure or a fork.

    `ask` and `hold` give it to one thread at a time. Unless their last query ended normally the connection is dropped,
    since it may be in the middle of a reply. That also frees its locks.
    """

    def __init__(self, address: str) -> None:
        self._options = {**_DEFAULTS, **parse(address)}
        self._session: psycopg.Connection[Row] | None = None
        self._mutex = Mutex()
        self._is_idle = True
        self._closed = False
        reset_in_child(self, Connection._disown)

    @contextmanager
    def cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        """Use the connection that `begin` made. If it was lost, so were its locks, and it must not be replaced here."""
        if self._session is None:
            raise StorageError("the connection to PostgreSQL was lost")
        try:
            yield self._session.cursor()
        except psycopg.Error as error:
            failure = TableGone if isinstance(error, psycopg.errors.UndefinedTable) else StorageError
            raise failure(f"could not use PostgreSQL: {error.diag.message_primary or error}") from error

    def run(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        """Return the rows of the last statement. Only a query without values may have several."""
        with self.cursor() as cursor:
            cursor.execute(query, values, binary=values is not None, prepare=False if values is None else None)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

    def begin(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        """Run a query that depends on nothing before it, on a new connection if the old one has died."""
        if self._session is not None:
            try:
                return self.run(query, values)
            except StorageError:
                if not self._session.closed:
                    raise
        if self._closed:
            raise ClosedError
        try:
            self._session = psycopg.connect(autocommit=True, **self._options)
        except psycopg.Error as error:
            self._session = None
            raise StorageError(f"could not connect to PostgreSQL: {' '.join(str(error).split())}") from None
        self.run(_SETTINGS)
        return self.run(query, values)

    def is_in_use(self) -> bool:
        """Tell whether this thread has the connection."""
        return self._mutex.is_held

    def _use(self, work: Callable[[], T]) -> T:
        return self._mutex.run(ensure, work, self._drop_unless_idle)

    def ask(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        return self._use(partial(self._ask, query, values))

    def _ask(self, query: str, values: Sequence[object] | None) -> list[Row]:
        self._is_idle = False
        rows = self.begin(query, values)
        self._is_idle = True
        return rows

    def hold(self, take: str, work: Callable[[list[Row]], T], release: str) -> T:
        """Return `work(rows)`, with the connection to itself between two queries. `rows` are those of the first."""

        def let_go() -> None:
            with suppress(StorageError):
                self.run(release)
                self._is_idle = True

        def held() -> T:
            self._is_idle = False
            rows = self.begin(take)
            try:
                result = work(rows)
            except LedgerError:
                let_go()
                raise
            let_go()
            return result

        return self._use(held)

    def _drop_unless_idle(self) -> None:
        if not self._is_idle:
            self._drop()

    def _drop(self) -> None:
        if self._session is not None:
            self._session.pgconn.finish()
            self._session = None

    def close(self) -> None:
        """Wait for the thread that uses the connection, and close it for good."""
        self._closed = True
        self._mutex.run(self._drop)

    def _disown(self) -> None:
        """In a forked child. Its copy of the socket would keep a dead parent's locks, and a goodbye would end them."""
        if self._session is not None:
            with suppress(psycopg.Error, OSError):
                os.close(self._session.fileno())
            _inherited.append(self._session)
            self._session = None


_inherited: list[object] = []  # kept, since psycopg warns of an open connection that is dropped
