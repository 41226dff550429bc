"""A ledger in a local folder: LMDB, the journal in front of it, and the packs."""

from __future__ import annotations

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ledger.errors import (
    ClosedError,
    ConflictError,
    InputError,
    LedgerError,
    NotFoundError,
    StorageError,
    VerificationError,
)
from ledger.store.backend import Dump, GroupOf, Places, Reader, Transaction
from ledger.store.bodies import Stream
from ledger.store.file_names import DATA_FILE, is_ledger
from ledger.store.local import packs
from ledger.store.local.file_lock import FileLock, with_file_lock
from ledger.store.local.journal import JOURNAL_FILE, MAX_FRAME, Epoch, Journal
from ledger.store.local.lmdb import Database, DatabaseWrite, MapGrown, Parts, create_database
from ledger.store.local.mounts import join_writers, refuse_network_file_system
from ledger.store.local.packs import BODIES_FOLDER, Packs
from ledger.util.files import best_effort, failed, make_folder, open_private, storage_errors, sync_folder
from ledger.util.forks import reset_in_child
from ledger.util.locks import Mutex, ensure

T = TypeVar("T")

_LOCK_FILE = "write.lock"
_WRITERS_FILE = "writers.lock"
_MAINTENANCE_FILE = "maintenance.lock"
_LEFT_BY_CREATION = {_LOCK_FILE, JOURNAL_FILE, BODIES_FOLDER, "creating", "lost+found"}

_STATE_KEY = b"\x00state"
_STATE = struct.Struct(">16sQQ")  # the first three fields of an Epoch

_open_folders: dict[tuple[int, int], Folder] = {}  # by the data file's device and inode
_registry = Mutex(delays_forks=True)  # held while a folder's files are opened or closed


def _new_state(pack_start: int, pack_end: int) -> bytes:
    return _STATE.pack(os.urandom(16), pack_start, pack_end)


