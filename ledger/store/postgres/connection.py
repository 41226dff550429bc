"""Connections to PostgreSQL, and nothing else that knows how they fail."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ledger.errors import InputError, StorageError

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


class Link:
    """One connection, made on first use and again after a failure or a fork. One thread uses it at a time."""

    def __init__(self, address: str) -> None:
        self._options = {**_DEFAULTS, **parse(address)}
        self._connection: psycopg.Connection[Row] | None = None
        self.mutex = threading.Lock()
        _links.add(self)

    @contextmanager
    def cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        """Use the connection that `begin` made. If it was lost, so were its locks, and it must not be replaced here."""
        if self._connection is None:
            raise StorageError("the connection to PostgreSQL was lost")
        try:
            yield self._connection.cursor()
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
        if self._connection is not None:
            try:
                return self.run(query, values)
            except StorageError:
                if not self._connection.closed:
                    raise
        try:
            self._connection = psycopg.connect(autocommit=True, **self._options)
        except psycopg.Error as error:
            self._connection = None
            raise StorageError(f"could not connect to PostgreSQL: {' '.join(str(error).split())}") from None
        try:
            self.run(_SETTINGS)
        except BaseException:
            self.close()
            raise
        return self.run(query, values)

    def ask(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        with self.mutex:
            return self.begin(query, values)

    @contextmanager
    def holding(self, take: str, release: str) -> Iterator[list[Row]]:
        """Have the connection for a block, between two queries. If either fails it is closed, which frees all."""
        with self.mutex:
            try:
                rows = self.begin(take)
            except BaseException:
                self.close()
                raise
            try:
                yield rows
            finally:
                try:
                    self.run(release)
                except BaseException as error:
                    self.close()
                    if not isinstance(error, StorageError):
                        raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def disown(self) -> None:
        """In a forked child. Its copy of the socket would keep a dead parent's locks, and a goodbye would end them."""
        self.mutex = threading.Lock()
        if self._connection is not None:
            with suppress(psycopg.Error, OSError):
                os.close(self._connection.fileno())
            _inherited.append(self._connection)
            self._connection = None


_links: WeakSet[Link] = WeakSet()
_inherited: list[object] = []  # kept, since psycopg warns of an open connection that is dropped


def _after_fork() -> None:
    for link in _links:
        link.disown()


os.register_at_fork(after_in_child=_after_fork)
