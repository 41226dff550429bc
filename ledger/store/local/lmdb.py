"""LMDB, and nothing else that knows of it."""

import os
import shutil
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from ledger.errors import LedgerError, StorageError, VerificationError
from ledger.limits import MiB
from ledger.store.backend import Redo
from ledger.util.files import opened, sync_folder

DATA_FILE = "data.mdb"
MAP_HEADROOM = 256 * MiB  # small, since hosts limit address space; the map grows when it has to

_META_PAGE = struct.Struct("N4H2IPN" + 2 * "IHH5N" + "NN")  # LMDB 0.9; the last field is the transaction's number

T = TypeVar("T")
_DAMAGE = (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.VersionMismatchError)


def _open(path: Path, **options: Any) -> Any:
    # lib_version pins the file format, which an environment variable could otherwise choose.
    return lmdb.open(str(path), lib_version=0, subdir=True, create=False, mode=0o700, max_readers=1024, **options)


def _get_many(txn: Any, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(txn.cursor().getmulti(keys))


def _scan(txn: Any, prefix: bytes) -> dict[bytes, bytes]:
    cursor = txn.cursor()
    if not cursor.set_range(prefix):
        return {}
    return dict(takewhile(lambda item: item[0].startswith(prefix), cursor.iternext()))


def create_database(folder: Path, items: Mapping[bytes, bytes]) -> None:
    """Make the data file appear whole, so that an empty one always means damage. Call it under the write lock."""
    draft = folder / "creating"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        with _open(draft, lock=False) as env:
            for _ in range(3):  # so that a meta page whose number was zeroed never looks like a new file's
                with env.begin(write=True) as txn:
                    txn.cursor().putmulti(list(items.items()))
    except lmdb.Error as error:
        raise StorageError(f"could not create {folder / DATA_FILE}: {error}") from error
    os.rename(draft / DATA_FILE, folder / DATA_FILE)
    draft.rmdir()
    sync_folder(folder)


class Database:
    """One environment. A process may open a file only once, so `Folder` shares this."""

    def __init__(self, folder: Path, writable: bool) -> None:
        self._file = folder / DATA_FILE
        # Resizing the map kills open read transactions, so each lives only while this lock is held.
        self._lock = threading.Lock()
        self._dumping = threading.Lock()  # held in its place by the one long read
        length = self._file.stat().st_size
        if length == 0:
            raise VerificationError(f"{self._file} is empty: the ledger is damaged")
        try:
            with ExitStack() as stack:
                self._env = _open(folder, map_size=length + MAP_HEADROOM, readonly=not writable, lock=writable)
                stack.callback(self.close)
                self._check_meta_pages()
                self._check_length(folder)
                if writable:
                    self._env.reader_check()  # a killed reader would keep old pages from being used again
                stack.pop_all()
        except lmdb.Error as error:
            raise self._translate(error) from error

    def _used(self) -> int:
        return int((self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"])

    def _check_meta_pages(self) -> None:
        """Commits use two pages in turn. With a wrong number in one, LMDB silently goes back to the commit before."""
        page = self._env.stat()["psize"]
        with opened(self._file, os.O_RDONLY) as file:
            for _ in range(3):  # a writer may commit during the read
                head = os.pread(file, 2 * page, 0).ljust(2 * page, b"\0")
                even, odd = (_META_PAGE.unpack_from(head, at)[-1] for at in (0, page))
                if abs(even - odd) == 1 and odd & 1:
                    return
        raise VerificationError(f"{self._file} is damaged: its last two commits have the numbers {even} and {odd}")

    def _check_length(self, folder: Path) -> None:
        """Reading past the end of a cut file would kill the process. A healthy file can be short too, if rarely."""
        if self._used() <= self._file.stat().st_size:
            return
        from lmdb import verify

        try:
            problems = verify.verify(str(folder))  # type: ignore[no-untyped-call]
        except verify.VerifyError as error:
            problems = [error]
        if problems:
            raise VerificationError(f"{self._file} is cut short: {problems[0]}")

    def _translate(self, error: Exception) -> LedgerError:
        if isinstance(error, _DAMAGE):
            return VerificationError(f"{self._file} is damaged: {error}")
        return StorageError(f"could not use {self._file} (is the disk full or failing?): {error}")

    def _begin(self, write: bool) -> Any:
        try:
            return self._env.begin(write=write)
        except lmdb.MapResizedError:  # another process wrote beyond this one's map
            self._resize(self._used() + MAP_HEADROOM)
            return self._begin(write)

    def _read(self, action: Callable[[Any, Any], T], argument: object) -> T:
        try:
            with self._lock, self._begin(False) as txn:
                return action(txn, argument)
        except lmdb.Error as error:
            raise self._translate(error) from error

    def get(self, key: bytes) -> bytes | None:
        return self._read(lambda txn, key: txn.get(key), key)  # type: ignore[no-any-return]

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._read(_get_many, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._read(_scan, prefix)

    def check_structure(self) -> None:
        """Walk every page, also those of the index, which an audit does not read."""

        def keys_missing(txn: Any, _: None) -> int:
            return int(txn.stat()["entries"] - sum(map(bool, txn.cursor().iternext(values=False))))

        if self._read(keys_missing, None):
            raise VerificationError(f"{self._file} is damaged: it does not hold as many keys as it counts")

    def settle(self) -> None:
        """Make reads see the last commit. Call this under the write lock, before reading.

        A writer that is killed at the end of its commit has stored it but not told the readers. LMDB tells them only
        when the next write begins, and frames added to the old round meanwhile would be lost at that moment.
        """
        try:
            with self._lock:
                self._begin(True).abort()
        except lmdb.Error as error:
            raise self._translate(error) from error

    def begin_write(self) -> "DatabaseWrite":
        """Call this under the write lock, and finish the transaction on the same thread."""
        try:
            with self._lock:
                if (used := self._used()) + MAP_HEADROOM // 2 > self._env.info()["map_size"]:
                    self._resize(used + used // 2 + MAP_HEADROOM)
                return DatabaseWrite(self, self._begin(True))
        except lmdb.Error as error:
            raise self._translate(error) from error

    def _grow(self) -> None:
        try:
            with self._lock:
                self._resize(4 * self._env.info()["map_size"])
        except lmdb.Error as error:
            raise self._translate(error) from error

    @contextmanager
    def dump(self) -> Iterator[Iterator[list[tuple[bytes, bytes]]]]:
        """Give the last commit's keys and values, a few at a time. Only a resizing of the map waits for this."""
        try:
            with ExitStack() as stack:
                with self._lock:
                    txn = self._begin(False)
                    stack.enter_context(self._dumping)
                    items = stack.enter_context(txn).cursor().iternext()
                yield iter(lambda: list(islice(items, 8_192)), [])
        except lmdb.Error as error:
            raise self._translate(error) from error

    def _resize(self, size: int) -> None:
        with self._dumping:
            self._env.set_mapsize(size)

    def close(self) -> None:
        self._env.close()


class DatabaseWrite:
    def __init__(self, database: Database, txn: Any) -> None:
        self._database = database
        self._txn = txn

    def _call(self, action: Callable[..., T], *arguments: object) -> T:
        try:
            return action(*arguments)
        except lmdb.MapFullError:  # which ruins the transaction
            self.abort()
            self._database._grow()
            raise Redo from None
        except lmdb.Error as error:
            raise self._database._translate(error) from error

    def get(self, key: bytes) -> bytes | None:
        return self._call(self._txn.get, key)  # type: ignore[no-any-return]

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._call(_get_many, self._txn, keys)

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        return self._call(_scan, self._txn, prefix)

    def put_many(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        consumed, added = self._call(lambda: self._txn.cursor().putmulti(items))
        if consumed != added:
            raise StorageError(f"LMDB stored {added} of {consumed} values")

    def commit(self) -> None:
        self._call(self._txn.commit)

    def abort(self) -> None:
        self._txn.abort()
