"""A ledger in a local folder: LMDB, the journal in front of it, and the packs."""

from __future__ import annotations

import fcntl
import os
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType

from ledger.errors import ConflictError, InputError, LedgerError, NotFoundError, StorageError, VerificationError
from ledger.store.backend import Busy, GroupOf, Reader
from ledger.store.bodies import Stream
from ledger.store.local import packs
from ledger.store.local.journal import JOURNAL_FILE, MAX_FRAME, Journal, Round
from ledger.store.local.lmdb import DATA_FILE, Database, DatabaseWrite, create_database
from ledger.store.local.mounts import join_writers, refuse_network_file_system
from ledger.store.local.packs import BODIES_FOLDER, Packs
from ledger.util.files import failed, make_folder, open_private, opened, storage_errors, sync_folder

_LOCK_FILE = "write.lock"
_WRITERS_FILE = "writers.lock"
_MAINTENANCE_FILE = "maintenance.lock"
_LEFT_BY_CREATION = {_LOCK_FILE, JOURNAL_FILE, BODIES_FOLDER, "creating", "lost+found"}

_STATE_KEY = b"\x00state"
_STATE = struct.Struct(">16sQQ")  # the first three fields of a Round

_open_folders: dict[tuple[int, int], Folder] = {}  # by the data file's device and inode
_registry_lock = threading.RLock()


def _new_state(pack_start: int, pack_end: int) -> bytes:
    return _STATE.pack(os.urandom(16), pack_start, pack_end)


def is_ledger(path: Path) -> bool:
    return (path / DATA_FILE).is_file()


