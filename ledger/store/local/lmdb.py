"""LMDB's data file: reads, the one write transaction, and the checks that keep a damaged file from killing us."""

import errno
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from ledger.errors import ClosedError, LedgerError, StorageError, VerificationError
from ledger.limits import MiB
from ledger.store.file_names import DATA_FILE
from ledger.store.local.mounts import ADVICE
from ledger.store.local.semaphores import Semaphores
from ledger.util.files import opened, sync_folder
from ledger.util.locks import Mutex, ensure

MAP_HEADROOM = 256 * MiB  # small, since hosts limit address space; the map grows when it has to
_READ_BETWEEN_REMAPS = 8 * MiB  # the kernel maps two or three times what is read

_META_PAGE = struct.Struct("N4H2IPN" + 2 * "IHH5N" + "NN")  # LMDB 0.9; the last field is the transaction's number
_PAST_ANY_KEY = b"\xff" * 512
_DAMAGE = (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.VersionMismatchError)

T = TypeVar("T")
Parts = Iterator[list[tuple[bytes, bytes]]]


class MapGrown(Exception):
    """The write transaction outgrew the map and was undone. The map is larger now, so run it again."""


def _open(path: Path, **options: Any) -> Any:
    # lib_version pins the file format, which an environment variable could otherwise choose. A spare transaction
    # would hold a reader's slot, which a forked child would give up on its parent's behalf.
    return lmdb.open(str(path), lib_version=0, create=False, mode=0o700, max_readers=1024, max_spare_txns=0, **options)


def _get(txn: Any, key: bytes) -> bytes | None:
    return txn.get(key)  # type: ignore[no-any-return]