def check_vacant(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, not a folder")
    names = {child.name for child in path.iterdir()} if path.exists() else set()
    used = any(child.is_file() and child.stat().st_size for child in [path / JOURNAL_FILE, *path.glob("bodies/*")])
    if (used or names - _LEFT_BY_CREATION) and not is_ledger(path):
        raise ConflictError(f"{path} is not empty and holds no ledger (it has no {DATA_FILE}); choose another folder")


def create_folder(path: Path, items: Mapping[bytes, bytes]) -> bool:
    """Create a ledger that holds `items`. Returns False if there is one already, perhaps made at the same moment."""

    def create() -> bool:
        if is_ledger(path):
            return False
        make_folder(path / BODIES_FOLDER)
        os.close(open_private(path / JOURNAL_FILE))
        sync_folder(path)
        create_database(path, {**items, _STATE_KEY: _new_state(0, 0)})
        return True

    with storage_errors(f"create {path}"):
        check_vacant(path)
        refuse_network_file_system(path)
        make_folder(path)
        return with_file_lock(path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, partial(_registry.run, create))


def open_folder(path: Path) -> Folder:
    """Return this process's one Folder for `path`. Close it once for each call."""

    def share() -> Folder:
        status = (path / DATA_FILE).stat()
        identity = (status.st_dev, status.st_ino)
        folder = _open_folders[identity] = _open_folders.get(identity) or Folder(path, identity)
        folder.users += 1
        return folder

    with storage_errors(f"open {path}"):
        if not is_ledger(path):
            raise NotFoundError(f"{path} is not a ledger" + ("" if path.exists() else ": it does not exist"))
        return _registry.run(share)


class Folder:
    """Implements `Backend`. Its files are opened on first use, and again in a forked child, as LMDB demands.

    `epoch` holds the journal in memory. It is built on only while `_state` vouches for it: that is cleared before each
    change, and set when the change has ended normally. After any other end, the journal is read again from its start.
    """

    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.address = str(path)
        self.users = 0
        self.blobs = self.packs = Packs(path)
        self._stream = Stream(self.packs)
        self._identity = identity
        self._writable = os.access(path, os.W_OK) and os.access(path / DATA_FILE, os.W_OK)
        if self._writable:
            refuse_network_file_system(path)
        self._database = Database(path, self._writable)
        self._journal = Journal(path, self._writable)
        self._write_lock = FileLock(path / _LOCK_FILE)
        self._writers = FileLock(path / _WRITERS_FILE)
        self._refreshing = Mutex()
        self.epoch = Epoch(b"", 0, 0)
        self._disconnect()
        reset_in_child(self, Folder._disconnect)

    def _disconnect(self) -> None:
        self._connected = self._has_joined = False
        self._transaction: FolderTransaction | None = None
        self._doubtful = False  # a sync failed, and the kernel may have dropped pages that it still shows
        self._state = b""
        self._database.close()
        self._journal.close()

    def _connect(self) -> None:
        if not self.users:
            raise ClosedError
        if not self._connected:
            self._disconnect()  # from an attempt that failed
            with storage_errors(f"open {self.path}"):
                self._database.open()
                self._journal.open()
            self._connected = True

    @property
    def database(self) -> Database:
        if not self._connected:
            _registry.run(self._connect)
        return self._database

    def is_reading(self) -> bool:
        return self._refreshing.is_held or self._database.is_reading()

    def refresh(self) -> None:
        database = self.database
        try:
            self._refreshing.run(self._refresh, database)
        except OSError as error:
            raise failed(f"read {self.path}", error) from error

    def _refresh(self, database: Database) -> None:
        # While this process holds the write lock nobody else commits. Otherwise a writer may start a new epoch, and
        # overwrite frames, during the reading: so read until the state stays the same.
        while self._transaction is None and self._catch_up() != database.get(_STATE_KEY):
            pass

    def _catch_up(self) -> bytes:
        state = self._database.get(_STATE_KEY)
        if state is None or len(state) != _STATE.size:
            raise VerificationError(f"{self.path} is damaged, or its database is not a ledger's")
        epoch = self.epoch if state == self._state else Epoch(*_STATE.unpack(state))
        self._state = b""
        try:
            self._journal.catch_up(epoch)
        except OSError:
            self._doubtful = True
            raise
        self.epoch = epoch
        self._state = state
        return state

    def get(self, key: bytes) -> bytes | None:
        value = self.epoch.items.get(key)
        return self.database.get(key) if value is None else value

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        recent = self.epoch.items
        return _overlay(self.database.get_many(keys), recent, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        recent = self.epoch.items
        return _overlay(self.database.scan(prefix), recent, [key for key in list(recent) if key.startswith(prefix)])

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return self

    def read_bodies(self, offset: int, size: int) -> bytes:
        current = self.epoch
        recent = offset + size - current.pack_end
        if 0 < recent <= len(current.bodies):
            packed = self.read_bodies(offset, size - recent) if size > recent else b""
            return packed + current.bodies[max(0, recent - size) : recent]
        try:
            return self._stream.read(offset, size)
        except OSError as error:
            raise failed(f"read the bodies in {self.path}", error) from error

    def read_scattered(self, places: Places) -> list[bytes]:
        packed = bisect_right(places, self.epoch.pack_end, key=sum)
        with storage_errors(f"read the bodies in {self.path}"):
            return self._stream.read_scattered(places[:packed]) + [self.read_bodies(*at) for at in places[packed:]]

    def dump(self, work: Callable[[Dump], T]) -> T:
        def without_state(parts: Parts) -> Iterator[dict[bytes, bytes]]:
            return ({key: value for key, value in part if key != _STATE_KEY} for part in parts)

        return self.database.dump(lambda start: work(lambda: without_state(start())))

    def disk(self) -> tuple[int, int | None]:
        used = 0
        with storage_errors(f"measure {self.path}"):
            for file in self.path.rglob("*"):
                with suppress(FileNotFoundError):  # a pack that was compressed just now
                    used += file.lstat().st_blocks * 512
            room = os.statvfs(self.path)
        return used, room.f_bavail * room.f_frsize

    def check_structure(self) -> None:
        self.database.check_structure()

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        flags = os.O_RDONLY | (os.O_CREAT if self._writable else 0)
        with storage_errors(f"maintain {self.path}"):
            return with_file_lock(self.path / _MAINTENANCE_FILE, flags, work, wait)

    def write(self, work: Callable[[Transaction], T], wanted: Sequence[bytes] | None = None) -> T:
        if not self._writable:
            raise StorageError(f"{self.path} is read-only; open it with readonly=True")
        while True:
            try:
                return self._write_lock.run(partial(ensure, partial(self._write, work), self._end_write))
            except MapGrown:
                continue
            except OSError as error:
                raise failed(f"write to {self.path}", error) from error

    def _write(self, work: Callable[[Transaction], T]) -> T:
        database = self.database
        if not self._has_joined:
            join_writers(self._writers.descriptor)
            self._has_joined = True
        database.settle()
        return work(self._refreshing.run(self._begin_write))

    def _begin_write(self) -> FolderTransaction:
        self._catch_up()
        self._transaction = FolderTransaction(self)
        return self._transaction

    def _end_write(self) -> None:
        self._database.write.abort()
        if self._transaction is not None and self._transaction.has_spilled:
            with best_effort(), suppress(LedgerError):  # or else the next writer trims
                self._catch_up()  # a commit that failed may have landed all the same
                self.packs.trim(self.epoch.pack_start, self.epoch.pack_end)
        self._transaction = None

    def commit(self, txn: FolderTransaction, frame: tuple[dict[bytes, bytes], bytes] | None) -> None:
        """Make `txn` durable: as `frame` if there is one and the journal can take it, and otherwise through LMDB."""
        if txn is not self._transaction:
            raise StorageError("a commit cannot go on in a process that was forked from within it")
        doubtful, state = self._doubtful, self._state
        self._doubtful, self._state = True, b""
        if doubtful or frame is None or not self._journal.append(self.epoch, *frame):
            txn.commit_to_database()
            self._catch_up()
        else:
            self._state = state
        self._doubtful = False

    def wipe(self) -> None:
        """Destroy the bodies that belong to no commit, and the journal's dead frames."""
        self.packs.trim(self.epoch.pack_start, self.epoch.pack_end)
        self._journal.wipe()

    def close(self) -> None:
        def leave() -> None:
            self.users -= 1

        _registry.run(ensure, leave, self._close_if_unused)

    def _close_if_unused(self) -> None:
        if not self.users:
            self._refreshing.run(self._disconnect)
            self._write_lock.close()
            self._writers.close()
            _open_folders.pop(self._identity, None)


def _overlay(found: dict[bytes, bytes], newer: dict[bytes, bytes], keys: Sequence[bytes]) -> dict[bytes, bytes]:
    for key in newer.keys() & keys if newer else ():
        found[key] = newer[key]
    return found


class FolderTransaction:
    """Gathers writes for one journal frame. If they outgrow it, they and the journal go to LMDB and the packs."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.has_spilled = False
        self._start()

    def _start(self) -> None:
        current = self._folder.epoch
        self._items: dict[bytes, bytes] = {}
        self._bodies = b""
        self._held = 0
        self._write: DatabaseWrite | None = None
        self._pack_start = current.pack_start
        self._end = current.pack_end + len(current.bodies)

    def refresh(self) -> None:
        """Nobody else commits while this lasts."""

    def get(self, key: bytes) -> bytes | None:
        value = self._items.get(key)
        return (self._write or self._folder).get(key) if value is None else value

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return _overlay((self._write or self._folder).get_many(keys), self._items, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        own = [key for key in self._items if key.startswith(prefix)]
        return _overlay((self._write or self._folder).scan(prefix), self._items, own)

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return self

    def read_bodies(self, offset: int, size: int) -> bytes:
        own = offset - (self._end - len(self._bodies))
        return self._bodies[own : own + size] if own >= 0 else self._folder.read_bodies(offset, size)

    def read_scattered(self, places: Places) -> list[bytes]:
        return [self.read_bodies(*at) for at in places]

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        if self._write is not None:
            self._write.put_many(items.items())
            return
        self._items.update(items)
        self._held += 32 * len(items) + sum(map(len, items.values()))
        if self._held > MAX_FRAME:
            self._spill()

    def append_bodies(self, data: bytes) -> int:
        offset = self._end
        self._held += len(data)
        if self._write is None and self._held <= MAX_FRAME:
            self._bodies += data
            self._end += len(data)
        else:
            self._spill()
            self._pack(data)
        return offset

    def _spill(self) -> DatabaseWrite:
        if self._write is None:
            folder, current = self._folder, self._folder.epoch
            folder.packs.trim(current.pack_start, current.pack_end)
            self.has_spilled = True
            self._write = folder.database.write
            self._write.begin()
            self._write.put_many({**current.items, **self._items}.items())
            self._end = current.pack_end
            self._pack(bytes(current.bodies) + self._bodies)
            self._items, self._bodies = {}, b""
        return self._write

    def _pack(self, data: bytes) -> None:
        if data:
            self._folder.packs.write(self._pack_start, self._end, data)
            self._end += len(data)
            if self._end - self._pack_start >= packs.PACK_BYTES:
                self.close_pack()

    def _sync_pack(self) -> None:
        committed = self._folder.epoch.pack_end
        if self._end > max(self._pack_start, committed):
            self._folder.packs.sync(self._pack_start, is_new=self._pack_start >= committed)

    def close_pack(self, at: int | None = None) -> None:
        """End the open pack. Once this is committed, no writer touches it again."""
        self._spill()
        self._sync_pack()
        self._pack_start = self._end = self._end if at is None else at

    def commit(self) -> None:
        self._folder.commit(self, None if self._write else (self._items, self._bodies))
        self.has_spilled = False
        self._start()

    def commit_to_database(self) -> None:
        """A crash before LMDB's commit leaves the old epoch live, and bytes in the pack that `trim` removes."""
        write = self._spill()
        self._sync_pack()
        write.put_many([(_STATE_KEY, _new_state(self._pack_start, self._end))])
        write.commit()

    def confirm(self) -> None:
        """All that a refresh shows is durable."""

    def tidy(self) -> None:
        if self._folder.epoch.position:
            self._spill()
            self.commit()
        self._folder.wipe()
