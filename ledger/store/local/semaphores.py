"""Frees LMDB's locks where they are POSIX semaphores, as on macOS and BSD. A killed holder never releases those.

Each is taken only under a file lock of ours, which does end with its holder. So whoever has the file lock knows that
nobody alive has the semaphore, and sets it free before LMDB waits for it.
"""

import os
import re
import struct
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from ledger.store.local.file_lock import FileLock
from ledger.util.files import open_private

T = TypeVar("T")

_HEADER = struct.Struct("2I32sN")  # of lock.mdb in LMDB 0.9: magic, format, the readers' semaphore, the last commit


@cache
def _libc() -> Any:
    import ctypes

    libc = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_ssize_t
    libc.sem_trywait.argtypes = libc.sem_post.argtypes = libc.sem_close.argtypes = [ctypes.c_ssize_t]
    return libc


class Semaphores:
    """The two semaphores of one environment. Where LMDB uses robust mutexes, as on Linux, there are none."""

    def __init__(self, folder: Path) -> None:
        self._gate = FileLock(folder / "readers.lock")
        # Closing any descriptor of this file drops LMDB's locks on it, so it stays open as long as the environment.
        self._file = open_private(folder / "lock.mdb")
        self._handles: list[int] = []  # the readers' and the writers'

    def __bool__(self) -> bool:
        return bool(self._handles)

    def open_environment(self, open_lmdb: Callable[[], T]) -> T:
        """Return `open_lmdb()`, which reads, and which makes new semaphores if no other process has the file open."""

        def reopen() -> T:
            self._attach()
            environment = self._free_for(open_lmdb)
            self._attach()
            return environment

        return self._gate.run(reopen)

    def _attach(self) -> None:
        self._detach()
        name = _HEADER.unpack(os.pread(self._file, _HEADER.size, 0).ljust(_HEADER.size, b"\0"))[2]
        if found := re.match(rb"/MDBr([^\0]+)\0", name):
            handles = [_libc().sem_open(b"/MDB%c%b" % (role, found[1]), 0) for role in b"rw"]
            self._handles = [] if {0, -1} & set(handles) else handles

    def _detach(self) -> None:
        while self._handles:
            _libc().sem_close(self._handles.pop())

    def as_reader(self, call: Callable[[], T]) -> T:
        """Return `call()`, which takes the readers' semaphore for a moment."""
        return self._gate.run(partial(self._free_for, call)) if self._handles else call()

    def _free_for(self, call: Callable[[], T]) -> T:
        if self._handles:
            _free(self._handles[0])
        return call()

    def recover_writer(self, last_commit: int) -> None:
        """Do what LMDB does on finding a robust mutex's holder dead. Call it under the write lock."""
        header = _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))
        if header[3] != last_commit:
            os.pwrite(self._file, _HEADER.pack(*header[:3], last_commit), 0)
        _free(self._handles[1])

    def close(self) -> None:
        self._detach()
        self._gate.close()
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)


def _free(semaphore: int) -> None:
    libc = _libc()
    while libc.sem_trywait(semaphore) == 0:
        pass
    libc.sem_post(semaphore)