def check_vacant(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, not a folder")
    names = {child.name for child in path.iterdir()} if path.exists() else set()
    used = any(child.is_file() and child.stat().st_size for child in [path / JOURNAL_FILE, *path.glob("bodies/*")])
    if (used or names - _LEFT_BY_CREATION) and not is_ledger(path):
        raise ConflictError(f"{path} is not empty and holds no ledger (it has no {DATA_FILE}); choose another folder")


def create_folder(path: Path, items: Mapping[bytes, bytes]) -> bool:
    """Create a ledger that holds `items`. Returns False if there is one already, perhaps made at the same moment."""
    with storage_errors(f"create {path}"):
        check_vacant(path)
        refuse_network_file_system(path)
        make_folder(path)
        with opened(path / _LOCK_FILE) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_ledger(path):
                return False
            make_folder(path / BODIES_FOLDER)
            os.close(open_private(path / JOURNAL_FILE))
            sync_folder(path)
            create_database(path, {**items, _STATE_KEY: _new_state(0, 0)})
    return True


def open_folder(path: Path, for_writing: bool) -> Folder:
    """Return this process's one Folder for `path`. Close it once for each call."""
    with _registry_lock, storage_errors(f"open {path}"):
        if not is_ledger(path):
            raise NotFoundError(f"{path} is not a ledger" + ("" if path.exists() else ": it does not exist"))
        status = (path / DATA_FILE).stat()
        identity = (status.st_dev, status.st_ino)
        folder = _open_folders.get(identity) or Folder(path, identity)
        _open_folders[identity] = folder
        folder.users += 1
        try:
            if for_writing:
                folder.prepare_to_write()
        except BaseException:
            folder.close()
            raise
        return folder


def _after_fork() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    for folder in _open_folders.values():
        folder.disown()


os.register_at_fork(after_in_child=_after_fork)


class Folder:
    """Implements `Backend`."""

    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.address = str(path)
        self.users = 0
        self.shelf = self.packs = Packs(path)
        self._stream = Stream(self.packs)
        self._identity = identity
        self._writable = os.access(path, os.W_OK) and os.access(path / DATA_FILE, os.W_OK)
        if self._writable:
            refuse_network_file_system(path)
        self._locks: tuple[int, int] | None = None
        self._inherited = False
        self._reset()
        self._connect()

    def _reset(self) -> None:
        self._write_mutex = threading.Lock()  # flock does not tell threads apart
        self._refresh_mutex = threading.Lock()
        self._is_writing = False
        self._doubtful = False  # a sync failed, and the kernel may have dropped pages that it still shows
        self._state = b""
        self.round = Round(b"", 0, 0)

    def _connect(self) -> None:
        self._database = Database(self.path, self._writable)
        try:
            self.journal = Journal(self.path, self._writable)
        except BaseException:
            self._database.close()
            raise

    def disown(self) -> None:
        """In a forked child: let go of the parent's locks, and reconnect on first use, as LMDB demands."""
        self._drop_locks()
        self._reset()
        self._inherited = True

    def _drop_locks(self) -> None:
        for descriptor in self._locks or ():
            os.close(descriptor)
        self._locks = None

    @property
    def database(self) -> Database:
        if self._inherited:
            with _registry_lock:
                if self._inherited:
                    self._database.close()
                    self.journal.close()
                    self._connect()
                    self._inherited = False
        return self._database

    def prepare_to_write(self) -> int:
        """Return the descriptor of the write lock."""
        with _registry_lock:
            if self._locks is None:
                if not self._writable:
                    raise StorageError(f"{self.path} is read-only; open it with readonly=True")
                lock, writers = self._locks = (
                    open_private(self.path / _LOCK_FILE),
                    open_private(self.path / _WRITERS_FILE),
                )
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    join_writers(writers)
                    fcntl.flock(lock, fcntl.LOCK_UN)
                except BaseException:
                    self._drop_locks()
                    raise
            return self._locks[0]

    def refresh(self) -> None:
        with self._refresh_mutex, storage_errors(f"read {self.path}"):
            # While this process holds the write lock nobody else commits. Otherwise a writer may start a new round,
            # and overwrite frames, during the reading: so read until the state stays the same.
            while not self._is_writing and self._catch_up() != self.database.get(_STATE_KEY):
                pass

    def _catch_up(self) -> bytes:
        state = self.database.get(_STATE_KEY)
        if state is None or len(state) != _STATE.size:
            raise VerificationError(f"{self.path} is damaged, or its database is not a ledger's")
        current = self.round if state == self._state else Round(*_STATE.unpack(state))
        try:
            self.journal.catch_up(current)
        except OSError:
            self._doubtful = True
            raise
        self.round, self._state = current, state
        return state

    def get(self, key: bytes) -> bytes | None:
        value = self.round.items.get(key)
        return self.database.get(key) if value is None else value

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        recent = self.round.items
        return _overlay(self.database.get_many(keys), recent, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        recent = self.round.items
        return _overlay(self.database.scan(prefix), recent, [key for key in list(recent) if key.startswith(prefix)])

    def reading_ahead(self, group_of: GroupOf) -> Reader:
        return self

    def read_bodies(self, offset: int, size: int) -> bytes:
        current = self.round
        recent = offset + size - current.pack_end
        if 0 < recent <= len(current.bodies):
            packed = self.read_bodies(offset, size - recent) if size > recent else b""
            return packed + current.bodies[max(0, recent - size) : recent]
        with storage_errors(f"read the bodies in {self.path}"):
            return self._stream.read(offset, size)

    @contextmanager
    def dump(self) -> Iterator[Iterator[dict[bytes, bytes]]]:
        with self.database.dump() as parts:
            yield ({key: value for key, value in part if key != _STATE_KEY} for part in parts)

    def check_structure(self) -> None:
        self.database.check_structure()

    def writing(self) -> FolderTransaction:
        return FolderTransaction(self)

    @contextmanager
    def maintenance(self, wait: bool = True) -> Iterator[None]:
        flags = os.O_RDONLY | (os.O_CREAT if self._writable else 0)
        with storage_errors(f"maintain {self.path}"), opened(self.path / _MAINTENANCE_FILE, flags) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Busy from None
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if a child was forked meanwhile

    def lock(self) -> None:
        self._write_mutex.acquire()
        try:
            fcntl.flock(self._locks[0] if self._locks else self.prepare_to_write(), fcntl.LOCK_EX)
            self.database.settle()
            with self._refresh_mutex:
                self._catch_up()
                self._is_writing = True
        except BaseException as error:
            self.unlock()
            if isinstance(error, OSError):
                raise failed(f"lock {self.path}", error) from error
            raise

    def unlock(self) -> None:
        self._is_writing = False
        try:
            if self._locks:
                fcntl.flock(self._locks[0], fcntl.LOCK_UN)
        finally:
            self._write_mutex.release()

    def close(self) -> None:
        with _registry_lock:
            self.users -= 1
            if self.users == 0:
                del _open_folders[self._identity]
                self._database.close()
                self.journal.close()
                self._drop_locks()


def _overlay(found: dict[bytes, bytes], newer: dict[bytes, bytes], keys: Sequence[bytes]) -> dict[bytes, bytes]:
    if newer:
        found.update({key: newer[key] for key in keys if key in newer})
    return found


class FolderTransaction:
    """Gathers writes for one journal frame. If they outgrow it, they and the journal go to LMDB and the packs."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def __enter__(self) -> FolderTransaction:
        self._folder.lock()
        self._start()
        return self

    def _start(self) -> None:
        current = self._folder.round
        self._items: dict[bytes, bytes] = {}
        self._bodies = b""
        self._held = 0
        self._write: DatabaseWrite | None = None
        self._pack_start = current.pack_start
        self._end = current.pack_end + len(current.bodies)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        folder = self._folder
        try:
            if self._write is not None:
                self._write.abort()
                with suppress(OSError, LedgerError):  # or else the next writer trims
                    folder._catch_up()  # a commit that failed may have landed all the same
                    folder.packs.trim(folder.round.pack_start, folder.round.pack_end)
        finally:
            folder.unlock()
        if isinstance(error, OSError):
            raise failed(f"write to {folder.path}", error) from error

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
            folder, current = self._folder, self._folder.round
            folder.packs.trim(current.pack_start, current.pack_end)
            self._write = folder.database.begin_write()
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
        committed = self._folder.round.pack_end
        if self._end > max(self._pack_start, committed):
            self._folder.packs.sync(self._pack_start, is_new=self._pack_start >= committed)

    def close_pack(self, at: int | None = None) -> None:
        """End the open pack. Once this is committed, no writer touches it again."""
        self._spill()
        self._sync_pack()
        self._pack_start = self._end = self._end if at is None else at

    def commit(self) -> None:
        folder = self._folder
        doubtful, folder._doubtful = folder._doubtful, True
        if doubtful or self._write or not folder.journal.append(folder.round, self._items, self._bodies):
            # A crash before LMDB's commit leaves the old round live, and bytes in the pack that `trim` removes.
            write = self._spill()
            self._sync_pack()
            write.put_many([(_STATE_KEY, _new_state(self._pack_start, self._end))])
            write.commit()
            self._write = None
            folder._catch_up()
        folder._doubtful = False
        self._start()

    def tidy(self) -> None:
        folder = self._folder
        if folder.round.position:
            self._spill()
            self.commit()
        folder.packs.trim(folder.round.pack_start, folder.round.pack_end)
        folder.journal.wipe()
