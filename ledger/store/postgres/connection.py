"""Connections to PostgreSQL, and nothing else that knows how they fail."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.generators import execute
from psycopg.pq import ExecStatus

from ledger.errors import ClosedError, InputError, LedgerError, RollbackError, StorageError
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
# A plan is kept once made. One that was made for a new ledger would scan all keys for ever, if it were allowed to.
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET default_transaction_isolation = 'read committed'; SET jit = off; SET client_min_messages = warning;
    SET enable_seqscan = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""
_OPTION = r"\s*(?:-c\s*|--)([\w.-]+)=((?:\\.|[^\s\\])*)\s*"
_SET_OPTIONS = "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS given (name, value)"
_NOT_REPLICATED = (
    "PostgreSQL committed, but its wait for the synchronous standby was cancelled, so a failover could lose the "
    "commit; repeat it under the same names"
)


class TableGone(StorageError):
    """A table does not exist, or no longer."""


class NoReplicaIdentity(StorageError):
    """A publication forbids the update of a table."""


_FAILURES = {"42P01": TableGone, "55000": NoReplicaIdentity}  # by SQLSTATE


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


def _take_settings(parameters: dict[str, Any]) -> dict[str, str]:
    """Take `options` out if it holds only settings. They are set after connecting, since PgBouncer refuses it."""
    if not re.fullmatch(f"(?>{_OPTION})+", parameters.get("options", "")):
        return {}
    found = re.findall(_OPTION, parameters.pop("options"))
    return {name.replace("-", "_"): re.sub(r"\\(.)", r"\1", value) for name, value in found}


class Connection:
    """One connection, made on first use and again after a failure or a fork.

    `ask` and `hold` give it to one thread at a time. Unless their last query ended normally the connection is dropped,
    since it may be in the middle of a reply. That also frees its locks.
    """

    def __init__(self, address: str) -> None:
        # In a SQL_ASCII database the driver would otherwise give bytes for text.
        self._parameters = {**_DEFAULTS, **parse(address), "client_encoding": "utf8"}
        mark = secrets.token_hex(8)
        self._settings = {**_take_settings(self._parameters), "ledger.session": mark}
        # In SQL. It is false if a pooler has given the query to another session, which lacks the locks and settings.
        self.is_own_session = f"current_setting('ledger.session', true) = '{mark}'"
        self._warnings: list[str | None] = []  # the server's functions that warned during a query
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
        self._warnings.clear()
        try:
            yield self._session.cursor()
        except psycopg.Error as error:
            failure = _FAILURES.get(error.sqlstate or "", StorageError)
            raise failure(f"could not use PostgreSQL: {error.diag.message_primary or error}") from error
        if "SyncRepWaitForLSN" in self._warnings:  # the server reports success, and the warning's text is translated
            raise StorageError(_NOT_REPLICATED)

    def run(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        """Return the rows of the last statement. Only a query without values may have several."""
        with self.cursor() as cursor:
            cursor.execute(query, values, binary=values is not None, prepare=False if values is None else None)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

    def run_with_copy(self, script: str, data: bytes) -> None:
        """Run statements of which one is a COPY of `data`, in two round trips. psycopg's own COPY must stand alone."""
        with self.cursor() as cursor:
            session = cursor.connection
            session.pgconn.send_query(script.encode())
            results = session.wait(execute(session.pgconn))
            if results[-1].status == ExecStatus.COPY_IN:
                if not (session.pgconn.put_copy_data(data) and session.pgconn.put_copy_end()):
                    raise MemoryError  # libpq could not enlarge its buffer
                results = session.wait(execute(session.pgconn))
            for result in results:
                if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                    raise psycopg.errors.error_from_result(result)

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
            self._session = psycopg.connect(autocommit=True, **self._parameters)
        except psycopg.Error as error:
            self._session = None
            raise StorageError(f"could not connect to PostgreSQL: {' '.join(str(error).split())}") from None
        warnings = self._warnings
        self._session.add_notice_handler(lambda notice: warnings.append(notice.source_function))
        self.run(_SET_OPTIONS, (list(self._settings), list(self._settings.values())))
        self.run(_SETTINGS)
        return self.run(query, values)

    def is_in_use(self) -> bool:
        """Tell whether this thread has the connection."""
        return self._mutex.is_held

    def ask(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        """Return the rows of a query that stands alone."""
        return self.hold(query, lambda rows: rows, lambda: "", values)

    def hold(
        self,
        take: str,
        work: Callable[[list[Row]], T],
        release: Callable[[], str],
        values: Sequence[object] | None = None,
    ) -> T:
        """Return `work(rows)`, with the connection to itself between two queries. `rows` are those of the first.

        `release` gives the second, or nothing if the work has let go already.
        """

        def let_go() -> None:
            with suppress(StorageError):
                if query := release():
                    self.run(query)
                self._is_idle = True

        def held() -> T:
            self._is_idle = False
            rows = self.begin(take, values)
            try:
                result = work(rows)
            except LedgerError as error:
                let_go()
                if isinstance(error, RollbackError) and not self._is_idle:  # others may have written meanwhile
                    raise StorageError("the connection to PostgreSQL was lost, and the write lock with it") from None
                raise
            let_go()
            return result

        return self._mutex.run(ensure, held, self._drop_unless_idle)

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
