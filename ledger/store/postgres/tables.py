"""Packs and segments as tables. A row is never changed or deleted: a container is replaced by a new table."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ledger.limits import MiB
from ledger.store.backend import Blob, Container, Places
from ledger.store.bodies import pieces
from ledger.store.postgres.connection import Connection, Row
from ledger.store.postgres.readahead import LEASE_SECONDS
from ledger.store.postgres.wal import clear_wal
from ledger.store.segment import clip

_ROW_BYTES = MiB
_COPY_BYTES = 8 * _ROW_BYTES

Ask = Callable[[str, Sequence[object]], list[Row]]
PauseWriters = Callable[[Callable[[object], None]], None]


def new_table(connection: Connection) -> int:
    """`serial` skips a number where a write was undone. Without statistics, ANALYZE keeps no sample of the text."""
    number: int = connection.run("SELECT nextval('ledger_table_numbers')")[0][0]
    connection.run(f"""
        CREATE TABLE ledger_bodies_{number} (
            at bigint PRIMARY KEY, serial bigint GENERATED ALWAYS AS IDENTITY, data bytea NOT NULL);
        ALTER TABLE ledger_bodies_{number} ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0
    """)
    return number


def copy_into(number: int) -> str:
    """Text goes by COPY, whose data the server never puts in its log as it may a statement's values."""
    return f"COPY ledger_bodies_{number} (at, data) FROM STDIN BINARY"


def copy_data(at: int, data: bytes) -> bytes:
    """Return rows in COPY's binary format: a header, each row's two fields with their lengths, and a trailer."""
    parts = [b"PGCOPY\n\xff\r\n\0" + bytes(8)]
    for start in range(0, len(data), _ROW_BYTES):
        row = data[start : start + _ROW_BYTES]
        parts += struct.pack(">hiqi", 2, 8, at + start, len(row)), row
    return b"".join([*parts, b"\xff\xff"])


def write_rows(connection: Connection, number: int, at: int, data: bytes) -> None:
    for start in range(0, len(data), _COPY_BYTES):
        connection.run_with_copy(copy_into(number), copy_data(at + start, data[start : start + _COPY_BYTES]))


def registration(container: Container, number: int, size: int) -> str:
    return f"""INSERT INTO ledger_containers VALUES ({container.start}, '{container.form}', {number}, {size})
        ON CONFLICT (start, form) DO UPDATE SET number = excluded.number, size = excluded.size"""


def _array(numbers: Iterable[int]) -> str:
    """As text, since the driver takes longer to adapt a list than the server to answer."""
    return "{" + ",".join(map(str, numbers)) + "}"


class Table:
    """Implements `Blob`. It raises TableGone if it was replaced and swept away since it was opened."""

    def __init__(self, ask: Ask, number: int, size: int) -> None:
        self._ask = ask
        self.version = number
        self.size = size

    def read(self, offset: int, size: int) -> bytes:
        table = f"ledger_bodies_{self.version}"
        rows = self._ask(
            f"""SELECT substring(data FROM (greatest(first, at) - at + 1)::int
                                      FOR least(stop - greatest(first, at), {_ROW_BYTES})::int)
            FROM {table}, (SELECT %s::bigint AS first, %s::bigint AS stop) AS wanted
            WHERE at >= (SELECT max(at) FROM {table} WHERE at <= %s::bigint) AND at < stop ORDER BY at""",
            (offset, max(offset, min(offset + size, self.size)), offset),
        )
        return b"".join(row[0] for row in rows)

    def read_many(self, places: Places) -> list[bytes]:
        rows = self._ask(
            f"""SELECT coalesce((SELECT substring(data FROM (first - at + 1)::int FOR size)
                                 FROM ledger_bodies_{self.version} WHERE at <= first ORDER BY at DESC LIMIT 1), '')
            FROM unnest(%s::bigint[], %s::int[]) WITH ORDINALITY AS wanted (first, size, place) ORDER BY place""",
            [_array(column) for column in zip(*places, strict=True)],
        )
        return [row[0] for row in rows]


class Tables:
    """Implements `BlobStore`. `connection` holds the maintenance lock, so changes end when that does."""

    def __init__(self, ask: Ask, connection: Connection, pause_writers: PauseWriters) -> None:
        self._ask = ask
        self._connection = connection
        self._pause_writers = pause_writers

    def containers(self) -> list[Container]:
        return sorted(Container(*row) for row in self._ask("SELECT start, form FROM ledger_containers", ()))

    @contextmanager
    def open(self, container: Container) -> Iterator[Table | None]:
        rows = self._ask("SELECT number, size FROM ledger_containers WHERE start = %s AND form = %s", container)
        yield Table(self._ask, *rows[0]) if rows else None

    def put(self, container: Container, parts: Iterable[bytes], check: Callable[[Blob], None] | None = None) -> None:
        number, size = new_table(self._connection), 0  # a draft, which `sweep` drops unless it is registered
        for part in parts:
            write_rows(self._connection, number, size, part)
            size += len(part)
        if check:
            check(Table(self._ask, number, size))
        self._connection.run(registration(container, number, size))

    def zero(self, pack: Container, spans: Sequence[tuple[int, int]]) -> None:
        def zeroed(blob: Blob) -> Iterator[bytes]:
            at = 0
            for piece in map(bytearray, pieces(blob)):
                for start, end in clip(spans, at, at + len(piece)):
                    piece[start:end] = bytes(end - start)
                at += len(piece)
                yield bytes(piece)

        def rewrite(_: object = None) -> None:
            with self.open(pack) as blob:
                if blob:
                    self.put(pack, zeroed(blob))

        if self._connection.run("SELECT FROM ledger_head WHERE pack_start = %s", (pack.start,)):
            self._pause_writers(rewrite)
        else:
            rewrite()

    def drop(self, container: Container) -> None:
        self._connection.run("DELETE FROM ledger_containers WHERE start = %s AND form = %s", container)

    def sweep(self) -> None:
        run = self._connection.run
        for start, number in run("SELECT start, number FROM ledger_containers WHERE form = 'pack'"):
            table = f"ledger_bodies_{number}"
            if run(f"SELECT FROM {table}_serial_seq WHERE is_called AND last_value > (SELECT count(*) FROM {table})"):
                self.zero(Container(start, "pack"), ())  # dead rows hold text that belongs to no commit
        unused = run("""
            SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename ~ '^ledger_bodies_[0-9]+$'
            EXCEPT SELECT 'ledger_bodies_' || number FROM ledger_containers""")
        for (table,) in unused:
            run(f"DROP TABLE {table}")
        if unused:
            time.sleep(LEASE_SECONDS)  # after which no reader on any host gives out what it read from them

    def purge(self) -> str | None:
        return clear_wal(self._connection)