def _get_many(txn: Any, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(txn.cursor().getmulti(keys))


def _scan(txn: Any, prefix: bytes) -> dict[bytes, bytes]:
    cursor = txn.cursor()
    if not cursor.set_range(prefix):
        return {}
    end = (prefix + _PAST_ANY_KEY,)  # a comparison of tuples runs no Python code for each key
    return dict(takewhile(end.__gt__, cursor.iternext()))


def _put_many(txn: Any, items: Iterable[tuple[bytes, bytes]]) -> None:
    consumed, added = txn.cursor().putmulti(items)
    if consumed != added:
        raise StorageError(f"LMDB stored {added} of {consumed} values")


def create_database(folder: Path, items: Mapping[bytes, bytes]) -> None:
    """Make the data file appear whole, so that an empty one always means damage. Call it under the write lock."""
    draft = folder / "creating"
    draft.mkdir(mode=0o700, exist_ok=True)
    (draft / DATA_FILE).unlink(missing_ok=True)  # of an attempt that was cut short
    try:
        with _open(draft, lock=False) as env:
            for _ in range(3):  # so that a meta page whose number was zeroed never looks like a new file's
                with env.begin(write=True) as txn:
                    _put_many(txn, items.items())
    except lmdb.Error as error:
        raise StorageError(f"could not create {folder / DATA_FILE}: {error}") from error
    os.rename(draft / DATA_FILE, folder / DATA_FILE)
    draft.rmdir()
    sync_folder(folder)


class Database:
    """One environment. A process may open a file only once, so `Folder` shares this.

    A fork waits for each call into LMDB, since the child has to close the environment, and that waits for them too.
    """

    def __init__(self, folder: Path, writable: bool) -> None:
        self._file = folder / DATA_FILE
        self._writable = writable
        self._env: Any = None
        self._semaphores: Semaphores | None = None
        self._read_since_remap = 0
        # Resizing the map kills open read transactions, so each lives only while one of these two is held.
        self._reading = Mutex(delays_forks=True)
        self._dumping = Mutex(delays_forks=True)
        self.write = DatabaseWrite(self)

    def open(self) -> None:
        """Open the file and check it. Call `close` afterwards even if this fails."""
        self._call(self._reading.run, self._open)

    def _open(self) -> None:
        folder, length = self._file.parent, self._file.stat().st_size
        if length == 0:
            raise VerificationError(f"{self._file} is empty: the ledger is damaged")

        def open_environment() -> None:
            self._env = _open(folder, map_size=length + MAP_HEADROOM, readonly=not self._writable, lock=self._writable)

        if self._writable:
            self._semaphores = Semaphores(folder)
            self._semaphores.open_environment(open_environment)
            self._semaphores.as_reader(self._env.reader_check)  # a killed reader keeps old pages from being used again
        else:
            open_environment()
        self._last_commit()
        self._check_length()

    def _used(self) -> int:
        return int((self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"])

    def _last_commit(self) -> int:
        """Commits use two pages in turn. With a wrong number in one, LMDB silently goes back to the commit before."""
        page = self._env.stat()["psize"]
        with opened(self._file, os.O_RDONLY) as file:
            for _ in range(3):  # a writer may commit during the read
                head = os.pread(file, 2 * page, 0).ljust(2 * page, b"\0")
                even, odd = (_META_PAGE.unpack_from(head, at)[-1] for at in (0, page))
                if abs(even - odd) == 1 and odd & 1:
                    return int(max(even, odd))
        raise VerificationError(f"{self._file} is damaged: its last two commits have the numbers {even} and {odd}")

    def _check_length(self) -> None:
        """Reading past the end of a cut file would kill the process. A healthy file can be short too, if rarely."""
        if self._used() <= self._file.stat().st_size:
            return
        from lmdb import verify

        try:
            problems = verify.verify(str(self._file.parent))  # type: ignore[no-untyped-call]
        except verify.VerifyError as error:
            problems = [error]
        if problems:
            raise VerificationError(f"{self._file} is cut short: {problems[0]}")

    def _translate(self, error: Exception) -> LedgerError:
        if isinstance(error, _DAMAGE):
            return VerificationError(f"{self._file} is damaged: {error}")
        # LMDB locks the byte of its lock file that the process's id names.
        if isinstance(error, lmdb.LockError) or os.strerror(errno.EAGAIN) in str(error):
            clash = f"a process with the same id in another container (PID namespace) has {self._file.parent} open"
            return StorageError(f"{clash}; {ADVICE}")
        return StorageError(f"could not use {self._file} (is the disk full or failing?): {error}")

    def _call(self, action: Callable[..., T], *arguments: object) -> T:
        try:
            return action(*arguments)
        except lmdb.Error as error:
            raise self._translate(error) from error

    def _begin(self, write: bool = False) -> Any:
        """Return a read transaction, or begin the write. That is never returned: a traceback could keep it open."""
        if self._env is None:
            raise ClosedError
        try:
            if not write:
                return self._semaphores.as_reader(self._env.begin) if self._semaphores else self._env.begin()
            self.write.txn = self._env.begin(write=True)
        except lmdb.MapResizedError:  # another process wrote beyond this one's map
            self._resize(self._used() + MAP_HEADROOM)
            return self._begin(write)

    def _resize(self, size: int) -> None:
        self._dumping.run(self._env.set_mapsize, size)

    def _read(self, action: Callable[[Any, Any], T], argument: object) -> T:
        try:
            with self._begin() as txn:
                return action(txn, argument)
        except lmdb.Error as error:
            raise self._translate(error) from error

    def is_reading(self) -> bool:
        return self._reading.is_held

    def get(self, key: bytes) -> bytes | None:
        value = self._reading.run(self._read, _get, key)
        self._read_since_remap += len(value or b"")
        if self._read_since_remap > _READ_BETWEEN_REMAPS:
            self._read_since_remap = 0
            self._call(self._reading.run, self._remap)
        return value

    def _remap(self) -> None:
        """Pages that were read stay mapped, so a pass over the log would count the whole file as this process's."""

        def unless_dumping() -> None:
            if self._dumping.acquire(timeout=0):
                self._env.set_mapsize(self._env.info()["map_size"])

        if self._env is not None and self.write.txn is None and not self._dumping.is_held:
            ensure(unless_dumping, self._dumping.release)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._reading.run(self._read, _get_many, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._reading.run(self._read, _scan, prefix)

    def check_structure(self) -> None:
        """Walk every page, also those of the index, which an audit does not read."""

        def keys_missing(txn: Any, _: None) -> int:
            return int(txn.stat()["entries"] - sum(map(bool, txn.cursor().iternext(values=False))))

        if self._reading.run(self._read, keys_missing, None):
            raise VerificationError(f"{self._file} is damaged: it does not hold as many keys as it counts")

    def settle(self) -> None:
        """Make reads see the last commit. Call this under the write lock, before reading.

        A writer that is killed at the end of its commit has stored it but not told the readers. LMDB tells them only
        when the next write begins, and frames added to the old epoch meanwhile would be lost at that moment.
        """
        self._call(self._reading.run, self._settle)

    def _settle(self) -> None:
        if self._semaphores:
            self._semaphores.recover_writer(self._last_commit())
        else:
            self._begin(write=True)
            self.write.abort()

    def dump(self, work: Callable[[Callable[[], Parts]], T]) -> T:
        """Do as `Backend.dump`. Only a fork or a resizing of the map waits for the keys to be read."""
        reading: list[Any] = []

        def begin() -> None:
            reading.append(self._begin())
            self._dumping.acquire()

        def end() -> None:
            while reading:
                reading.pop().abort()
            self._dumping.release()

        def parts() -> Parts:
            items = reading[0].cursor().iternext()
            while part := list(islice(items, 8_192)):
                yield part
            del items  # or the transaction would keep its slot
            end()

        def start() -> Parts:
            self._reading.run(begin)
            return parts()

        return self._call(lambda: ensure(partial(work, start), end))

    def close(self) -> None:
        """Doing it again is harmless. In a forked child it ends the copy of the parent's write, and not the write."""
        self.write.abort()
        self._reading.run(self._close)

    def _close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None
        if self._semaphores is not None:
            self._semaphores.close()


class DatabaseWrite:
    """The environment's write transaction. Use it under the write lock, and from `begin` to its end on one thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._mutex = Mutex(delays_forks=True)
        self.txn: Any = None

    def begin(self) -> None:
        self._database._call(self._database._reading.run, self._begin)

    def _begin(self) -> None:
        database = self._database
        if (used := database._used()) + MAP_HEADROOM // 2 > database._env.info()["map_size"]:
            database._resize(used + used // 2 + MAP_HEADROOM)
        database._begin(write=True)

    def _use(self, action: Callable[..., T], *arguments: object) -> T:
        database = self._database
        try:
            return self._mutex.run(action, self.txn, *arguments)
        except lmdb.MapFullError:  # which ruins the transaction
            self.abort()
            database._call(database._reading.run, lambda: database._resize(4 * database._env.info()["map_size"]))
            raise MapGrown from None
        except lmdb.Error as error:
            raise database._translate(error) from error

    def get(self, key: bytes) -> bytes | None:
        return self._use(_get, key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._use(_get_many, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._use(_scan, prefix)

    def put_many(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        self._use(_put_many, items)

    def commit(self) -> None:
        self._use(lambda txn: txn.commit())
        self.txn = None

    def abort(self) -> None:
        """End the transaction, if there is one."""
        if self.txn is not None:
            self._mutex.run(self.txn.abort)
            self.txn = None
